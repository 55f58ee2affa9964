"""The catalog may name a replica that is stale or damaged, and nothing is lost by that."""

import time

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_server.replication import timing
from tests.cluster.nodes.rig import KEYS, is_whole, keys_in, static, stored
from tests.cluster.nodes.test_etcd_failures import copy_of_files
from tests.cluster.replication.rig import Rig, counts, crash
from tests.support.processes import wait_until


def damage(rig, server):
    (manifest,) = rig.folder(server).glob("resources/*/manifest")
    manifest.write_text("damaged")


def hide_the_restore(client, replicas):
    """Takes the catalog past the version that the stopped nodes saw, so that they cannot tell."""
    for _ in range(40):
        admin.set_replicas(client, "counts", replicas)


def test_a_primary_that_was_down_since_etcds_snapshot_waits_for_the_later_writes(
    start, own_etcd, tmp_path, monkeypatch
):
    monkeypatch.setattr(timing, "LAST_REMOVAL", timing.REMOVAL)
    rig = Rig(*start(3, own_etcd.url))
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    old, *others = rig.holders()
    crash(old)
    restore = copy_of_files(own_etcd, tmp_path / "snapshot")
    table.add(KEYS, KEYS)
    for server in others:
        crash(server)
    restore()
    old.start()
    with tt.connect(old.address) as client:
        table = client.open_table("counts")
        with pytest.raises(tt.UnavailableError, match="cannot rule out later writes"):
            table.find(KEYS, timeout=4)
        hide_the_restore(client, 3)
        for server in others:
            server.start()
        table.add(KEYS, KEYS)
        assert np.array_equal(table.find(KEYS), 2 * KEYS)


def test_a_replica_that_restarts_alone_leads_for_good_once_the_loss_is_accepted(
    start, own_etcd, tmp_path, cluster_command
):
    rig = Rig(*start(2, own_etcd.url))
    table = counts(rig.client, replicas=2)
    old, latest = rig.holders()
    crash(old)
    restore = copy_of_files(own_etcd, tmp_path / "snapshot")
    table.insert([1], [1])
    crash(latest)
    restore()
    old.start()
    with tt.connect(old.address) as client:
        table = client.open_table("counts")
        with pytest.raises(tt.UnavailableError, match=f"{latest.address}.*accept-loss"):
            table.find(KEYS, timeout=1)
        wait_until(lambda: len(keys_in(own_etcd.url, "up/")) == 1, "the other node to be down")
        advice = cluster_command(old.address, "status", "--check").out
        assert "use `cluster accept-loss`" in advice
        assert cluster_command(old.address, "accept-loss", "counts", "0").code == 0
        table.insert([2], [2])
        hide_the_restore(client, 2)
        latest.start()
        Rig(rig.nodes, client).hand_over()
        assert table.find([1, 2]).tolist() == [0, 2]


def test_check_names_accept_loss_for_a_follower_that_restarts_alone(start, url, cluster_command):
    rig = Rig(*start(2))
    counts(rig.client, replicas=2)
    primary, follower = rig.holders()
    crash(follower)
    crash(primary)
    follower.start()
    wait_until(lambda: len(keys_in(url, "up/")) == 1, "the other node to be down")

    def advises_it():
        return "`cluster accept-loss`" in cluster_command(follower.address, "status", "--check").out

    wait_until(advises_it, "the advice")
    assert cluster_command(follower.address, "accept-loss", "--all").code == 0
    assert not rig.client.open_table("counts").find(KEYS).any()


@pytest.mark.parametrize("is_mutable", [True, False], ids=["mutable", "static"])
def test_a_lower_count_of_replicas_keeps_the_only_sound_one(start, url, is_mutable):
    rig = Rig(*start(2))
    table = (counts if is_mutable else static)(rig.client, "counts", replicas=2)
    damaged, sound = rig.holders()
    crash(sound)
    crash(damaged)
    damage(rig, damaged)
    damaged.start()
    assert len(keys_in(url, "up/")) == 1
    admin.set_replicas(rig.client, "counts", 1)
    # The drop would be made by now.
    time.sleep(1)
    sound.start()
    assert not table.find(KEYS).any() if is_mutable else is_whole(table)
    wait_until(lambda: len(stored(rig.nodes._folder)) == 1, "one replica to be dropped")


def test_a_shard_whose_replicas_are_all_damaged_says_so(start):
    rig = Rig(*start(2))
    table = counts(rig.client, replicas=2)
    servers = rig.holders()
    for server in reversed(servers):
        crash(server)
    for server in servers:
        damage(rig, server)
        server.start()
    nodes = ".*".join(each.address for each in servers)
    for call in (table.find, table.remove):
        with pytest.raises(tt.DataLossError, match=f"shard 0 .*{nodes}"):
            call(KEYS, timeout=10)
