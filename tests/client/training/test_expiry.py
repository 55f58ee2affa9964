"""`ttl` and `max_rows`."""

import random

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels.recency import Recency
from tests.client.training.tables import floats, rows_of, state_of


def test_an_expired_row_is_a_miss_at_once_everywhere(client, clock):
    table = floats(client, ttl=10)
    table.insert([1, 2], [1, 2])
    clock.advance(6)
    table.add([2], [1])
    assert table.find([1, 2]).tolist() == [1, 3]
    clock.advance(6)
    assert table.find([1, 2], -1).tolist() == [-1, 3]
    assert table.contains([1, 2]).tolist() == [False, True]
    assert table.pool([[1, 2]], missing="skip").tolist() == [3]
    assert [keys.tolist() for keys, _ in table.scan()] == [[2]]
    assert rows_of(table) == rows_of(table.copy()) == rows_of(table.copy(mutable=True)) == {2: 3}


def test_an_expired_key_starts_afresh(client, clock):
    table = floats(client, ttl=10, optimizer=tt.Sgd(1, momentum=0.5))
    table.apply_gradients([1], [8])
    clock.advance(11)
    table.apply_gradients([1], [1])
    assert state_of(table)[2] == {1: (-1, 1)}


@pytest.mark.parametrize("ttl", [1000, None])
def test_neither_a_longer_ttl_nor_a_clock_set_back_revives_a_row(client, clock, ttl):
    table = floats(client, ttl=10)
    table.insert([1], [1])
    clock.advance(6)
    table.insert([2], [2])
    clock.advance(6)
    assert rows_of(table) == {2: 2}
    clock.advance(-100)
    assert rows_of(table) == {2: 2}
    table.configure(ttl=ttl)
    clock.advance(200)
    assert rows_of(table) == {2: 2}


def test_rows_that_had_no_write_times_count_from_the_configure(client, clock):
    table = floats(client)
    table.insert([1, 2], [1, 2])
    clock.advance(100)
    table.configure(ttl=10)
    clock.advance(9)
    assert table.size() == 2
    clock.advance(2)
    assert table.size() == 0


@pytest.mark.parametrize("limit", [{"ttl": 2.5}, {"max_rows": 3000}])
def test_memory_is_reused(client, clock, limit):
    table, sizes = floats(client, key_dtype="str", value_shape=8, **limit), []
    for turn in range(40):
        table.insert([f"{turn}/{n}" for n in range(1000)], np.ones((1000, 8)))
        sizes.append(table.info().nbytes)
        assert table.size() == 1000 * min(turn + 1, 3)
        clock.advance(1)
    assert max(sizes[20:]) <= 1.1 * max(sizes[:20])


def test_max_rows_evicts_the_rows_written_longest_ago(client):
    table = floats(client, max_rows=3)
    table.insert([1, 2, 3], [0, 0, 0])
    table.find([2])
    table.add([4, 1], [1, 1])
    assert rows_of(table) == {3: 0, 4: 1, 1: 1}
    table.insert([3, 5, 6, 7, 5], [0] * 5)
    assert sorted(rows_of(table)) == [5, 6, 7]
    table.configure(max_rows=1)
    assert sorted(rows_of(table)) == [5]
    table.assign([8, 9], [0, 0])
    assert sorted(rows_of(table)) == [9]


def test_eviction_looks_at_few_rows_for_each_write(client, monkeypatch):
    table, seen, current = floats(client, max_rows=100_000), [], Recency._current
    table.insert(np.arange(100_000), np.zeros(100_000))
    monkeypatch.setattr(Recency, "_current", lambda *a: seen.append(a[2] - a[1]) or current(*a))
    for key in range(200):
        table.insert([-1 - key], [0])
    assert sum(seen) < 200 * 1000
    assert table.contains([199, 200]).tolist() == [False, True]


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_writes_and_limits_matches_an_ordered_dict(client, clock, seed):
    rng, table = random.Random(seed), floats(client, value_dtype="int64", max_rows=20)
    model, limits, now = {}, {"ttl": None, "max_rows": 20}, 0
    for _ in range(150):
        keys = rng.choices(range(40), k=rng.randrange(25))
        action = rng.choice(["add"] * 4 + ["remove", "wait", "wait", "ttl", "max_rows"])
        if action == "add":
            table.add(keys, [1] * len(keys))
            for key in keys:
                model[key] = (model.pop(key, (0, 0))[0] + 1, now)
        elif action == "remove":
            table.remove(keys)
            model = {key: row for key, row in model.items() if key not in keys}
        elif action == "wait":
            clock.advance(1)
            now += 1
        else:
            limits[action] = rng.choice([None, 1.5, 4.5] if action == "ttl" else [5, 20, 50])
            table.configure(**{action: limits[action]})
        alive = [(key, row) for key, row in model.items() if now - row[1] < (limits["ttl"] or 1e9)]
        model = dict(alive[-limits["max_rows"] :])
        assert rows_of(table) == {key: count for key, (count, _) in model.items()}
