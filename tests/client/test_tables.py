"""Storing and finding plain values."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import KEY_DTYPES, VALUE_DTYPES, as_dict, assert_identical, awkward


@pytest.fixture
def table(client):
    table = client.create_table("t", key_dtype="int64", value_dtype="int32")
    table.insert([1, 2, 3], [10, 20, 30])
    return table


@pytest.fixture
def static(client):
    return client.create_table("s", key_dtype="str", value_dtype="float32", mutable=False)


@pytest.mark.parametrize("dtype", KEY_DTYPES)
def test_no_key_is_reserved_or_confused_with_another(client, dtype):
    table, keys = client.create_table(key_dtype=dtype, value_dtype="int64"), awkward(dtype)
    assert not table.contains(keys).any()
    table.insert(keys, range(6))
    assert as_dict(table) == dict(zip(keys.tolist(), range(6), strict=True))
    assert table.export()[0].dtype == keys.dtype
    table.remove(keys[::2].tolist())
    assert table.find(keys.tolist(), -1).tolist() == [-1, 1, -1, 3, -1, 5]


@pytest.mark.parametrize("shape", [(), (3, 1)])
@pytest.mark.parametrize("dtype", VALUE_DTYPES)
def test_values_come_back_bit_for_bit(client, dtype, shape):
    table = client.create_table(key_dtype="int64", value_dtype=dtype, value_shape=shape)
    values = awkward(dtype).reshape(-1, *shape)
    keys = np.arange(len(values))
    table.insert(keys, values)
    assert_identical(table.find(keys[::-1]), values[::-1])
    exported_keys, exported = table.export()
    assert_identical(exported, values[exported_keys])


@pytest.mark.parametrize("key_shape", [(), (0,), (2, 0, 3), (4,), (2, 1, 2)], ids=str)
@pytest.mark.parametrize("value_shape", [(), (2,), (0,), (2, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_an_answer_has_the_shape_of_the_keys_then_of_a_value(client, dtype, key_shape, value_shape):
    def filled(shape, value):
        return np.full(shape, str(value), object) if dtype == "str" else np.full(shape, value)

    table = client.create_table(key_dtype=dtype, value_dtype=dtype, value_shape=value_shape)
    keys, shape = filled(key_shape, 1), key_shape + value_shape
    assert_identical(table.find(keys, filled((), 5)), filled(shape, 5))
    assert_identical(table.find(keys, filled(shape, 6)), filled(shape, 6))
    table.insert(keys, filled(shape, 7))
    values, found = table.find_with_mask(keys, None)
    assert_identical(values, filled(shape, 7))
    assert_identical(found, np.ones(key_shape, bool))
    assert_identical(table.contains(keys), np.ones(key_shape, bool))
    assert_identical(table.export()[1], filled((min(keys.size, 1), *value_shape), 7))
    table.remove(keys)
    assert table.size() == 0


def test_answers_keep_the_order_and_repeats_of_the_keys(table):
    values, found = table.find_with_mask([[3, 9], [3, 1]], -1)
    assert values.tolist() == [[30, -1], [30, 10]]
    assert found.tolist() == table.contains([[3, 9], [3, 1]]).tolist() == [[1, 0], [1, 1]]


def test_an_answer_is_the_callers_own(table):
    table.find([1])[0] = 99
    assert table.find([1]).tolist() == [10]


def test_the_last_of_a_repeated_key_wins(table):
    table.insert([1, 4, 1, 4], [11, 41, 12, 42])
    assert as_dict(table) == {1: 12, 2: 20, 3: 30, 4: 42}


def test_removing_a_missing_or_repeated_key_is_fine(table):
    table.remove([2, 9, 2])
    assert as_dict(table) == {1: 10, 3: 30}


def test_assign_replaces_all_the_contents(table):
    table.assign([[3, 7], [7, 8]], [[1, 2], [3, 4]])
    assert as_dict(table) == {3: 1, 7: 3, 8: 4}
    table.assign([], [])
    assert as_dict(table) == {}


@pytest.mark.parametrize("write", ["insert", "assign"])
@pytest.mark.parametrize("values", [[1], 1, [[1], [2]], [1, 2**31], [1, 2.5], ["a", "b"]], ids=str)
def test_a_refused_write_changes_nothing(table, write, values):
    with pytest.raises(tt.InvalidArgumentError, match="'t'"):
        getattr(table, write)([1, 9], values)
    assert as_dict(table) == {1: 10, 2: 20, 3: 30}


def test_str_and_bytes_stand_for_each_other_as_utf8(client):
    table = client.create_table(key_dtype="str", value_dtype="bytes")
    table.insert(["é".encode()], ["中"])
    assert as_dict(table) == {"é": "中".encode()}
    assert table.contains([b"\xff", "é"]).tolist() == [False, True]
    with pytest.raises(tt.InvalidArgumentError, match=r"UTF-8.*position 1"):
        table.insert([b"a", b"\xff"], [b"", b""])


def test_hits_and_misses_are_counted(table):
    table.find([1, 1, 9], 0)
    assert (table.info().hits, table.info().misses) == (2, 1)


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda table: table.find(["a"], 0), id="find"),
        pytest.param(lambda table: table.contains([]), id="contains"),
        pytest.param(lambda table: table.pool([["a"]]), id="pool"),
        pytest.param(lambda table: table.export(), id="export"),
        pytest.param(lambda table: list(table.scan()), id="scan"),
    ],
)
def test_a_static_table_is_unreadable_until_initialized(static, read):
    assert static.size() == 0
    with pytest.raises(tt.FailedPreconditionError, match="not been initialized"):
        read(static)


def test_initializing_again_takes_only_the_same_contents(static):
    static.initialize(["a", "b"], [np.nan, 0.0])
    static.initialize(["b", "a", "b"], [0.0, np.nan, 0.0])
    for keys, values in [(["a", "b"], [np.nan, -0.0]), (["a", "c"], [np.nan, 0.0]), (["b"], [0.0])]:
        with pytest.raises(tt.FailedPreconditionError, match="other contents"):
            static.initialize(keys, values)
    assert_identical(static.find(["a", "b"]), np.array([np.nan, 0.0], np.float32))


@pytest.mark.parametrize(
    ("keys", "values", "error"),
    [
        (["a", "b", "a"], [1, 2, 3], tt.FailedPreconditionError),
        ([], [], tt.InvalidArgumentError),
        ("a", 1, tt.InvalidArgumentError),
        ([["a"]], [[1]], tt.InvalidArgumentError),
    ],
)
def test_a_failed_initialize_leaves_nothing_behind(static, keys, values, error):
    with pytest.raises(error):
        static.initialize(keys, values)
    static.initialize(["z"], [1])
    assert as_dict(static) == {"z": 1}


def test_static_tables_refuse_writes_and_mutable_ones_refuse_initialize(static, table):
    static.initialize(["a"], [1])
    for write in (static.insert, static.assign, lambda keys, _: static.remove(keys)):
        with pytest.raises(tt.FailedPreconditionError, match="static"):
            write(["a"], [2])
    with pytest.raises(tt.FailedPreconditionError, match="mutable"):
        table.initialize([1], [1])


@pytest.mark.parametrize(
    "options",
    [
        {"key_dtype": "float32"},
        {"key_dtype": "int8"},
        {"value_dtype": "complex64"},
        {"value_dtype": None},
        {"value_dtype": object},
        {"value_dtype": {}},
        {"value_dtype": {"": "int8"}},
        {"value_dtype": {"a": "int8"}, "value_shape": (2,)},
        {"value_shape": (-1,)},
        {"value_shape": (2.0,)},
        {"value_shape": (2**20, 2**20)},
        {"mutable": "no"},
    ],
    ids=str,
)
def test_an_impossible_specification_is_refused(client, options):
    with pytest.raises(tt.InvalidArgumentError):
        client.create_table("t", **{"key_dtype": "int64", "value_dtype": "int64", **options})
    assert client.list_resources() == []


def test_one_insert_of_many_wide_rows_overwrites_some_and_adds_others(client):
    table = client.create_table("wide", key_dtype="int64", value_dtype="int32", value_shape=100)
    keys, rows = np.arange(6000), np.arange(600_000, dtype=np.int32).reshape(-1, 100)
    table.insert(keys[::2], -rows[::2])
    order = np.random.default_rng(0).permutation(6000)
    table.insert(keys[order], rows[order])
    np.testing.assert_array_equal(table.find(keys), rows)
