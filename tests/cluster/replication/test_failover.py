"""A mutable shard outlives its nodes, their disks, and etcd."""

import errno
import shutil
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_server.cluster.replica_peers import ReplicaPeers
from tensortable_server.cluster.replica_sets import holders
from tensortable_server.replication import timing
from tensortable_server.replication.messages import Records
from tensortable_server.storage.disk import Disk
from tests.cluster.nodes.rig import KEYS, keys_in, settled
from tests.cluster.replication.rig import Adders, Rig, counts, crash
from tests.support.cluster import NodeProcesses
from tests.support.followers import following, rows_of
from tests.support.processes import wait_until


def test_adds_apply_once_and_a_feed_goes_on_when_a_primary_is_killed(url, stack, tmp_path):
    nodes = stack.enter_context(NodeProcesses(url, 3, tmp_path))
    rig = Rig(nodes, stack.enter_context(tt.connect(nodes.address)))
    table = counts(rig.client, shards=2, replicas=3)
    reader, primary = following(table), rig.holders()[0]
    resets = reader.resets
    with Adders(table) as adders:
        primary.kill()
        adders.go_on()
        primary.start()
        rig.wait_for_copies(3)
    assert rig.holders()[0] is not primary
    assert reader.catch_up(table) == rows_of(table)
    assert reader.resets == resets


def test_a_whole_cluster_restarts_with_every_write(rig):
    table = counts(rig.client, replicas=3)
    table.add(KEYS, KEYS)
    for server in rig.nodes.servers:
        crash(server)
    for server in rig.nodes.servers:
        server.start()
    table.add(KEYS, KEYS)
    assert np.array_equal(table.find(KEYS), 2 * KEYS)
    rig.wait_for_copies(3)


def test_a_wiped_primary_is_rebuilt_at_its_address(rig):
    table = counts(rig.client, replicas=3)
    primary, (old,) = rig.holders()[0], rig.shards()[0].nodes
    with Adders(table):
        crash(primary)
        shutil.rmtree(rig.folder(primary))
        primary.start()
        wait_until(lambda: old not in holders(rig.shards()[0]), "a move")
    rig.wait_for_copies(3)
    assert set(rig.holders()) == set(rig.nodes.servers)


def test_a_damaged_replica_is_replaced_from_a_sound_one(rig):
    table = counts(rig.client, replicas=3)
    table.add(KEYS, KEYS)
    primary = rig.holders()[0]
    crash(primary)
    (manifest,) = rig.folder(primary).glob("resources/*/manifest")
    manifest.write_text("damaged")
    primary.start()
    assert np.array_equal(table.find(KEYS), KEYS)
    rig.wait_for_copies(3)
    assert not manifest.exists()


@pytest.mark.parametrize("role", [0, 1], ids=["primary", "follower"])
def test_writes_go_on_when_one_disk_is_full(rig, monkeypatch, role):
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    folder, real = rig.folder(rig.holders()[role]), Disk.open

    def open_file(disk, path, *, create):
        if folder in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(disk, path, create=create)

    with Adders(table), monkeypatch.context() as patch:
        patch.setattr(Disk, "open", open_file)
        rig.wait_for_copies(2)
    rig.wait_for_copies(3)


def test_a_returning_primary_drops_the_write_that_no_follower_got(rig, monkeypatch):
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    primary, real = rig.holders()[0], ReplicaPeers.send
    (journal,) = rig.folder(primary).glob("resources/*/*.journal")
    size = journal.stat().st_size

    async def send(peers, node, request, timeout):
        if isinstance(request.entry, Records):
            raise tt.UnavailableError("it is lost", "UNREACHABLE")
        return await real(peers, node, request, timeout)

    with monkeypatch.context() as patch:
        patch.setattr(ReplicaPeers, "send", send)
        with pytest.raises(tt.UnavailableError):
            table.insert([1], [100], timeout=0.5)
        assert table.find([1]) == [0]
        wait_until(lambda: journal.stat().st_size > size, "the primary's own sync")
        with_tail = journal.read_bytes()
        crash(primary)
    # A process that is killed takes nothing back.
    journal.write_bytes(with_tail)
    table.insert([2], [200])
    primary.start()
    rig.wait_for_copies(3)
    assert journal.exists()
    rig.make_primary(primary)
    assert table.find([1, 2]).tolist() == [0, 200]


def test_reads_and_writes_go_on_while_etcd_is_down(start, own_etcd):
    rig = Rig(*start(3, own_etcd.url))
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    with Adders(table) as adders:
        own_etcd.kill()
        time.sleep(2 * timing.LEASE)
        adders.go_on()


def test_a_shard_with_too_few_replicas_refuses_writes_until_an_operator_decides(
    rig, cluster_command, monkeypatch
):
    monkeypatch.setattr(timing, "LAST_REMOVAL", timing.REMOVAL)
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    primary, first, second = rig.holders()
    assert "lost nothing" in cluster_command(primary.address, "accept-loss", "counts", "0").err
    first.stop()
    table.insert([1], [1])
    second.stop()
    rig.wait_for_copies(1)
    with pytest.raises(tt.UnavailableError, match=f"shard 0 needs 2 .*{first.address}") as caught:
        table.insert([2], [2], timeout=1)
    assert caught.value.reason == "TOO_FEW_REPLICAS"
    assert "shard 0: read-only" in cluster_command(primary.address, "status").out
    admin.set_replicas(rig.client, "counts", 3, min_copies=1)
    table.insert([3], [3])

    primary.stop()
    first.start()
    second.start()
    with pytest.raises(tt.UnavailableError, match="shard 0"):
        table.find([1], timeout=3)
    assert cluster_command(first.address, "accept-loss", "counts", "0").code == 0
    assert table.find([1, 2, 3]).tolist() == [1, 0, 0]
    assert rig.holders()[0] is second
    primary.start()
    rig.wait_for_copies(3)
    rig.make_primary(primary)
    assert table.find([1, 2, 3]).tolist() == [1, 0, 0]


def test_the_catalog_takes_a_later_format_with_its_first_follower(rig, url):
    table = counts(rig.client)
    assert HeadRecord.FromString(keys_in(url, "head")[""]).format == 1
    table.configure(replicas=2)
    table.delete()
    wait_until(lambda: not settled(url), "the table to be freed")
    assert HeadRecord.FromString(keys_in(url, "head")[""]).format == 2
