"""Writes that wait for a resource share one sync, and end as they would have one by one."""

import random
import threading
from functools import partial

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.errors import Reason
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_server import Server
from tensortable_server.storage.disk import Disk
from tests.client.training.tables import floats, rows_of, state_of
from tests.server.storage.groups import queued, random_writes, together
from tests.server.storage.serving import everything, restart, serving
from tests.support.plain import Stubs, tensor
from tests.support.processes import PATIENCE, wait_until
from tests.support.proxy import Proxy

STORES = ("insert", "remove")
NO_REMOVALS = ("apply_gradients", "add", "insert")
EVERY_WRITE = (*NO_REMOVALS, "remove")
MOSTLY_STEPS = (*EVERY_WRITE, *["apply_gradients"] * 6)
BY_FREQUENCY = {"evict": "least_frequent"}


@pytest.fixture
def syncs(monkeypatch):
    """Has an entry for each sync of a file."""
    made, sync = [], Disk.sync
    monkeypatch.setattr(Disk, "sync", lambda disk, file: made.append(sync(disk, file)))
    return made


@pytest.mark.parametrize(
    ("options", "actions", "keys", "shares"),
    [
        ({}, STORES, 12, True),
        ({"optimizer": tt.Adagrad(0.1), "ttl": 2.5}, STORES, 12, True),
        ({"optimizer": tt.Adam(0.1), "initializer": tt.Normal(1, seed=0)}, EVERY_WRITE, 12, True),
        ({"optimizer": tt.Ftrl(0.1), "value_dtype": "float16", "ttl": 2.5}, EVERY_WRITE, 12, True),
        ({"optimizer": tt.Sgd(0.1, 0.9), "max_rows": 3}, EVERY_WRITE, 12, False),
        ({"optimizer": tt.Adam(0.1), "max_rows": 40, "ttl": 4.5}, NO_REMOVALS, 400, False),
        ({"optimizer": tt.Sgd(1), "admit_after": 2, "ttl": 2.5}, MOSTLY_STEPS, 12, True),
        ({"optimizer": tt.Sgd(1), "admit_after": 2, "max_rows": 20}, MOSTLY_STEPS, 60, False),
        ({**BY_FREQUENCY, "max_rows": 12}, STORES, 12, True),
        ({**BY_FREQUENCY, "max_rows": 5, "optimizer": tt.Sgd(1)}, EVERY_WRITE, 12, False),
        ({**BY_FREQUENCY, "max_rows": 30, "ttl": 2.5}, ("insert", "add"), 400, False),
    ],
)
def test_a_group_gives_the_bits_of_its_writes_in_turn(
    data, client, clock, syncs, options, actions, keys, shares
):
    rng, keys = random.Random(0), [f"key {number}" for number in range(keys)]
    with serving(data) as (server, durable):
        twin, table = (floats(each, "t", key_dtype="str", **options) for each in (client, durable))
        for turn in range(8):
            writes = random_writes(rng, 8, keys, actions)
            syncs.clear()
            outcomes = together(server, [table], [partial(write, table) for write in writes])
            assert outcomes == [write(twin) for write in writes]
            assert len(syncs) == 1 or not shares
            assert state_of(table) == state_of(twin)
            if turn % 4 == 3:
                restart(server)
                assert state_of(table) == state_of(twin)
            clock.advance(rng.randrange(3))


@pytest.mark.parametrize(
    ("writes_of_each", "expected", "shares"), [(1, [7, 8, 9], True), (5, [1, 2, 9], False)]
)
def test_a_group_evicts_its_own_rows_if_they_are_the_least_frequent(
    data, syncs, writes_of_each, expected, shares
):
    with serving(data) as (server, client):
        table = floats(client, "t", max_rows=3, **BY_FREQUENCY)
        for _ in range(writes_of_each):
            table.insert([0, 1, 2], [0, 0, 0])
        syncs.clear()
        together(server, [table], [partial(table.insert, key, 0) for key in (7, 8, 9)])
        assert (sorted(rows_of(table)), len(syncs) == 1) == (expected, shares)
        restart(server)
        assert sorted(rows_of(table)) == expected


def test_an_embeddings_writes_share_a_sync(data, client, syncs):
    with serving(data) as (server, durable):
        twin, matrix = (
            each.create_embedding("m", np.ones((4, 1)), mutable=True, optimizer=tt.Adam(0.1))
            for each in (client, durable)
        )
        writes = [
            lambda m: m.apply_gradients([0, 1, 0], [[1], [2], [3]]),
            lambda m: m.update([1, 2], [[5], [6]]),
            lambda m: m.add([2, 0], [[0.1], [0.2]]),
            lambda m: m.apply_gradients([1], [[7]]),
        ]
        syncs.clear()
        outcomes = together(server, [matrix], [partial(write, matrix) for write in writes])
        assert (outcomes, len(syncs)) == ([write(twin) for write in writes], 1)
        assert state_of(matrix) == state_of(twin)
        restart(server)
        assert state_of(matrix) == state_of(twin)


def test_strings_are_stored_and_removed_in_order(data, syncs):
    with serving(data) as (server, client):
        table = client.create_table("t", key_dtype="int64", value_dtype="str")
        calls = [
            partial(table.insert, [1, 2, 3], ["a", "b", "c"]),
            partial(table.remove, [2, 3, 9]),
            partial(table.insert, [3, 1], ["a longer string", ""]),
        ]
        syncs.clear()
        assert (together(server, [table], calls), len(syncs)) == ([None] * 3, 1)
        assert rows_of(table) == {1: "", 3: "a longer string"}
        restart(server)
        assert rows_of(table) == {1: "", 3: "a longer string"}


