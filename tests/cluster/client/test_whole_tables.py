"""What holds for all of a table's shards together: max_rows, and the count of steps."""

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable._cluster import steps
from tensortable._cluster.fan_out import FanOut
from tensortable_core.wire import methods
from tensortable_server.calls import step_gate
from tests.cluster.client.samples import KEYS, ONES, SHARDS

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


def adam(client, **options):
    return client.create_table(
        "t", key_dtype="int64", value_dtype="float32", optimizer=tt.Adam(0.1), **options
    )


def assert_the_next_step_is_the_second(table, lone):
    """Adam's bias correction shows the count that each shard has."""
    expected = adam(lone)
    expected.apply_gradients(KEYS, ONES)
    for each in (table, expected):
        each.apply_gradients(KEYS + 100, ONES)
    assert np.array_equal(table.find(KEYS + 100), expected.find(KEYS + 100))
    assert table.info().steps == 2


def test_a_shard_that_refused_a_step_counts_it(client, lone):
    table = adam(client, shards=3)
    with pytest.raises(tt.InvalidArgumentError) as caught:
        table.apply_gradients(KEYS, np.where(SHARDS == 1, 3e38, 1), timeout=2.5)
    assert caught.value.reason == "PARTIAL_WRITE"
    assert_the_next_step_is_the_second(table, lone)


def test_a_shard_that_missed_a_dead_clients_step_counts_it(client, other, lone, monkeypatch):
    table, send = adam(client, shards=3), steps.send_write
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
    assert_the_next_step_is_the_second(other.open_table("t"), lone)


@pytest.mark.parametrize("meanwhile", ["levelling", "resharding"])
def test_a_step_whose_client_froze_midway_counts_once(client, other, monkeypatch, meanwhile):
    table, try_once, frozen = adam(client, shards=3), FanOut.try_once, []

    def freeze_midway(fan_out, node_calls, deadline):
        if frozen or node_calls[0].call.method is not methods.RUN_WRITE_BATCH:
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
