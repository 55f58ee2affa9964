"""Keys of several columns."""

import datetime as dt

import numpy as np
import pytest

import tensortable as tt

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

KEYS = {"shop": ["1", "11", ""], "user": [11, 1, 0]}


@pytest.fixture
def table(client):
    made = client.create_table("t", key_dtype={"shop": "str", "user": "int32"}, value_dtype="int8")
    made.insert(KEYS, [1, 2, 3])
    return made


@pytest.mark.parametrize(
    "form",
    [
        dict,
        pa.table,
        pd.DataFrame,
        lambda keys: pd.DataFrame({**keys, "other": 0})[["other", "user", "shop"]],
        lambda keys: pd.DataFrame(keys).set_index(["shop", "user"]),
        lambda keys: pd.DataFrame(keys).set_index(["shop", "user"]).index,
        lambda keys: list(zip(*keys.values(), strict=True)),
    ],
)
def test_keys_come_in_any_form(client, table, form):
    assert table.find(form(KEYS)).tolist() == [1, 2, 3]
    assert table.contains(form(KEYS)).all()
    assert client.batch().find(table, form(KEYS)).run()[0].tolist() == [1, 2, 3]


def test_the_parts_of_a_key_do_not_run_together(client):
    table = client.create_table("t", key_column=["a", "b"], key_dtype="str", value_dtype="int8")
    table.insert([("1", "11"), ("11", "1"), ("", "111"), ("111", "")], [1, 2, 3, 4])
    assert (table.size(), table.find(("11", "1"))) == (4, 2)


def test_export_and_remove_use_the_columns(table):
    table.remove([("", 0)])
    keys, values = table.export()
    assert sorted(keys.tolist()) == [("1", 11), ("11", 1)]
    assert np.array_equal(table.find(keys), values)
    assert table.export_arrow().column_names == ["shop", "user", "value"]
    info = table.info()
    assert (info.key_dtype, info.key_columns) == (
        {"shop": "str", "user": "int32"},
        ("shop", "user"),
    )


def test_a_missing_key_is_shown_by_its_parts(table):
    with pytest.raises(tt.NotFoundError, match=r"\('x', 5\)"):
        table.find([("1", 11), ("x", 5)])


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"shop": ["a"]}, "'user' is missing"),
        ({"shop": ["a"], "user": [1, 2]}, "one shape"),
        ({"shop": ["a"], "user": [2**40]}, "does not fit"),
        (pa.table({"shop": pa.array([None], pa.string()), "user": [1]}), "no nulls"),
        ({"shop": ["a"], "user": [None]}, "'user'"),
        ([b"raw"], "a list of tuples"),
    ],
)
def test_bad_keys_are_refused(table, keys, problem):
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        table.insert(keys, [1])


def test_a_date_can_be_part_of_a_key_or_all_of_it(client):
    day = dt.date(2024, 5, 1)
    data = pa.table({"id": [1], "day": [day], "n": [5]})
    both = client.create_table("both", schema=data.schema, key_column=["id", "day"])
    both.insert(data)
    assert both.find({"id": [1], "day": np.array([day], "M8[D]")}).tolist() == [(5,)]
    daily = client.create_table("daily", schema=data.schema, key_column="day")
    daily.insert(data)
    assert daily.find([day]).tolist() == [(1, 5)]


def test_a_float_cannot_be_part_of_a_key(client):
    with pytest.raises(tt.InvalidArgumentError, match="key column 'b'"):
        client.create_table("t", key_dtype={"a": "str", "b": "float32"}, value_dtype="int8")
