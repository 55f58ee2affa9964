import numpy as np
import pytest

import tensortable as tt
from tests.cluster.client.samples import KEYS, ONES, SHARDS, counters, filled

INTEGERS = {"key_dtype": "int64", "value_dtype": "int64"}


def test_max_rows_needs_a_row_for_each_shard(client):
    table, whole = counters(client, "t"), counters(client, "whole", shards=1)
    whole.configure(max_rows=2)
    for refused in (
        lambda: table.configure(max_rows=2),
        lambda: client.create_table("u", **INTEGERS, max_rows=2, shards=3),
        lambda: whole.copy("u", mutable=True, shards=3),
    ):
        with pytest.raises(tt.FailedPreconditionError, match="must be at least 3") as caught:
            refused()
        assert caught.value.reason == "SHARDED"
    assert {info.name: info.size for info in client.list_resources()} == {"t": 60, "whole": 2}


def test_each_replica_needs_a_node(client):
    with pytest.raises(tt.FailedPreconditionError) as caught:
        filled(client, "e", 1, replicas=4)
    assert caught.value.reason == "TOO_FEW_NODES"


@pytest.mark.parametrize("count", [0, -1, 257, 2.5, True, "3"])
def test_a_bad_count(client, count):
    for what in ("shards", "replicas"):
        with pytest.raises(tt.InvalidArgumentError, match=what):
            filled(client, "e", 1, **{what: count})


def test_a_lone_server_has_no_shards(lone, server):
    for refused in (
        lambda: lone.create_table("t", **INTEGERS, shards=2),
        lambda: filled(lone, "e", 1, replicas=2),
        lambda: filled(lone, None, 1).copy("e", shards=2),
        tt.connect(f"{server.address},{server.address}").list_resources,
    ):
        with pytest.raises(tt.FailedPreconditionError, match="--etcd") as caught:
            refused()
        assert caught.value.reason == "NOT_A_CLUSTER"


def test_another_count_of_shards_is_another_specification(client):
    counters(client, "t")
    with pytest.raises(tt.InvalidArgumentError, match=r"shards=3.*asked for.*shards=2"):
        counters(client, "t", shards=2)


def test_a_write_that_only_one_shard_refuses_is_partial(client):
    table = counters(client, "t")
    table.insert([7], [1e308])
    with pytest.raises(tt.InvalidArgumentError, match="the key 7 would not be finite") as caught:
        table.add(KEYS, 1e308 * ONES)
    assert caught.value.reason == "PARTIAL_WRITE"
    assert np.array_equal(table.find(KEYS) > 0, (SHARDS[7] != SHARDS) | (KEYS == 7))


def test_an_embeddings_shard_says_how_it_numbers_its_rows(client):
    words = filled(client, "e", 1e308, mutable=True, shards=3)
    with pytest.raises(tt.InvalidArgumentError, match=r"the key 2 would.* the key i // shards"):
        words.add([7], [[1e308]])