def test_a_maps_writes_see_those_ahead_of_them(data, syncs):
    with serving(data) as (server, client):
        entries = client.create_map("m")
        entries.insert(0, 0)
        entries.copy("copy")
        calls = [
            partial(entries.insert, 1, 10, overwrite=False),
            partial(entries.insert, 1, 11, overwrite=False),
            partial(entries.erase, 1),
            partial(entries.erase, 0),
            partial(entries.insert, 0, 12, overwrite=False),
        ]
        syncs.clear()
        assert together(server, [entries], calls) == [True, False, None, None, True]
        assert len(syncs) == 1
        calls = [partial(entries.insert, 2, 2), *[partial(entries.erase, 2)] * 2]
        assert together(server, [entries], calls) == [True, None, Reason.KEY_NOT_FOUND]
        restart(server)
        assert everything(client) == {"m": {0: 12}, "copy": {0: 0}}


def test_a_write_that_overflows_is_refused_alone(data):
    with serving(data) as (server, client):
        table = floats(client, "t", value_dtype="int8")
        calls = [partial(table.add, [0, n], [delta, 1]) for n, delta in enumerate([99, 99, -9], 1)]
        assert together(server, [table], calls) == [None, Reason.BAD_VALUE, None]
        restart(server)
        assert rows_of(table) == {0: 90, 1: 1, 3: 1}


def test_a_write_past_the_memory_limit_is_refused_alone(data):
    with Server(data_dir=data, memory_limit="1MiB") as server, tt.connect(server.address) as client:
        table = floats(client, "t")
        sizes = [range(1), range(10, 40_000), range(1, 2)]
        calls = [partial(table.insert, np.array(keys), np.ones(len(keys))) for keys in sizes]
        assert together(server, [table], calls) == [None, Reason.MEMORY_LIMIT, None]
        assert rows_of(table) == {0: 1, 1: 1}


def test_nothing_sees_a_group_or_acknowledges_it_before_its_sync(data, monkeypatch):
    is_syncing, may_sync, sync = threading.Event(), threading.Event(), Disk.sync

    def slow_sync(disk, file):
        is_syncing.set()
        assert may_sync.wait(PATIENCE)
        sync(disk, file)

    with serving(data) as (server, client):
        table = floats(client, "t")
        table.insert([0], [5])
        monkeypatch.setattr(Disk, "sync", slow_sync)
        with queued(server, [table], [partial(table.add, [0, 1], [1, 1])] * 3) as futures:
            try:
                assert is_syncing.wait(PATIENCE)
                assert rows_of(table) == rows_of(table.copy()) == {0: 5}
                assert not any(future.done() for future in futures)
            finally:
                may_sync.set()
        assert rows_of(table) == {0: 8, 1: 3}


def test_each_write_of_a_group_has_its_own_receipt(data, monkeypatch):
    monkeypatch.setattr("tensortable_server.service._DRAIN_SECONDS", 0)
    with serving(data) as (server, client), Proxy(server.address) as proxy:
        counter = floats(client, "t")
        with tt.connect(proxy.address) as far:
            add = partial(far.open_table("t").add, [0], [1])
            # This opens a stream for each of the four, as that needs a reply.
            together(server, [counter], [add] * 4)
            proxy.replies.drop()
            with queued(server, [counter], [add] * 4) as futures:
                wait_until(lambda: counter.find(0) == 8)
                restart(server)
                proxy.cut()
        assert [future.result() for future in futures] == [None] * 4
        assert rows_of(counter) == {0: 8}


def step_both(client, a, b, gradient):
    return client.batch().apply_gradients(a, [0], [1]).apply_gradients(b, [0], [gradient]).run


def test_batches_share_their_syncs_which_run_side_by_side(data, monkeypatch, syncs):
    both_are_syncing, sync = threading.Barrier(2), Disk.sync

    def sync_with_the_other(disk, file):
        both_are_syncing.wait(PATIENCE)
        sync(disk, file)

    with serving(data) as (server, client):
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        calls = [step_both(client, a, b, 2), step_both(client, b, a, 4), step_both(client, a, b, 8)]
        syncs.clear()
        monkeypatch.setattr(Disk, "sync", sync_with_the_other)
        assert (together(server, [a, b], calls), len(syncs)) == ([[None, None]] * 3, 2)
        assert (rows_of(a), rows_of(b)) == ({0: -6}, {0: -11})


def test_a_refused_batch_writes_to_none_of_its_resources(data):
    with serving(data) as (server, client):
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        calls = [step_both(client, a, b, gradient) for gradient in (3e38, 3e38, -3e38)]
        assert together(server, [a, b], calls) == [[None, None], Reason.BAD_VALUE, [None, None]]
        assert (rows_of(a), rows_of(b)) == ({0: -2}, {0: 0})


def test_two_attempts_at_one_batch_that_wait_together_take_effect_once(data):
    with serving(data) as (server, client):
        table, stubs = floats(client, "t", optimizer=tt.Sgd(1)), Stubs(server.address)
        step = {
            "resource": {"name": "t"},
            "keys": tensor([0]),
            "gradients": tensor(np.ones(1, "f4")),
        }
        request = WriteBatchRequest(
            steps=[{"apply_gradients": step}], batch_id={"writer": b"worker", "sequence": 1}
        )
        with stubs.channel:
            together(server, [table], [partial(stubs.complete, "RunWriteBatch", request)] * 3)
        assert rows_of(table) == {0: -1}
