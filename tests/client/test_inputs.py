"""Python's and numpy's data converts exactly, or is refused."""

from collections import deque

import ml_dtypes
import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import FLOAT_DTYPES, INTEGER_DTYPES, assert_identical, stored

BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([BIG, -BIG], "int64"),
        ([0, 2**64 - 1], "uint64"),
        ([np.uint64(BIG), -1], "int64"),
        ([np.array(1), np.array(2**63 + 1, np.uint64)], "uint64"),
        (np.array([BIG, 1], object), "int64"),
        ([2**70, 1], "float32"),
        ([2**24 + 2, 0.5], "float32"),
        ([np.inf, -np.inf], "float16"),
        ([1, 0], "bool"),
        (range(3), "int8"),
        ((True, False), "float32"),
        (np.array([1, 256], ">i4"), "int32"),
        (np.array([1.5, -2], ">f8"), "bfloat16"),
        (np.array([1.5, -2], ml_dtypes.bfloat16), "float16"),
        (np.arange(9)[::-3], "int64"),
        (np.broadcast_to(5, (3,)), "int64"),
        (np.frombuffer(bytes(range(17)), np.int64, offset=1), "int64"),
        (np.ma.array([1, 2], mask=False), "int64"),
        (np.array(["é", "abc"], ">U3"), "str"),
        (np.array([b"a", b"\0b"]), "bytes"),
        ([np.array("a\0", object), np.array("b", object)], "str"),
        ([bytearray(b"a\0"), b"b"], "bytes"),
        (["", "é\0", "", "a😀€", ""], "str"),
        pytest.param(["a" * 256, "", "é" * 300, "b"], "str", id="long strings"),
    ],
    ids=lambda given: " ".join(ascii(given).split()),
)
def test_what_the_dtype_can_hold_is_stored_exactly(client, values, dtype):
    expected = [item.item() if hasattr(item, "item") else item for item in values]
    assert stored(client, values, dtype).tolist() == expected


@pytest.mark.parametrize(
    ("values", "dtype", "problem"),
    [
        ([-1, 2**63], "int64", "does not fit"),
        ([-1, 2**63], "uint64", "does not fit"),
        ([0, 2**64], "uint64", "does not fit"),
        ([0, 2], "bool", "2 at position 1 does not fit"),
        ([1.0, 2.0], "int64", "must be int64"),
        ([0, 2**24 + 1], "float32", "no exact float32"),
        ([0.5, 2**24 + 1], "float32", "no exact float32"),
        ([0.5, 257], "bfloat16", "no exact bfloat16"),
        ([0.5, BIG], "float64", "no exact float64"),
        ([0, 10**400], "float64", "no exact float64"),
        (np.array([0, 2**63 - 1]), "float64", "no exact float64"),
        ([0, 70_000], "float16", "no exact float16"),
        ([np.inf, 70_000.0], "float16", "position 1 is too large"),
        ([0.0, 1e39], "float32", "too large"),
        ([0.0, 3.4e38], "bfloat16", "too large"),
        ([1, "2"], "int64", "all numbers or all strings"),
        (["1", 2], "str", "all numbers or all strings"),
        (["a", np.nan], "str", "all numbers or all strings"),
        ([1.0, None], "float32", "None .* at position 1"),
        (["1", "2"], "int64", "must be int64"),
        ([1, 2], "str", "must be str"),
        (["a", "\ud800"], "str", "lone surrogate"),
        ([1j, 2], "float64", "complex"),
        ({1, 2}, "int64", "set"),
        ([[1], [2, 3]], "int64", "differ in length"),
        ([["a"], ["b", "c"]], "str", "differ in length"),
        (np.array([1, 2], "datetime64[ns]"), "int64", "datetime64"),
        ([np.timedelta64(1, "ns"), np.timedelta64(1, "ns")], "int64", "timedelta64"),
        (np.ma.array([1, 2], mask=[0, 1]), "int64", "nulls"),
        ([1.0, np.ma.masked], "float32", "nulls"),
        ([np.ma.array([1], mask=[0]), np.ma.array([2], mask=[1])], "int64", "nulls"),
    ],
    ids=lambda given: " ".join(ascii(given).split())[:50],
)
def test_what_would_change_is_refused(client, values, dtype, problem):
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        stored(client, values, dtype)


