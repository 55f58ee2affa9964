import shutil
import subprocess
import time

import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.proto.etcd_pb2 import TxnResponse
from tensortable_core.proto.resource_pb2 import Done
from tensortable_server import Cluster, Server
from tensortable_server.cluster import node, watcher
from tensortable_server.cluster.etcd import Etcd, Operation
from tensortable_server.cluster.etcd_member import Member
from tests.cluster.nodes.rig import (
    KEYS,
    etcd_at,
    etcdctl,
    is_whole,
    keys_in,
    mutable,
    records_in,
    settled,
    static,
    stored,
)
from tests.support.processes import wait_until
from tests.support.proxy import Proxy, dead_address


def snapshot(etcd, folder):
    """Saves one. Returns what restores it, with the same ids and by default the same token."""
    etcdctl(etcd, "snapshot", "save", folder)

    def restore(*flags):
        etcd.kill()
        shutil.rmtree(etcd.folder / "data")
        names = ("name", "data-dir", "initial-cluster", "initial-advertise-peer-urls")
        flags = [*(f"--{name}={etcd._settings()[name]}" for name in names), *flags]
        command = [shutil.which("etcdutl") or "etcdctl", "snapshot", "restore", folder, *flags]
        subprocess.run(command, check=True, capture_output=True)
        etcd.start()

    return restore


def copy_of_files(etcd, folder):
    """As `snapshot`, but etcd cannot tell putting it back from a restart."""
    etcd.kill()
    shutil.copytree(etcd.folder / "data", folder)
    etcd.start()

    def restore():
        etcd.kill()
        shutil.rmtree(etcd.folder / "data")
        shutil.copytree(folder, etcd.folder / "data")
        etcd.start()

    return restore


@pytest.fixture
def wait_for_problem(cluster_command):
    def call(server, words):
        def has_it():
            problem = cluster_command(server.address, "status", "--json").json["catalog_problem"]
            return words in (problem or "") if words else problem is None

        wait_until(has_it, f"the problem {words!r}")

    return call


def test_rows_are_served_through_an_outage(start, own_etcd, cluster_command):
    nodes, client = start(2, own_etcd.url)
    counts, rows = mutable(client, shards=2), static(client, replicas=2)
    pinned = rows.pin()
    own_etcd.kill()
    counts.add(KEYS, KEYS)
    with tt.connect(nodes.address) as newcomer:
        assert newcomer.open_table("counts").find([2]) == [22]
    for change in (counts.delete, counts.pin, lambda timeout: client.create_map(timeout=timeout)):
        with pytest.raises(tt.UnavailableError, match=own_etcd.url) as caught:
            change(timeout=0.5)
        assert caught.value.reason == "CATALOG_DOWN"
    assert "This may be out of date" in cluster_command(nodes.address, "status").out
    own_etcd.start()
    rows.delete()
    assert is_whole(pinned)
    assert is_whole(mutable(client, "later", shards=2))


def test_one_failed_call_does_not_keep_a_node_from_a_busy_catalog(start, monkeypatch):
    nodes, _ = start(2)
    ours, theirs = (tt.connect(server.address) for server in nodes.servers)
    etcd_catalog = nodes.servers[0]._service._node.etcd_catalog
    with monkeypatch.context() as patch:
        patch.setattr(
            etcd_catalog.etcd, "get", lambda _: etcd_catalog.etcd._call("KV/None", Done(), Done)
        )
        wait_until(lambda: ours.list_containers() or etcd_catalog.problem, "the call to fail")
    with ours, theirs:
        wait_until(lambda: theirs.reset() or not etcd_catalog.problem, "the node to try again", 10)


def test_endpoints_that_are_down_are_passed_over(start, etcd, url, stack):
    prefix = url.removeprefix(etcd.url)
    dead, first = stack.enter_context(dead_address()), Proxy(f"127.0.0.1:{etcd.port}")
    try:
        _, client = start(2, f"http://{dead}{prefix},http://{first.address}{prefix},{url}")
        counts = mutable(client, shards=2)
    finally:
        first.close()
    client.publish({"other": counts})
    counts.delete()
    assert [each.name for each in client.list_resources()] == ["other"]


