"""A cluster's feed is that of every shard, each in its own order."""

import itertools

import numpy as np
import pytest

import tensortable as tt
from tensortable._operations import changes
from tests.support.cluster import Nodes
from tests.support.followers import Follower, following, rows_of


@pytest.fixture
def own(etcd, tmp_path):
    """Nodes for this test alone, and a client of them."""
    with (
        Nodes(etcd.new_cluster_url(), 3, tmp_path, feed_disk=0) as nodes,
        tt.connect(",".join(server.address for server in nodes.servers)) as client,
    ):
        yield nodes, client


def numbers(client, name="t", shards=3):
    table = client.create_table(name, key_dtype="int64", value_dtype="int64", shards=shards)
    table.insert(np.arange(30), np.arange(30))
    return table


def test_one_shards_reset_loses_no_other_shards_rows(own):
    _, client = own
    follower = following(table := numbers(client))
    table.remove(np.arange(10))
    assert (follower.catch_up(table), follower.resets) == (rows_of(table), 1)
    # This starts a snapshot of one shard, which drops its journal.
    for _ in range(2):
        table.remove(np.full(400_000, 11))
    table.insert([11], [5])
    assert (follower.catch_up(table), follower.resets) == (rows_of(table), 2)


def test_a_waiting_reader_follows_publishes_to_other_counts_of_shards(own, monkeypatch):
    _, client = own
    monkeypatch.setattr(changes, "_RESPONSE_BYTES", 1)
    follower, feed = Follower(), numbers(client).changes()
    for shards, replicas in ((1, 3), (4, 2), (2, 1)):
        keys = np.arange(4000) + shards
        (source := numbers(client, None, 1)).insert(keys, keys)
        new = source.copy(shards=shards, replicas=replicas)
        client.publish({"t": new}, replace=True)
        expected = rows_of(new)
        while follower.rows != expected:
            follower.apply(next(feed))
    assert follower.resets == 3


def test_a_dead_node_is_reported_while_the_other_shards_go_on(own):
    nodes, client = own
    follower = following(table := numbers(client))
    table.add(np.arange(30), np.ones(30, "int64"))
    nodes.servers[2].stop()
    feed = table.changes(follower.cursor, timeout=0.5)
    for change in itertools.islice(feed, 2):
        follower.apply(change)
    with pytest.raises(tt.UnavailableError, match="shard"):
        next(feed)
    nodes.servers[2].start()
    assert (follower.catch_up(table), follower.resets) == (rows_of(table), 1)


def test_a_sharded_embedding_gives_its_own_ids_to_readers_and_increments(own, tmp_path):
    _, client = own
    rows, paths = np.zeros((10, 2), "f"), [tmp_path / f"{n}.safetensors" for n in range(2)]
    matrix = client.create_embedding("e", rows, mutable=True, optimizer=tt.Adam(1), shards=3)
    follower, cursor = following(matrix), matrix.save(paths[0], state=True)
    matrix.apply_gradients([4, 9], np.ones((2, 2), "f"))
    present = matrix._attempt(None, changes.present_cursor)
    assert not changes.has_reached(follower.cursor, present)
    assert (follower.catch_up(matrix), follower.resets) == (rows_of(matrix), 1)
    matrix.save(paths[1], since=cursor)
    with pytest.raises(tt.InvalidArgumentError, match="it is an increment"):
        client.load_embedding("alone", paths[1])
    assert rows_of(client.load_embedding("loaded", paths)) == rows_of(matrix)


def test_new_fields_reset_every_shard(own):
    pytest.importorskip("pyarrow")
    _, client = own
    table = client.create_table("t", key_dtype="int64", value_dtype={"a": "int64"}, shards=3)
    table.insert(np.arange(30), {"a": np.arange(30)})
    cursor = following(table).cursor
    table.add_fields({"b": "str?"})
    seen = list(table.changes(cursor, follow=False))
    assert [change.reset for change in seen] == [True, False, False]
    assert sum(change.to_arrow()["b"].null_count for change in seen) == 30