def test_a_list_that_contains_itself_is_refused(client):
    table, endless = client.create_table(key_dtype="int64", value_dtype="int64"), []
    endless.append(endless)
    for call in (lambda: table.find(endless), lambda: table.insert([1], endless)):
        with pytest.raises(tt.InvalidArgumentError, match="over 32 dimensions"):
            call()


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_integers_of_any_width_convert_or_are_refused_but_never_wrap(client, dtype):
    table = client.create_table(key_dtype="int64", value_dtype=dtype)
    for source in INTEGER_DTYPES:
        for number in (np.iinfo(source).min, np.iinfo(source).max):
            if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                table.insert(0, np.array(number, source))
                assert table.find(0).item() == number
            else:
                with pytest.raises(tt.InvalidArgumentError, match=f"{number} .*does not fit"):
                    table.insert(0, np.array(number, source))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_floats_round_to_the_tables_type(client, dtype):
    values = [0.1, -0.0, 1e-300, 2049.0, np.nan]
    assert_identical(stored(client, values, dtype), np.array(values).astype(dtype))


def test_rows_are_read_in_their_logical_order(client):
    rows = np.arange(6).reshape(2, 3)
    for given in (np.asfortranarray(rows), list(rows), [rows[0], (3, 4, 5)]):
        assert_identical(stored(client, given, "int64", shape=3), rows)


def test_nested_bytearrays_are_strings(client):
    assert stored(client, [[bytearray(b"ab")]], "bytes", shape=1).tolist() == [[b"ab"]]


@pytest.mark.parametrize("keys", [[1.0], np.ones(1), [True], ["1"], [2**32 + 1], None], ids=str)
def test_nothing_but_an_integer_that_fits_finds_an_integer_key(client, keys):
    table = client.create_table(key_dtype="int32", value_dtype="int32")
    table.insert([1], [1])
    for call in (table.find, table.contains, table.remove):
        with pytest.raises(tt.InvalidArgumentError, match="keys"):
            call(keys)


@pytest.mark.parametrize(
    "keys",
    [
        [True, 0],
        (0, False),
        [0, np.True_],
        [np.uint64(0), True],
        [[0, 1], [1, True]],
        [np.array(True), 0],
        [np.array([0, 1]), np.array([True, False])],
        [np.array([0, 1]), [0, True]],
        [range(2), [0, True]],
        deque([0, True]),
        np.array([0, True], object),
    ],
    ids=lambda given: " ".join(ascii(given).split()),
)
def test_a_bool_among_numbers_is_no_key_or_id(client, tmp_path, keys):
    table = client.create_table(key_dtype="int64", value_dtype="float32", value_shape=1)
    table.insert([0, 1], [[5], [6]])
    matrix = client.create_embedding(None, [[5.0], [6.0]], mutable=True)
    entries = client.create_map()
    rows = np.ones((*np.shape(keys), 1))
    with table.copy().mirror(tmp_path) as near, matrix.copy().mirror(tmp_path) as near_matrix:
        reads = (table.find, table.contains, table.pool, near.find, near.contains, near.pool)
        lookups = (matrix.lookup, matrix.pool, near_matrix.lookup, near_matrix.pool)
        for call in (*reads, *lookups, table.remove, entries.has_key):
            with pytest.raises(tt.InvalidArgumentError, match=r"the bool (True|False) at position"):
                call(keys)
    for write in (table.insert, table.assign, table.add, matrix.update, matrix.add, entries.insert):
        with pytest.raises(tt.InvalidArgumentError, match="the bool"):
            write(keys, rows)
    assert table.find([0, 1]).tolist() == matrix.export().tolist() == [[5], [6]]


def test_a_bool_is_no_offset_but_may_be_a_value(client):
    with pytest.raises(tt.InvalidArgumentError, match=r"offsets.* the bool True at position 1"):
        client.create_embedding(None, [[True, 0.5]]).pool([0, 0], [0, True])
    assert stored(client, [True, 5], "int64").tolist() == [1, 5]


@pytest.mark.parametrize(("library", "maker"), [("pandas", "DataFrame"), ("pyarrow", "table")])
def test_a_column_of_bools_among_others_is_no_ids(client, library, maker):
    frame = getattr(pytest.importorskip(library), maker)({"a": [0], "b": [True]})
    with pytest.raises(tt.InvalidArgumentError, match=r"ids.* bool"):
        client.create_embedding(None, [[5.0], [6.0]]).lookup(frame)


def test_casting_no_refuses_arrays_of_another_dtype_but_takes_lists(server, container):
    with tt.connect(server.address, container=container, casting="no") as strict:
        table = strict.create_table(key_dtype="int64", value_dtype="float32")
        table.insert([1], [0.5])
        assert table.find(np.array([1, 2], ">i8"), np.float32(2)).tolist() == [0.5, 2]
        for what, call in [
            ("keys", lambda: table.find(np.array([1], np.int32))),
            ("values", lambda: table.insert([1], np.array([0.5]))),
            ("default", lambda: table.find([1], np.float64(0))),
        ]:
            with pytest.raises(tt.InvalidArgumentError, match=f'{what} .*casting is "no"'):
                call()
