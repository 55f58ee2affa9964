import shutil
import time

import pytest

import tensortable as tt
from tensortable_server import Server
from tests.cli.stock import damage
from tests.cluster.nodes.rig import (
    Reader,
    is_whole,
    keys_in,
    mutable,
    node_id,
    records_in,
    settled,
    static,
    stored,
)
from tests.support.processes import wait_until


def lose_its_shards(data_dir):
    """Leaves a sound data directory of the same node, with nothing in it."""
    identity = (data_dir / "NODE").read_bytes()
    shutil.rmtree(data_dir)
    Server(data_dir=data_dir).stop()
    (data_dir / "NODE").write_bytes(identity)


def damage_its_shards(data_dir):
    for folder in stored(data_dir):
        damage(data_dir, folder.name)


def test_a_lost_nodes_replicas_are_rebuilt_but_not_its_mutable_shard(start, url, tmp_path):
    nodes, client = start(lease_seconds=2)
    rows, counts = static(client, shards=3, replicas=2), mutable(client, shards=3)
    lost = node_id(tmp_path / "node-2")

    def held_by_it():
        records = records_in(url)
        return [it.spec.mutable for it in records for shard in it.shards if lost in shard.nodes]

    with Reader(nodes.address):
        nodes.servers[2].stop()
        wait_until(lambda: held_by_it() == [True], "the replicas to be rebuilt")
    with pytest.raises(tt.UnavailableError, match=r"shard \d"):
        counts.find(range(60), default=0, timeout=0.3)
    nodes.servers[2].start()
    settled(url)
    assert [len(stored(tmp_path / f"node-{number}")) for number in range(3)] == [4, 4, 1]
    assert is_whole(counts)
    nodes.servers[0].stop()
    assert is_whole(rows)


@pytest.mark.parametrize("harm", [lose_its_shards, damage_its_shards])
def test_a_missing_or_damaged_replica_is_fetched_again(start, tmp_path, caplog, harm):
    caplog.set_level("INFO")
    nodes, client = start(2)
    rows = static(client, replicas=2)
    with Reader(nodes.address):
        nodes.servers[1].stop()
        harm(tmp_path / "node-1")
        nodes.servers[1].start()
        wait_until(lambda: "fetched shard 0" in caplog.text, "the fetch")
    assert len(stored(tmp_path / "node-1")) == 1
    nodes.servers[0].stop()
    assert is_whole(rows)


@pytest.mark.parametrize("harm", [lose_its_shards, damage_its_shards])
def test_a_mutable_shard_without_its_rows_is_data_loss_and_never_empty(start, tmp_path, harm):
    nodes, client = start(2)
    counts = mutable(client, shards=2)
    # Or the damage is to the journal's last record, which looks like a write that was cut short.
    counts.insert(range(100, 120), range(20))
    nodes.servers[1].stop()
    harm(tmp_path / "node-1")
    nodes.servers[1].start()
    for use in (is_whole, lambda _: mutable(client, shards=2), tt.Table.export):
        with pytest.raises(tt.DataLossError):
            use(counts)
    counts.delete()
    wait_until(lambda: not stored(tmp_path), "its files to go")


def test_a_lost_node_is_forgotten_once_it_is_drained(start, url, tmp_path, cluster_command):
    nodes, client = start(2, lease_seconds=1)
    nodes.add().stop()
    wait_until(lambda: len(keys_in(url, "nodes/")) == 2, "the empty node to be forgotten")
    counts = mutable(client, shards=2)
    nodes.servers[1].stop()
    counts.delete()
    time.sleep(2)
    # It may yet come back, and must then be told what to delete.
    assert len(records_in(url)) == 1
    assert cluster_command(nodes.address, "drain", node_id(tmp_path / "node-1")).code == 0
    wait_until(lambda: len(keys_in(url, "nodes/")) == 1, "the drained node to be forgotten")
    assert records_in(url) == []


def test_a_quantised_replica_is_fetched_as_it_is_stored(start, tmp_path, caplog):
    caplog.set_level("INFO")
    nodes, client = start(2)
    small = client.create_embedding(None, [[0.1, 0.5, 3]]).copy("e", quantize="int4", replicas=2)
    expected = small.export().tolist()
    nodes.servers[1].stop()
    lose_its_shards(tmp_path / "node-1")
    nodes.servers[1].start()
    wait_until(lambda: "fetched shard 0" in caplog.text, "the fetch")
    nodes.servers[0].stop()
    assert small.export().tolist() == expected
