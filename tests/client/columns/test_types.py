"""Every Arrow type is stored, and reads back as Arrow or as numpy."""

import asyncio
import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pytest

import tensortable as tt
from tests.client.columns.samples import EVERYTHING, IDS, assert_same, rows_of

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

VALUES = EVERYTHING.drop_columns("id")


@pytest.fixture
def everything(client):
    table = client.create_table("everything", schema=EVERYTHING.schema)
    table.insert(EVERYTHING)
    return table


def test_every_type_reads_back_with_its_values(everything):
    assert_same(everything.find_arrow(IDS), VALUES)
    assert_same(everything.find_arrow([]), VALUES.slice(0, 0))


def test_a_missing_key_is_a_row_of_nulls_in_the_order_asked(everything):
    found = everything.find_arrow([40, 5, 10, 40])
    found.validate(full=True)
    assert rows_of(found) == {name: [v[3], None, v[0], v[3]] for name, v in rows_of(VALUES).items()}


def test_slices_and_chunks_are_read_at_their_offsets(client):
    table = client.create_table("t", schema=EVERYTHING.schema)
    table.insert(EVERYTHING.slice(1, 2))
    table.insert(pa.concat_tables([EVERYTHING.slice(3), EVERYTHING.slice(0, 1)]))
    assert_same(table.find_arrow(IDS), VALUES)


def test_a_copy_a_mirror_and_an_export_have_the_same_rows(everything, tmp_path):
    static = everything.copy("static")
    assert_same(static.find_arrow(IDS), VALUES)
    with static.mirror(tmp_path) as mirror:
        assert_same(mirror.find_arrow(IDS, ["map", "dense"]), VALUES.select(["map", "dense"]))
        assert mirror.find([20, 5], {"int8": 7}, fields=["int8"]).tolist() == [(7,), (7,)]
        for exported in (rows_of(mirror.export_arrow()), rows_of(everything.export_arrow())):
            order = np.argsort(exported["id"])
            assert {n: [v[i] for i in order] for n, v in exported.items()} == rows_of(EVERYTHING)


def test_fields_work_in_batches_and_with_asyncio(everything, server, container):
    async def read():
        async with tt.aio.connect(server.address, container=container) as client:
            table = await client.open_table("everything")
            batch = client.batch().find_arrow(table, IDS, ["texts", "bool"])
            batch.find(table, [30], fields=["dense"]).find_with_mask(
                table, [5], {}, fields=["int8"]
            )
            return await table.find_arrow(IDS), *await batch.run()

    whole, some, dense, (values, found) = asyncio.run(read())
    assert_same(whole, VALUES)
    assert_same(some, VALUES.select(["texts", "bool"]))
    assert (dense.tolist(), values.tolist(), found.tolist()) == ([(3,)], [(0,)], [False])


def test_a_table_of_dtypes_has_find_arrow_and_fields_too(client):
    dtypes = {"a": "float32", "b": "str", "c": ("int8", 2)}
    table = client.create_table("t", key_dtype="str", value_dtype=dtypes)
    table.insert(["k"], {"a": [0.5], "b": ["x"], "c": [[1, 2]]})
    assert rows_of(table.find_arrow(["no", "k"])) == {
        "a": [None, 0.5],
        "b": [None, "x"],
        "c": [None, [1, 2]],
    }
    assert table.find(["k", "no"], {"a": 9}, fields=["b", "a"]).tolist() == [("x", 0.5), ("", 9)]
    plain = client.create_table("plain", key_dtype="int64", value_dtype="bfloat16")
    plain.insert([1], [0.5])
    assert rows_of(plain.find_arrow([1, 2])) == {"value": [0.5, None]}


@pytest.mark.parametrize("fields", [[], "dense", ["dense", "dense"], ["other"], [0]])
def test_bad_fields_are_refused(everything, fields):
    with pytest.raises(tt.InvalidArgumentError, match="fields"):
        everything.find_arrow(IDS, fields)


def test_find_gives_numpy_for_each_type(everything):
    names = ["timestamp", "date32", "duration", "decimal", "ragged", "struct", "texts", "vector"]
    row = everything.find(10, fields=names)
    assert row["timestamp"] == np.datetime64(1, "ns")
    assert row["date32"] == np.datetime64("2024-02-29")
    assert row["duration"] == np.timedelta64(-1, "ms")
    assert row["decimal"] == Decimal("-1.25")
    assert (row["ragged"].item().tolist(), row["ragged"].item().dtype) == ([1, 2], np.int16)
    assert row["struct"].tolist() == (1, "a")
    assert row["texts"].item().tolist() == ["a", ""]
    assert row["vector"].tolist() == [1, 2]
    assert everything.find([40, 30], fields=["map"])["map"].tolist() == [{"": 2}, {}]