def test_a_change_whose_answer_is_lost_takes_effect_once(start, url, monkeypatch):
    _, client = start(1, f"{url},{url}")
    first, second = mutable(client, "a"), mutable(client, "b")
    uids, real, lost = [first.info().uid, second.info().uid], Member.call, []

    def call(member, method, request):
        answer = real(member, method, request)
        if method == "KV/Txn" and b"names/" in request and not lost:
            lost.append(TxnResponse.FromString(answer))
            raise TimeoutError
        return answer

    monkeypatch.setattr(Member, "call", call)
    client.publish({"a": second, "b": first})
    assert lost[0].succeeded
    assert [each.uid for each in client.list_resources()] == uids[::-1]


def test_a_lease_that_ends_in_compacted_history_is_not_missed(start, own_etcd, monkeypatch):
    """No head changes with it, so only the watch can tell."""
    proxy, real = Proxy(f"127.0.0.1:{own_etcd.port}"), Etcd.watch
    _, client = start(1, f"http://{proxy.address}")
    private = static(client, None)
    (lease,) = keys_in(own_etcd.url, "leases/")

    def watch(etcd, known):
        monkeypatch.undo()
        with etcd_at(own_etcd.url) as direct:
            head = direct.get("head").value
            direct.change_if("head", head, [Operation(f"pins/{lease}/", is_prefix=True)])
            etcdctl(own_etcd, "compact", "--physical", direct.get_all()[1])
        return real(etcd, known)

    with proxy, private:
        monkeypatch.setattr(Etcd, "watch", watch)
        proxy.cut()
        wait_until(lambda: not records_in(own_etcd.url), "the resource to be freed")
        client.close()


def test_a_running_node_leaves_its_data_alone_when_its_keys_go(
    start, url, tmp_path, wait_for_problem
):
    nodes, client = start(2)
    counts = mutable(client, shards=2)
    with etcd_at(url) as etcd:
        etcd.change_if("absent", None, [Operation("", is_prefix=True)])
    wait_for_problem(nodes.servers[0], "no catalog")
    with Server(cluster=Cluster(etcd=url)):
        for server in nodes.servers:
            wait_for_problem(server, "another cluster's catalog")
        time.sleep(4 * watcher._RETRY_SECONDS)
        assert len(keys_in(url, "nodes/")) == 1
    assert is_whole(counts)
    assert len(stored(tmp_path)) == 2


def test_a_restored_etcd_deletes_nothing(start, own_etcd, tmp_path, wait_for_problem, caplog):
    nodes, client = start(2, own_etcd.url, lease_seconds=60)
    old, draft = mutable(client, "old", shards=2), mutable(client, None, shards=2)
    restore = copy_of_files(own_etcd, tmp_path / "snapshot")
    client.publish({"published": draft})
    # This read waits until both nodes follow etcd again. One that lags would get no new shard.
    assert is_whole(client.open_table("published"))
    new = mutable(client, "new", shards=2)
    files = stored(tmp_path)
    restore()
    for server in nodes.servers:
        wait_for_problem(server, "a restored catalog")
    assert is_whole(old)
    assert is_whole(new)

    nodes.servers[0].stop()
    nodes.servers[0].start()
    # The restored catalog has the published table as a private one, and now frees it.
    draft.close()
    for _ in range(20):
        client.container("busy").reset()
    wait_for_problem(nodes.servers[1], "a restored catalog")
    nodes.servers[1].stop()
    nodes.servers[1].start()
    wait_until(lambda: len(settled(own_etcd.url)) == 1, "the private table to be freed")
    assert stored(tmp_path) == files
    assert "leaving the shard kept/" in caplog.text
    assert [each.name for each in client.list_resources()] == ["old"]
    assert is_whole(old)
    assert is_whole(mutable(client, "later", shards=2))
    assert [each.description.size > 0 for each in admin.list_kept(client).shards] == [True] * 4


def test_an_address_that_is_not_etcds_client_port_is_said_to_be_so(server, monkeypatch):
    monkeypatch.setattr(node, "_ETCD_ATTEMPTS_AT_START", 1)
    with pytest.raises(tt.UnavailableError, match="does not answer as etcd's client port"):
        Server(cluster=Cluster(etcd=f"http://{server.address}"))
