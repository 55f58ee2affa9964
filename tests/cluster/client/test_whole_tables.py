"""What holds for all of a table's shards together: max_rows, and the count of steps."""

import contextlib
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable._cluster import step_counts, steps
from tensortable._cluster.fan_out import FanOut
from tensortable_core.sharding import shards_of_keys
from tensortable_core.wire import methods
from tensortable_server.calls import step_gate
from tests.cluster.client.samples import KEYS, ONES, SHARDS, repeating
from tests.support.processes import wait_until

MANY = np.arange(1000)


@pytest.mark.parametrize("evict", ["oldest", "least_frequent"])
def test_max_rows_bounds_the_whole_table(client, lone, evict, tmp_path):
    def most_rows(table):
        table.insert(MANY, MANY)
        return table.size(), table.info().max_rows

    options = {"key_dtype": "int64", "value_dtype": "int64", "evict": evict, "shards": 3}
    table = client.create_table("t", max_rows=100, **options)
    assert most_rows(table) == (99, 100)
    table.configure(max_rows=60)
    assert table.size() == 60
    table.assign(MANY, MANY)
    assert table.size() == 60
    table.assign(KEYS[:10], KEYS[:10])
    admin.reshard(client, "t", 4)
    table.save(path := tmp_path / "t.safetensors", state=True)
    copies = (
        table,
        table.copy(mutable=True),
        table.copy(mutable=True, shards=2),
        client.load_table("loaded", path, mutable=True, shards=5),
        lone.load_table("loaded", path, mutable=True, shards=1),
    )
    assert [most_rows(each) for each in copies] == [(60, 60)] * 5
    later = client.create_table("later", **options)
    later.configure(max_rows=30)
    assert most_rows(later) == (30, 30)


def capped(client, evict="oldest"):
    """A full table of three shards, each of which has evicted rows."""
    options = {"key_dtype": "int64", "value_dtype": "int64", "evict": evict, "shards": 3}
    table = client.create_table("t", max_rows=99, **options)
    for shard in (2, 1, 0):
        table.insert(MANY[shards_of_keys(MANY, 3) == shard][:40], np.arange(40))
        table.insert(MANY[shards_of_keys(MANY, 3) == shard][40:50], np.arange(10))
    return table


def rows_of(table):
    return dict(zip(*table.export(), strict=True))


@pytest.mark.parametrize("evict", ["oldest", "least_frequent"])
def test_a_full_table_keeps_every_row_wherever_they_fit(client, lone, evict, tmp_path):
    rows = rows_of(table := capped(client, evict))
    table.save(path := tmp_path / "t.safetensors", state=True)
    copies = [each.load_table("loaded", path, mutable=True, shards=1) for each in (client, lone)]
    copies += [client.load_table("same", path, mutable=True), table.copy(mutable=True, shards=1)]
    table.restore(path)
    admin.reshard(client, "t", 1)
    assert len(rows) == 99
    assert [rows_of(each) for each in (table, *copies)] == [rows] * 5


def test_shares_that_would_evict_rows_are_refused_with_the_max_rows_needed(client, tmp_path):
    rows = rows_of(table := capped(client))
    needed = 4 * np.bincount(shards_of_keys(np.array([*rows]), 4)).max()
    table.save(path := tmp_path / "t.safetensors", state=True)

    def refused(call, *arguments, **options):
        with pytest.raises(tt.FailedPreconditionError, match=f"at least {needed},") as caught:
            call(*arguments, **options)
        assert (caught.value.reason, rows_of(table)) == ("SHARDED", rows)

    refused(admin.reshard, client, "t", 4)
    refused(table.copy, mutable=True, shards=4)
    refused(client.load_table, "t", path, mutable=True, shards=4, replace=True)
    table.configure(max_rows=needed - 1)
    refused(admin.reshard, client, "t", 4)
    table.configure(max_rows=needed)
    assert (admin.reshard(client, "t", 4).shards, rows_of(table)) == (4, rows)
    refused(table.restore, path)


def adam(client, **options):
    return client.create_table(
        "t", key_dtype="int64", value_dtype="float32", optimizer=tt.Adam(0.1), **options
    )


def assert_every_shard_has_counted(table, lone, taken=1):
    """Adam's bias correction shows the count that each shard has."""
    expected = adam(lone)
    for _ in range(taken):
        expected.apply_gradients(KEYS, ONES)
    for each in (table, expected):
        each.apply_gradients(KEYS + 100, ONES)
    assert np.array_equal(table.find(KEYS + 100), expected.find(KEYS + 100))
    assert table.info().steps == taken + 1