@pytest.mark.parametrize(
    ("name", "key"),
    [("int8", 20), ("string", 20), ("ragged", 20), ("ragged", 40), ("vector", 30), ("struct", 30)],
)
def test_a_null_without_a_default_is_refused(everything, name, key):
    for default in (None, {"dense": 0}):
        with pytest.raises(tt.FailedPreconditionError, match=f"'{name}'.*find_arrow") as raised:
            everything.find([key], default, fields=["dense", name])
        assert raised.value.reason == "NULL_VALUE"


def test_export_refuses_a_null(everything):
    with pytest.raises(tt.FailedPreconditionError, match="values; use export_arrow"):
        everything.export()


def test_a_null_and_a_missing_key_take_the_default(everything):
    def find(name, default):
        return everything.find([20, 5, 40], {name: default}, fields=[name])[name]

    assert find("int8", -1).tolist() == [-1, -1, 127]
    assert find("int8", [7, 8, 9]).tolist() == [7, 8, 127]
    assert find("string", None).tolist() == [None, None, "x" * 100]
    assert np.isnat(find("timestamp", "NaT")).tolist() == [True, True, False]
    assert find("vector", [8, 9]).tolist() == [[8, 9], [8, 9], [5, 6]]
    assert [each.tolist() for each in find("ragged", -1)] == [[], [], [-1, 3, 4]]
    assert find("struct", {"x": -1, "label": "?"}).tolist() == [(-1, "?"), (-1, "?"), (-1, "")]
    found = everything.find([10, 20], {"ragged": [0]}, fields=["ragged"])["ragged"]
    assert [each.tolist() for each in found] == [[1, 2], [0]]
    with pytest.raises(tt.InvalidArgumentError, match="int8"):
        find("int8", 300)


def test_python_and_pandas_values_convert_exactly(client):
    types = {
        "n": "int32?",
        "at": "timestamp[ns, UTC]",
        "day": np.dtype("M8[D]"),
        "tags": "list<str>",
        "m": pa.map_(pa.string(), pa.int64()),
        "price": "decimal(6, 2)",
    }
    table = client.create_table("t", key_dtype="int64", value_dtype=types)
    at = pd.Timestamp(1_700_000_000_123_456_789, tz="Asia/Tokyo")
    rows = {
        "n": [1, None],
        "at": [at, None],
        "day": [dt.date(2020, 1, 2), None],
        "tags": [["a"], None],
        "m": [{"a": 1}, None],
        "price": [Decimal("1.5"), None],
    }
    table.insert([1, 2], rows)
    table.insert([3, 4], pd.DataFrame(rows))
    table.insert(5, {name: column[0] for name, column in rows.items()})
    table.insert([[6, 7]], {name: [column] for name, column in rows.items()})
    expected = {**rows, "m": [[("a", 1)], None]}
    for keys in ([1, 2], [3, 4], [5, 99], [6, 7]):
        assert table.find_arrow(keys).to_pydict() == expected
    again = client.create_table("t", key_dtype="int64", value_dtype=table.info().value_dtype)
    assert again.size() == 7


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int32?", 1.5),
        ("int8?", 300),
        ("int32?", "7"),
        ("str?", 7),
        ("timestamp[s]", dt.datetime(2020, 1, 1, 0, 0, 0, 5)),
        ("timestamp[s]", 5),
        ("date", dt.datetime(2020, 1, 1, 5)),
        ("decimal(4, 1)", Decimal("0.25")),
        ("list<int8>", [1.5]),
        ("list<int8>", 1),
        ("float32[2]?", [1]),
        ("struct<a: int8>", {"b": 1}),
        ("map<str, int8>", {"a": 1.5}),
        ("struct<at: timestamp[ns], n: int8>", {"n": 1.5}),
        ("struct<at: timestamp[ns]>", {"other": 1}),
        ("struct<m: map<str, int8>>", {"other": 1}),
        ("timestamp[ns]", 5),
        ("timestamp[us]", pd.Timestamp(1_001)),
        ("duration[us]", pd.Timedelta(1_001)),
        ("list<timestamp[us]>", [pd.Timestamp(1_001)]),
        ("time[us]", dt.time(1, tzinfo=dt.UTC)),
        ("map<str, date>", {"a": dt.datetime(2020, 1, 1, 5)}),
        ("map<str, list<str>>", {"a": "text"}),
        ("list<list<timestamp[s]>>", [np.array([1], "M8[s]"), np.array([1500], "M8[ms]")]),
        ("list<list<str>>", [["a"], "text"]),
        ("list<date>", [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5)]),
    ],
)
def test_a_value_that_would_change_is_refused(client, kind, value):
    table = client.create_table("t", key_dtype="int64", value_dtype={"x": kind})
    with pytest.raises(tt.InvalidArgumentError, match="field 'x'"):
        table.insert([1, 2], {"x": [None, value]})
    assert table.size() == 0


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("map<str, int64>", {"a": 2**62 + 1}, [("a", 2**62 + 1)]),
        ("list<uint64>", [2**64 - 1], [2**64 - 1]),
        ("timestamp[ns]", pd.Timestamp(1_001), pd.Timestamp(1_001)),
        ("timestamp[ns]", "2020-01-02 03:04:05", pd.Timestamp("2020-01-02 03:04:05")),
        ("list<duration[ns]>", [pd.Timedelta(1_001)], [pd.Timedelta(1_001)]),
        ("list<timestamp[ms]>", np.array([1], "M8[s]"), [dt.datetime(1970, 1, 1, 0, 0, 1)]),
        ("timestamp[us]", pd.NaT, None),
        ("duration[s]", pd.NaT, None),
        ("list<date>", [pd.NaT, dt.date(2020, 1, 2)], [None, dt.date(2020, 1, 2)]),
        ("int8?", pd.NA, None),
        ("str?", np.nan, None),
    ],
)
def test_python_objects_keep_their_values(client, kind, given, expected):
    table = client.create_table("t", key_dtype="int64", value_dtype={"x": kind})
    table.insert([1, 2], {"x": [None, given]})
    table.insert([3, 4], pd.DataFrame({"x": pd.Series([None, given], dtype=object)}))
    assert table.find_arrow([1, 2, 3, 4])["x"].to_pylist() == [None, expected] * 2


