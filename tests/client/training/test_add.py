"""`add` is exact, or refused."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import floats, rows_of


def test_repeats_are_summed_and_a_missing_key_starts_from_its_initial_row(client):
    table = floats(client, key_dtype="str", initializer=tt.Uniform(1, 2, seed=0))
    a, b = table.find(["a", "b"])
    table.add([["a", "b"], ["a", "a"]], [[1, 2], [3, 4]])
    assert rows_of(table) == {"a": a + np.float32(8), "b": b + np.float32(2)}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_reach_their_limits_and_never_wrap(client, dtype):
    table, limits = floats(client, value_dtype=dtype), np.iinfo(dtype)
    table.add([1, 1, 2], [limits.max - 1, 1, limits.min])
    refused = [([3, 1], [1, 1]), ([3] * 3, [limits.max] * 3)] + [([2], [-1])] * (limits.min < 0)
    for keys, deltas in refused:
        with pytest.raises(
            tt.InvalidArgumentError, match=f"key {keys[-1]} would not fit in {dtype}"
        ):
            table.add(keys, deltas)
    assert rows_of(table) == {1: limits.max, 2: limits.min}


def test_only_the_result_has_to_fit(client):
    table = floats(client, value_dtype="int64")
    table.add([1] * 4, [2**63 - 1, 2**63 - 1, -(2**63), -(2**63)])
    assert rows_of(table) == {1: -2}


@pytest.mark.parametrize(
    ("dtype", "delta", "message"),
    [("float16", 6e4, "would not be finite in float16"), ("float32", np.nan, "must be finite")],
)
def test_a_float_never_becomes_infinite(client, dtype, delta, message):
    table = floats(client, value_dtype=dtype)
    table.add([1], [6e4])
    with pytest.raises(tt.InvalidArgumentError, match=message):
        table.add([2, 1], [1.0, delta])
    assert rows_of(table) == {1: 6e4}


@pytest.mark.parametrize("dtype", ["bool", "str", {"n": "int64"}])
def test_it_needs_plain_numbers(client, dtype):
    with pytest.raises(tt.InvalidArgumentError, match="plain rows of numbers"):
        floats(client, value_dtype=dtype).add([1], [1])


def test_it_needs_a_mutable_resource(client):
    with pytest.raises(tt.FailedPreconditionError, match="static"):
        client.create_embedding(None, [[1.0]]).add([0], [[1.0]])


def test_a_large_one_is_validated_whole(client, monkeypatch):
    monkeypatch.setattr("tensortable._operations.writes.ATOMIC_BYTES", 100)
    monkeypatch.setattr("tensortable._operations.writes._WRITE_PART_BYTES", 100)
    table, keys = floats(client), np.arange(100) % 2
    with pytest.raises(tt.InvalidArgumentError, match="must be finite"):
        table.add(keys, [1.0] * 99 + [np.inf])
    table.add(keys, np.ones(100))
    assert rows_of(table) == {0: 50, 1: 50}
