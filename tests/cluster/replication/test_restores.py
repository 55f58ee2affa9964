"""etcd is restored from a real snapshot, and the nodes that know least start first."""

import re

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_server.cluster.etcd_member import Member
from tests.cluster.nodes.rig import KEYS, etcdctl, keys_in, node_id, settled, stored
from tests.cluster.nodes.test_etcd_failures import snapshot
from tests.cluster.replication.rig import Rig, counts, crash
from tests.support.processes import wait_until


@pytest.fixture
def begin(start, own_etcd):
    return lambda count: Rig(*start(count, own_etcd.url))


@pytest.fixture
def save(own_etcd, tmp_path):
    return lambda: snapshot(own_etcd, tmp_path / "snapshot")


def restores(etcd):
    return HeadRecord.FromString(keys_in(etcd.url, "head")[""]).restores


def find(server, name="counts", **options):
    with tt.connect(server.address) as client:
        return client.open_table(name).find(KEYS, **options)


def assert_refuses(server, pattern, name="counts"):
    def gives_the_cause():
        with pytest.raises(tt.TensorTableError) as caught:
            find(server, name, timeout=0.3)
        return re.search(pattern, str(caught.value))

    wait_until(gives_the_cause, f"an error like {pattern}")


def assert_waits_for(awaited, server, name="counts"):
    assert_refuses(server, f"etcd was restored.*{awaited.address}", name)


def test_a_primary_that_needed_no_other_copy_waits_for_the_later_writes(
    begin, save, own_etcd, cluster_command
):
    rig = begin(2)
    table = counts(rig.client, replicas=2)
    old, latest = rig.holders()
    crash(latest)
    wait_until(lambda: not rig.shards()[0].in_sync, "the follower to be out of sync")
    crash(old)
    restore = save()
    # The node seems to have been down since the snapshot, as its file NODE is of that time.
    identity = (rig.folder(old) / "NODE").read_bytes()
    old.start()
    latest.start()
    rig.wait_for_copies(2)
    old.stop()
    table.add(KEYS, KEYS)
    crash(latest)
    (rig.folder(old) / "NODE").write_bytes(identity)
    restore()
    old.start()
    assert_waits_for(latest, old)
    advice = cluster_command(old.address, "status", "--check").out
    assert f"later writes on the node {node_id(rig.folder(latest))}" in advice
    with tt.connect(old.address) as client:
        admin.set_replicas(client, "counts", 1)
        assert not counts(client, "new").find(KEYS).any()
    assert_waits_for(latest, old)
    latest.start()
    assert np.array_equal(find(old), KEYS)
    assert np.array_equal(table.find(KEYS), KEYS)
    assert not keys_in(own_etcd.url, "restore")


def test_writes_on_a_node_that_the_snapshot_lacks_are_waited_for(begin, save, own_etcd):
    rig = begin(1)
    table, (old,) = counts(rig.client), rig.nodes.servers
    counts(rig.client, "unmoved").add(KEYS, KEYS)
    restore = save()
    latest = rig.nodes.add()
    table.configure(replicas=2)
    rig.wait_for_copies(2)
    old.stop()
    with tt.connect(latest.address) as client:
        client.open_table("counts").add(KEYS, KEYS)
    crash(latest)
    restore()
    old.start()
    assert_waits_for(latest, old)
    assert_waits_for(latest, old, "unmoved")
    latest.start()
    for name in ("counts", "unmoved"):
        assert np.array_equal(find(old, name), KEYS)
    assert not admin.list_kept(rig.client).shards
    assert rig.shards("unmoved")[0].epoch == 0
    rig.client.open_table("unmoved").add(KEYS, KEYS)


def test_a_shard_that_left_its_only_node_is_served_from_its_new_one_on_request(
    begin, save, own_etcd, cluster_command
):
    rig = begin(2)
    table = counts(rig.client)
    (old,) = rig.holders()
    restore = save()
    assert cluster_command(old.address, "drain", old.address).code == 0
    settled(own_etcd.url)
    table.add(KEYS, KEYS)
    (latest,) = rig.holders()
    for server in (old, latest):
        server.stop()
    restore()
    for server in (old, latest):
        server.start()
    assert_refuses(old, f"accept-loss.*{latest.address}")
    assert cluster_command(old.address, "accept-loss", "counts", "0").code == 0
    assert np.array_equal(find(old), KEYS)