@pytest.mark.parametrize(
    "kind", ["list<", "list<void>", "decimal(0, 1)", "time[h]", "int8" + "[1]" * 2]
)
def test_a_bad_type_is_refused(client, kind):
    with pytest.raises(tt.InvalidArgumentError, match="field 'x'"):
        client.create_table("t", key_dtype="int64", value_dtype={"x": kind})


def random_type(rng, depth):
    """An Arrow type, and a function that makes one of its values."""
    choice = rng.randrange(8 if depth else 4)
    if choice < 4:
        kind, make = [
            (pa.int16(), lambda: rng.randrange(-9, 9)),
            (pa.bool_(), lambda: rng.random() < 0.5),
            (pa.string(), lambda: "é" * rng.randrange(6)),
            (pa.decimal128(9, 1), lambda: Decimal(rng.randrange(-99, 99)) / 10),
        ][choice]
    else:
        (inner, one), (other, two) = random_type(rng, depth - 1), random_type(rng, depth - 1)
        kind, make = [
            (pa.list_(inner), lambda: [one() for _ in range(rng.randrange(4))]),
            (pa.list_(inner, 2), lambda: [one(), one()]),
            (pa.struct([("a", inner), ("b", other)]), lambda: {"a": one(), "b": two()}),
            (pa.map_(pa.int8(), inner), lambda: [(n, one()) for n in range(rng.randrange(3))]),
        ][choice - 4]
    nulls = rng.choice([0, 0.3])
    return kind, lambda: None if rng.random() < nulls else make()


def test_random_nested_types_read_back(client):
    rng = random.Random(7)
    types = [random_type(rng, 3) for _ in range(150)]
    columns = {
        f"c{n}": pa.array([make() for _ in range(30)], kind) for n, (kind, make) in enumerate(types)
    }
    data = pa.table({"id": range(30), **columns})
    table = client.create_table("t", schema=data.schema)
    table.insert(data.slice(0, 11))
    table.insert(data.slice(11))
    assert_same(table.find_arrow(range(30)), data.drop_columns("id"))


def test_a_large_answer_comes_in_parts(client):
    count = 60_000
    data = pa.table(
        {"id": range(count), "text": [None if n % 7 else "x" * 500 for n in range(count)]}
    )
    table = client.create_table("t", schema=data.schema)
    table.insert(data)
    assert table.find_arrow(data).equals(data.select(["text"]))
