"""Once a change of names returns, no node serves their old meanings."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.errors import Reason, UnavailableError
from tensortable_server.cluster import placement
from tensortable_server.cluster.name_lease import NAME_LEASE_SECONDS
from tensortable_server.cluster.peers import Peers
from tests.cluster.nodes.rig import KEYS, ROWS, is_whole, keys_in, mutable, node_id, static
from tests.support.cluster import NodeProcesses, Nodes
from tests.support.processes import wait_until
from tests.support.proxy import Proxy


@pytest.fixture
def split(etcd, url, stack, tmp_path):
    """Three nodes. The first holds "users" and "other", and is about to lose its link to etcd."""
    link = stack.enter_context(Proxy(f"127.0.0.1:{etcd.port}"))
    nodes = stack.enter_context(Nodes(url.replace(etcd.url, f"http://{link.address}"), 1, tmp_path))
    writer = stack.enter_context(tt.connect(nodes.address))
    users, other = mutable(writer, "users"), mutable(writer, "other")
    nodes.url = url
    nodes.add()
    publisher = stack.enter_context(tt.connect(nodes.add().address))
    # It goes to a node that holds less than the first.
    draft = mutable(publisher, "draft")
    assert is_whole(users)
    assert is_whole(other)
    yield SimpleNamespace(
        link=link, nodes=nodes, users=users, other=other, publisher=publisher, draft=draft
    )
    link.cut()


def test_a_node_without_etcd_learns_from_the_others_that_a_name_has_moved(split):
    split.link.replies.hold()
    split.publisher.publish({"users": split.draft})
    split.users.insert([-1], [7])
    assert split.draft.find([-1]) == [7]
    time.sleep(NAME_LEASE_SECONDS)
    split.other.insert([-1], [8])
    assert split.other.find([-1]) == [8]


def test_a_node_that_no_other_reaches_takes_no_write_after_a_publish(
    split, url, monkeypatch, caplog
):
    isolated = split.nodes.servers[0]
    own_peers = isolated._service._node._peers
    silence(monkeypatch, lambda peers, address: address == isolated.address or peers is own_peers)
    split.link.replies.hold()
    split.publisher.publish({"users": split.draft})
    with pytest.raises(tt.UnavailableError):
        split.users.insert([-1], [7], timeout=2)
    assert "serving no names" in caplog.text
    split.link.cut()
    split.users.insert([-2], [8])
    assert split.draft.find([-1, -2], default=0).tolist() == [0, 8]
    wait_until(lambda: len(keys_in(url, "name-leases/")) == 3, "the node to take a new lease")


def test_a_paused_node_takes_no_write_for_a_name_that_was_deleted_meanwhile(url, stack, tmp_path):
    nodes = stack.enter_context(NodeProcesses(url, 1, tmp_path))
    writer = stack.enter_context(tt.connect(nodes.address))
    users = mutable(writer, "users")
    deleter = stack.enter_context(tt.connect(nodes.add().address))
    doomed = deleter.open_table("users")
    nodes.servers[0].pause()
    doomed.delete()
    nodes.servers[0].resume()
    with pytest.raises(tt.NotFoundError):
        users.add(KEYS, KEYS)


def silence(monkeypatch, is_cut):
    """Fails GetNames wherever `is_cut(the caller's Peers, the address)`."""
    real = Peers.names

    async def names(peers, address, *arguments):
        if is_cut(peers, address):
            raise UnavailableError("the link is cut", Reason.UNREACHABLE)
        return await real(peers, address, *arguments)

    monkeypatch.setattr(Peers, "names", names)


def test_a_node_without_etcd_gets_its_lease_back_from_the_others(split, url, monkeypatch):
    split.link.replies.hold()
    with monkeypatch.context() as paused:
        silence(paused, lambda _, address: address == split.nodes.address)
        split.publisher.publish({"users": split.draft})
    wait_until(lambda: len(keys_in(url, "name-leases/")) == 3, "the lease to be recorded again")
    assert is_whole(split.other)
    split.users.insert([-1], [7])
    assert split.draft.find([-1]) == [7]


@pytest.mark.long
def test_a_repeated_change_succeeds_only_once_it_is_confirmed(
    etcd, url, stack, tmp_path, monkeypatch
):
    link = stack.enter_context(Proxy(f"127.0.0.1:{etcd.port}"))
    nodes = stack.enter_context(Nodes(url.replace(etcd.url, f"http://{link.address}"), 2, tmp_path))
    old = mutable(stack.enter_context(tt.connect(nodes.address)), "t")
    nodes.url = url
    alone = nodes.add()
    client = stack.enter_context(tt.connect(alone.address))
    # The drain sends new resources to the third node, but "t" must stay where it is.
    monkeypatch.setattr(placement, "repairs", lambda view, lost_after: ())
    for server in nodes.servers[:2]:
        admin.drain(client, server.address, undo=False)
    doomed, _, _ = client.open_table("t"), mutable(client, "other"), static(client)
    own_peers = alone._service._node._peers
    silence(monkeypatch, lambda peers, address: (peers is own_peers) != (address == alone.address))
    link.close()

    def repeat(call):
        with pytest.raises(tt.UnavailableError, match="change is recorded") as caught:
            call(timeout=4)
        assert caught.value.reason == "CATCHING_UP"

    create = partial(client.create_table, "t", key_dtype="int64", value_dtype="int64")
    load = partial(client.create_embedding, "rows", -ROWS)
    delete = partial(doomed.delete, missing_ok=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(repeat, [delete, partial(load, replace=True)]))
        list(pool.map(repeat, [delete, load]))
        repeat(create)
        list(pool.map(repeat, [create, partial(client.open_table, "t")]))
    # The two nodes do still serve the old table, and names that did not move are not held up.
    assert is_whole(old)
    assert is_whole(client.open_table("other"))


@pytest.mark.long
def test_only_new_names_are_given_while_the_silent_nodes_could_be_a_majority(
    url, stack, tmp_path, cluster_command
):
    nodes = stack.enter_context(NodeProcesses(url, 3, tmp_path))
    address = nodes.servers[0].address
    client = stack.enter_context(tt.connect(address))
    for server in nodes.servers[1:]:
        server.kill()
    dead = sorted(node_id(server.data_dir) for server in nodes.servers[1:])
    wait_until(lambda: len(keys_in(url, "up/")) == 1, "the two to count as down")
    assert is_whole(mutable(client))
    assert f"Start each of {', '.join(dead)}" in cluster_command(address, "status").out
    with pytest.raises(tt.UnavailableError, match=f"{dead[0]}.*{dead[1]}.*cluster drain"):
        client.reset(timeout=4)
    for node in dead:
        admin.drain(client, node, undo=False)
    assert is_whole(mutable(client))
    assert cluster_command(address, "status", "--json").json["blocking_nodes"] == []