def test_the_loss_of_an_awaited_node_can_be_accepted_for_all_shards(
    begin, save, own_etcd, cluster_command
):
    rig = begin(1)
    counts(rig.client, shards=2)
    counts(rig.client.container("team"), "other")
    (old,), gone = rig.nodes.servers[:], rig.nodes.add()
    for server in (gone, old):
        server.stop()
    save()()
    old.start()
    assert_waits_for(gone, old)
    assert cluster_command(old.address, "accept-loss").code == 2
    result = cluster_command(old.address, "accept-loss", "--all")
    assert (result.code, len(result.rows)) == (0, 3)
    rig.client.open_table("counts").add(KEYS, KEYS)
    wait_until(lambda: not keys_in(own_etcd.url, "restore"), "the wait to end")
    gone.start()
    assert np.array_equal(find(gone), KEYS)


@pytest.fixture
def awaiting(begin, save):
    """Restores etcd to what `fill` made, and starts only the one of two nodes that has it."""

    def restore_with(fill):
        rig = begin(1)
        fill(rig.client)
        restore = save()
        (old,), gone = rig.nodes.servers[:], rig.nodes.add()
        for server in (gone, old):
            server.stop()
        restore()
        old.start()
        return old, gone

    return restore_with


def test_new_shards_do_not_wait_with_those_from_before_the_restore(awaiting, cluster_command):
    old, gone = awaiting(lambda client: [counts(client, name) for name in ("counts", "other")])
    assert cluster_command(old.address, "accept-loss", "counts", "0").code == 0
    assert not find(old).any()
    assert cluster_command(old.address, "reshard", "counts", "2").code == 0
    assert not find(old).any()
    assert_waits_for(gone, old, "other")


def test_a_shard_that_waits_hides_no_other_from_the_list(awaiting):
    old, gone = awaiting(lambda client: counts(client).copy("static"))
    assert_waits_for(gone, old)
    with tt.connect(old.address) as client:
        counts(client, "new")
        listed = {it.name: (it.size, it.unreached_shards) for it in client.list_resources()}
    assert listed == {"counts": (0, (0,)), "new": (len(KEYS), ()), "static": (len(KEYS), ())}


def test_accepting_all_losses_tells_of_the_private_shards_that_still_wait(
    awaiting, cluster_command
):
    pinned = []
    old, _ = awaiting(lambda client: pinned.append(counts(client, None)))
    result = cluster_command(old.address, "accept-loss", "--all")
    assert (result.code, result.out) == (0, "No named resource waits for a node.\n")
    assert "Private resources still wait" in result.err


def test_a_shard_that_was_replaced_after_the_snapshot_points_to_the_kept_ones(
    begin, save, cluster_command
):
    rig = begin(2)
    counts(rig.client, replicas=2)
    restore = save()
    admin.reshard(rig.client, "counts", 2)
    folders = [*map(rig.folder, rig.nodes.servers)]
    wait_until(lambda: [len(stored(it)) for it in folders] == [2, 2], "the old shard to be freed")
    for server in rig.nodes.servers:
        server.stop()
    restore()
    for server in rig.nodes.servers:
        server.start()
    assert_refuses(server, "damaged or missing")
    assert "comparing" not in cluster_command(server.address, "status").out
    refusal = cluster_command(server.address, "accept-loss", "counts", "0").err
    assert ("cluster kept" in refusal, "start " in refusal) == (True, False)


def test_a_running_node_notices_a_restore_that_left_the_head_as_it_was(
    begin, save, cluster_command
):
    (server,) = begin(1).nodes.servers
    save()()

    def has_noticed():
        return "a restored catalog" in cluster_command(server.address, "status").out

    wait_until(has_noticed, "the node to notice")


def test_only_a_restore_counts_as_one(begin, save, own_etcd):
    (server,) = begin(1).nodes.servers
    server.stop()
    restore = save()
    own_etcd.kill()
    own_etcd.start()
    etcdctl(own_etcd, "compact", "--physical", 2)
    etcdctl(own_etcd, "defrag")
    for count in (0, 1, 1, 2):
        if count > restores(own_etcd):
            restore()
        server.start()
        assert restores(own_etcd) == count
        server.stop()


def test_a_new_token_shows_a_restore_where_etcd_hides_its_status(
    begin, save, own_etcd, monkeypatch, caplog
):
    real = Member.call

    def call(member, method, request):
        if method == "Maintenance/Status":
            raise OSError("etcdserver: permission denied")
        return real(member, method, request)

    monkeypatch.setattr(Member, "call", call)
    (server,) = begin(1).nodes.servers
    assert "--initial-cluster-token" in caplog.text
    server.stop()
    save()("--initial-cluster-token=new")
    server.start()
    assert restores(own_etcd) == 1
