"""A follower that takes over has exactly what its primary had, whatever the kind of write."""

import time

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tensortable_server.cluster import replica_peers
from tensortable_server.resources import writer
from tests.cluster.nodes.rig import KEYS
from tests.cluster.replication.rig import Rig, counts
from tests.support.clock import clock  # noqa: F401
from tests.support.followers import rows_of
from tests.support.processes import wait_until

SETTINGS = {
    "adam": {"optimizer": tt.Adam(0.1)},
    "oldest": {"optimizer": tt.Adagrad(0.1), "max_rows": 30},
    "frequent": {"optimizer": tt.SGD(0.1), "max_rows": 30, "evict": "least_frequent"},
    "admitted": {"optimizer": tt.SGD(0.1), "admit_after": 2, "ttl": 100},
}


def make_all(client, **spread):
    table = {"key_dtype": "str", "value_dtype": "float32", "value_shape": 2}
    made = {
        name: client.create_table(name, **table, initializer=tt.Zeros(), **settings, **spread)
        for name, settings in SETTINGS.items()
    }
    rows = np.zeros((50, 2), "float32")
    made["rows"] = client.create_embedding(
        "rows", rows, mutable=True, optimizer=tt.Adam(0.1), **spread
    )
    return made


def train(resources, seed):
    rng = np.random.default_rng(seed)
    for _ in range(4):
        ids, gradients = rng.integers(0, 50, 20), rng.random((20, 2), "float32")
        for name, resource in resources.items():
            resource.apply_gradients(ids if name == "rows" else ids.astype(str), gradients)
            if name != "rows":
                resource.remove(ids[:2].astype(str))


@pytest.mark.parametrize("is_durable", [True, False], ids=["durable", "in memory"])
def test_training_across_primaries_gives_one_servers_rows(rig, stack, url, is_durable, clock):  # noqa: F811
    if not is_durable:
        nodes = stack.enter_context(type(rig.nodes)(url + "/memory"))
        rig = Rig(nodes, stack.enter_context(tt.connect(nodes.address)))
    alone = make_all(stack.enter_context(tt.connect(stack.enter_context(Server()).address)))
    replicated = make_all(rig.client, replicas=1)

    def to_both(step):
        for resources in (alone, replicated):
            step(resources)

    to_both(lambda it: train(it, 0))
    for resource in replicated.values():
        resource.configure(replicas=3)
    changes = [
        lambda it: None,
        lambda it: it["adam"].configure(optimizer=tt.Adagrad(0.5), ttl=1000),
        lambda it: it["oldest"].assign(["1", "2"], np.ones((2, 2), "float32")),
        lambda it: it["frequent"].configure(max_rows=10),
    ]
    for seed, (name, change) in enumerate(
        zip(["rows", "adam", "oldest", "frequent"], changes, strict=True)
    ):
        for each in replicated:
            rig.wait_for_copies(3, each)
        to_both(change)
        clock.advance(40)
        to_both(lambda it, seed=seed: train(it, seed + 1))
        rig.hand_over(name)
    rig.hand_over("admitted")
    to_both(lambda it: train(it, 9))
    for name, resource in replicated.items():
        assert rows_of(resource) == rows_of(alone[name]), name
        assert resource.info().steps == alone[name].info().steps


def test_a_map_and_added_fields_reach_the_next_primary(rig):
    entries = rig.client.create_map("map")
    entries.insert_many([1, 2, 3], ["a", "b", "c"])
    entries.configure(replicas=3)
    table = rig.client.create_table(
        "records", key_dtype="int64", value_dtype={"a": "int64"}, replicas=3
    )
    rig.wait_for_copies(3, "map")
    entries.erase(2)
    entries.insert(4, [1.5])
    table.insert([1], {"a": [1]})
    table.add_fields({"b": "str"})
    table.insert([2], {"a": [2], "b": ["two"]})
    for name in ("map", "records"):
        rig.hand_over(name)
    assert [entries.has_key(key) for key in (1, 2, 3, 4)] == [True, False, True, True]
    assert table.find([2])["b"].tolist() == ["two"]


def test_a_write_in_doubt_is_applied_once_and_gets_its_first_reply(rig, monkeypatch):
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    real, attempts = writer._apply_once_synced, []

    async def lose_the_first_reply(planned, synced):
        await real(planned, synced)
        attempts.append(planned.resource)
        if len(attempts) == 1:
            planned.resource.replica.leave()
            writer._leave_in_doubt(planned, tt.UnavailableError("it is lost", "NOT_PRIMARY"))

    monkeypatch.setattr(writer, "_apply_once_synced", lose_the_first_reply)
    old = rig.holders()[0]
    assert table.insert([1, 100], [5, 5], overwrite=False).tolist() == [False, True]
    assert len(attempts) == 1
    assert rig.holders()[0] is not old


def test_a_write_larger_than_a_message_goes_in_parts(rig, monkeypatch):
    monkeypatch.setattr(replica_peers, "_MESSAGE_BYTES", 300)
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    table.add(KEYS, KEYS)
    rig.hand_over()
    assert np.array_equal(table.find(KEYS), KEYS)


def test_a_row_that_has_expired_stays_gone_on_a_node_whose_clock_is_behind(rig, clock):  # noqa: F811
    clock.nanoseconds = time.time_ns() - 1000 * 10**9
    table = counts(rig.client, replicas=3, ttl=100)
    rig.wait_for_copies(3)
    # The nodes tell each other the real time, and only the primary's rows see it here.
    clock.advance(500)
    assert len(table) == 0
    clock.advance(-500)
    rig.hand_over()
    assert len(table) == 0


def test_a_follower_without_the_memory_leaves_the_set_and_says_why(start, cluster_command):
    nodes, client = start(2)
    table = client.create_table("counts", key_dtype="int64", value_dtype="int64", replicas=2)
    nodes._options["memory_limit"] = "2MiB"
    small = nodes.add()
    table.configure(replicas=3)
    rig = Rig(nodes, client)
    rig.wait_for_copies(3)
    table.insert(np.arange(100_000), np.arange(100_000))
    assert len(rig.shards()[0].in_sync) == 1
    wait_until(lambda: "memory limit" in cluster_command(small.address, "status").out, "the cause")