def test_a_shard_that_refused_a_step_counts_it(client, lone):
    table = adam(client, shards=3)
    with pytest.raises(tt.InvalidArgumentError) as caught:
        table.apply_gradients(KEYS, np.where(SHARDS == 1, 3e38, 1), timeout=2.5)
    assert caught.value.reason == "PARTIAL_WRITE"
    assert_every_shard_has_counted(table, lone)


def die_midway(table, monkeypatch):
    """Sends a step to only one shard."""
    send = steps.send_write
    monkeypatch.setattr(step_gate, "_CATCH_UP_SECONDS", 0.05)
    with monkeypatch.context() as patch:
        patch.setattr(
            steps,
            "send_write",
            lambda cluster, it, deadline: send(
                cluster, it._replace(shards=[*it.shards][:1]), deadline
            ),
        )
        table.apply_gradients(KEYS, ONES)


def test_a_shard_that_missed_a_dead_clients_step_counts_it(client, other, lone, monkeypatch):
    die_midway(adam(client, shards=3), monkeypatch)
    assert_every_shard_has_counted(other.open_table("t"), lone)


@pytest.fixture
def pauses(monkeypatch):
    """The gate of each pause that a node has begun."""
    gates, pause = [], step_gate.StepGate.pause
    monkeypatch.setattr(
        step_gate.StepGate, "pause", lambda gate, *rest: gates.append(gate) or pause(gate, *rest)
    )
    return gates


def test_healthy_trainers_are_never_paused(client, nodes, container, pauses, monkeypatch):
    adam(client, shards=3)
    verdicts, is_lasting = [], step_counts._is_lasting
    monkeypatch.setattr(step_counts, "_PERIOD_SECONDS", 0)
    monkeypatch.setattr(
        step_counts, "_is_lasting", lambda *it: verdicts.append(is_lasting(*it)) or verdicts[-1]
    )
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(tt.connect(nodes.address, container=container)) for _ in range(4)
        ]
        tables = [each.open_table("t") for each in clients]
        with repeating(*(lambda it=it: it.apply_gradients(KEYS, ONES) for it in tables)):
            wait_until(lambda: len(verdicts) >= 20, "the counts to differ many times")
    assert pauses == []


def test_later_steps_do_not_hide_a_missed_one(client, other, lone, pauses, monkeypatch):
    die_midway(adam(client, shards=3), monkeypatch)
    table, is_lasting = other.open_table("t"), step_counts._is_lasting

    def step_between_the_looks(*arguments):
        for _ in range(2):
            table.apply_gradients(KEYS, ONES)
        return is_lasting(*arguments)

    monkeypatch.setattr(step_counts, "_is_lasting", step_between_the_looks)
    table.apply_gradients(KEYS, ONES)
    assert len(pauses) == 3
    assert_every_shard_has_counted(table, lone, taken=4)


def test_a_client_with_a_short_timeout_leaves_no_pause_behind(client, other, pauses, monkeypatch):
    die_midway(adam(client, shards=3), monkeypatch)
    table, count, has_given_up = other.open_table("t"), step_counts.count_steps, threading.Event()
    # Only its client can end this pause in time.
    monkeypatch.setattr(step_gate, "_PAUSE_SECONDS", 600)
    monkeypatch.setattr(step_counts, "count_steps", lambda it: has_given_up.wait(5) and count(it))
    with pytest.raises(tt.TensorTableError):
        table.apply_gradients(KEYS, ONES, timeout=1)
    has_given_up.set()
    assert len(pauses) == 3
    client.open_table("t").apply_gradients(KEYS, ONES, timeout=10)


@pytest.mark.parametrize("meanwhile", ["levelling", "resharding"])
def test_a_step_whose_client_froze_midway_counts_once(client, other, monkeypatch, meanwhile):
    table, try_once, frozen = adam(client, shards=3), FanOut.try_once, []

    def freeze_midway(fan_out, node_calls, deadline):
        if frozen or node_calls[0].call.method is not methods.APPLY_GRADIENTS:
            return try_once(fan_out, node_calls, deadline)
        frozen.append(True)
        try_once(fan_out, node_calls[:1], deadline)
        if meanwhile == "resharding":
            admin.reshard(other, "t", 2)
        other.open_table("t").apply_gradients(KEYS + 100, ONES)
        return try_once(fan_out, node_calls[1:], deadline)

    monkeypatch.setattr(step_gate, "_CATCH_UP_SECONDS", 0.05)
    monkeypatch.setattr(FanOut, "try_once", freeze_midway)
    table.apply_gradients(KEYS, ONES)
    assert (table.find(KEYS) < 0).all()
    assert table.info().steps == 2
