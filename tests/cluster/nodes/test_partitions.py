"""Once a change of names returns, no node serves their old meanings."""

import time
from types import SimpleNamespace

import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.errors import Reason, UnavailableError
from tensortable_server.cluster.name_lease import NAME_LEASE_SECONDS
from tensortable_server.cluster.peers import Peers
from tests.cluster.nodes.rig import KEYS, is_whole, keys_in, mutable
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
    admin.drain(publisher, nodes.address, undo=False)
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
    isolated, real = split.nodes.servers[0], Peers.names

    async def names(peers, address, *arguments):
        if address == isolated.address or peers is isolated._service._node._peers:
            raise UnavailableError("the link is cut", Reason.UNREACHABLE)
        return await real(peers, address, *arguments)

    monkeypatch.setattr(Peers, "names", names)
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


@pytest.mark.long
def test_a_change_waits_while_the_silent_nodes_could_be_a_majority(url, stack, tmp_path):
    nodes = stack.enter_context(NodeProcesses(url, 3, tmp_path))
    client = stack.enter_context(tt.connect(nodes.servers[0].address))
    for server in nodes.servers[1:]:
        server.kill()
    with pytest.raises(tt.UnavailableError, match="tensortable cluster drain"):
        client.reset(timeout=4)
    wait_until(lambda: len(keys_in(url, "up/")) == 1, "the two to count as down")
    for server in nodes.servers[1:]:
        admin.drain(client, server.address, undo=False)
    assert is_whole(mutable(client))
