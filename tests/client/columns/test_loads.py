"""Feature tables load as they are, merge into a live table, and are saved."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pytest

import tensortable as tt
from tests.client.columns.samples import COLUMNS, EVERYTHING, IDS, assert_same, rows_of

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

VALUES = EVERYTHING.drop_columns("id")
VISITS = pa.table(
    {
        "shop": ["a", "a", "b", "a"],
        "user": pa.array([1, 2, 1, 1], pa.int16()),
        "seen": pa.array([5, 5, 5, 3], pa.timestamp("s", "UTC")),
        "spend": [1.0, 2.0, 3.0, 4.0],
        "tags": [["x"], ["y"], ["z"], ["old"]],
    }
)
BY_TIME = {"key_column": ["shop", "user"], "event_time": "seen"}
PAIRS = [("a", 1), ("a", 2), ("b", 1)]


@pytest.mark.parametrize("options", [{}, {"mutable": True}, {"keep_schema": True}])
def test_any_arrow_table_loads_and_reads_back(client, options):
    assert_same(client.load_table("t", EVERYTHING, **options).find_arrow(IDS), VALUES)


def test_each_column_loads_alone_under_its_own_name(client):
    for name in VALUES.column_names:
        table = client.load_table(None, EVERYTHING.select(["id", name]))
        assert_same(table.find_arrow(IDS, [name]), VALUES.select([name]))


def test_a_parquet_file_loads_and_reads_back(client, tmp_path):
    columns = {name: column for name, column in COLUMNS.items() if name != "vector"}
    pq.write_table(pa.table({"id": IDS, **columns}), path := tmp_path / "t.parquet")
    assert_same(
        client.load_table("t", path).find_arrow(IDS), pq.read_table(path).drop_columns("id")
    )


def test_a_data_frame_loads_and_reads_back(client):
    frame = pd.DataFrame(
        {
            "age": pd.array([31, None], "Int8"),
            "spend": [np.nan, 2.5],
            "seen": pd.to_datetime(["2024-01-01 10:00", None]).tz_localize("Europe/Oslo"),
            "city": ["Oslo", None],
            "month": pd.PeriodIndex(["2024-01", None], freq="M"),
        },
        pd.MultiIndex.from_tuples([("a", 1), ("b", 1)], names=["shop", "user"]),
    )
    table = client.load_table("t", frame)
    assert table.info().key_columns == ("shop", "user")
    expected = pa.Table.from_pandas(frame, preserve_index=False)
    assert table.find_arrow(frame.index).equals(expected)


def test_only_the_columns_that_need_it_are_packed_in_a_static_table(client):
    data = EVERYTHING.select(["id", "dense", "int8", "even lists", "ragged"])
    assert client.load_table("static", data).info().value_dtype == {
        "dense": "int32",
        "int8": "int8?",
        "even lists": ("float32", (2,)),
        "ragged": "list<int16>",
    }
    plain = client.load_table("plain", data.select([0, 1, 3]), mutable=True)
    assert plain.info().value_dtype == {"dense": "int32", "even lists": ("float32", (2,))}


def test_a_mutable_feature_table_holds_what_its_schema_allows(client):
    for options in ({"mutable": True}, {"replace": True}):
        table = client.load_table("t", VISITS, **BY_TIME, **options)
        types = {"seen": "timestamp[s, UTC]", "spend": "float64?", "tags": "list<str>"}
        assert table.info().value_dtype == types


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "jsonl"])
def test_a_null_or_another_length_in_the_last_row_is_kept(client, tmp_path, suffix):
    count = 150_000
    data = pa.table({"id": range(count), "n": [*range(count - 1), None]})
    if suffix != "csv":
        data = data.append_column("v", pa.array([[1]] * (count - 1) + [[2, 3]]))
    path = tmp_path / f"t.{suffix}"
    if suffix == "parquet":
        pq.write_table(data, path, write_statistics=False)
    elif suffix == "arrow":
        with pa.ipc.new_file(path, data.schema) as writer:
            writer.write_table(data)
    elif suffix == "csv":
        path.write_text(
            "id,n\n" + "".join(f"{n},{n}\n" for n in range(count - 1)) + f"{count - 1},\n"
        )
    else:
        path.write_text("\n".join(map(json.dumps, data.to_pylist())))
    found = client.load_table("t", path).find_arrow([0, count - 1])
    assert rows_of(found) == rows_of(data.take([0, count - 1]).drop_columns("id"))


def test_fill_null_and_value_dtype_still_convert(client):
    data = EVERYTHING.select(["id", "int8", "ragged", "date32", "duration", "decimal", "seconds"])
    table = client.load_table(
        "t",
        data,
        fill_null={"int8": -1, "ragged": 0, "date32": dt.date(2000, 1, 1)},
        value_dtype={
            "ragged": "float32",
            "duration": "int64",
            "decimal": "str",
            "seconds": "timestamp[ms]",
        },
    )
    assert table.info().value_dtype == {
        "int8": "int8",
        "ragged": "list<float32>",
        "date32": "date",
        "duration": "int64?",
        "decimal": "str?",
        "seconds": "timestamp[ms]",
    }
    assert [list(row.values())[:5] for row in table.find_arrow([20, 40]).to_pylist()] == [
        [-1, [], dt.date(2000, 1, 1), None, None],
        [127, [0, 3, 4], dt.date(1970, 1, 1), 9, "99.99"],
    ]


def test_text_is_parsed_as_the_types_that_are_asked_for(client, tmp_path):
    (path := tmp_path / "t.csv").write_text('id,at,v\n1,2024-01-02,"[1, 2]"\n2,,[]\n3,NA,\n')
    table = client.load_table("t", path, value_dtype={"at": "date", "v": "list<int8>"})
    expected = {"at": [dt.date(2024, 1, 2), None, None], "v": [[1, 2], [], None]}
    assert rows_of(table.find_arrow([1, 2, 3])) == expected


@pytest.mark.parametrize("mutable", [False, True])
def test_the_newest_of_a_repeated_key_wins(client, mutable):
    table = client.load_table("t", VISITS, **BY_TIME, mutable=mutable)
    assert table.find(PAIRS, fields=["spend"])["spend"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("column", "options", "problem"),
    [
        (
            None,
            {"key_column": ["shop", "user"]},
            r"row 1 and row 4: the key \('a', 1\) is repeated",
        ),
        ("user", BY_TIME, "row 2: the key column 'user' has a null"),
        ("seen", BY_TIME, "row 2: .* needs an event time"),
        ("seen", {"key_column": ["shop", "seen"]}, "row 2: .* needs a key"),
        (None, {"key_column": ["shop", "spend"]}, "keys are integers or text"),
        (None, {**BY_TIME, "event_time": "tags"}, "event_time must name"),
        (None, {**BY_TIME, "duplicates": "first"}, "the newest row wins"),
    ],
)
def test_bad_keys_and_event_times_are_refused(client, column, options, problem):
    data = VISITS
    if column:
        with_null = data[column].take(pa.array([0, None, 2, 3]))
        data = data.set_column(data.column_names.index(column), column, with_null)
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        client.load_table("t", data, **options)


def test_a_merge_writes_the_newer_rows_and_keeps_other_fields(client, tmp_path):
    table = client.load_table("t", VISITS, **BY_TIME, mutable=True)
    (path := tmp_path / "today.csv").write_text(
        "spend,user,shop,seen\n"
        "9,1,a,1970-01-01T00:00:04Z\n"
        ",2,a,1970-01-01T00:00:06Z\n"
        "7,1,007,1970-01-01T00:00:01Z\n"
    )
    assert client.load_table("t", path, merge=True).info().uid == table.info().uid
    found = table.find_arrow([*PAIRS, ("007", 1)], ["spend", "tags"])
    assert rows_of(found) == {"spend": [1, None, 3, 7], "tags": [["x"], ["y"], ["z"], None]}


def test_whatever_loads_can_be_upserted(client):
    table = client.load_table("t", EVERYTHING, mutable=True)
    for write in (
        table.insert,
        table.update,
        lambda data: client.load_table("t", data, merge=True),
    ):
        table.remove(IDS)
        write(EVERYTHING)
        assert_same(table.find_arrow(IDS), VALUES)


def test_a_merge_converts_as_the_first_load_did(client):
    data = pa.table({"id": [1], "a": [1], "b": [2.5]})
    table = client.load_table("t", data, stack=True, value_dtype="float32", mutable=True)
    client.load_table(
        "t", pd.DataFrame({"id": [2], "a": [None], "b": [4]}), merge=True, fill_null=0
    )
    assert table.find([1, 2]).tolist() == [[1, 2.5], [0, 4]]


@pytest.mark.parametrize(
    ("columns", "options", "problem"),
    [
        ({"a": [1, 2, None]}, {}, "row 3: the column 'a' has a null, which its field of int8"),
        ({"a": [1, 2, 300]}, {}, "row 3"),
        ({"a": pa.array([1, 2, 3], pa.timestamp("s"))}, {}, "timestamp"),
        ({"other": [1, 2, 3]}, {}, "add_fields"),
        ({"a": [1, 2, 3]}, {"replace": True}, "cannot go with replace"),
        ({"a": [1, 2, 3]}, {"event_time": "a"}, "the table's event time"),
    ],
)
def test_a_merge_with_a_fault_writes_nothing(client, columns, options, problem):
    table = client.create_table("t", key_dtype="int64", value_dtype={"a": "int8", "b": "int8?"})
    chunks = pa.table({"id": [1, 2, 3], **columns}).to_batches(1)
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        client.load_table("t", pa.Table.from_batches(chunks), merge=True, **options)
    assert table.size() == 0


def test_a_merge_needs_a_mutable_table(client):
    with pytest.raises(tt.NotFoundError):
        client.load_table("t", VISITS, merge=True)
    client.load_table("t", VISITS, **BY_TIME)
    with pytest.raises(tt.FailedPreconditionError, match="static"):
        client.load_table("t", VISITS, merge=True)


def test_the_parts_of_a_parallel_load_may_have_nulls_that_its_schema_allows(client):
    with client.open_load("t", EVERYTHING.schema) as load:
        table = load.commit([load.write(EVERYTHING.slice(row, 1)) for row in range(4)])
    assert_same(table.find_arrow(IDS), VALUES)
    with client.open_load("visits", VISITS.schema, **BY_TIME) as load:
        table = load.commit(
            [load.write(VISITS.slice(0, 2)), load.write(VISITS.slice(2).drop_columns("tags"))]
        )
    assert table.find_arrow(PAIRS)["tags"].to_pylist() == [["x"], ["y"], None]


@pytest.mark.parametrize("state", [False, True])
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_save_loads_back_with_the_same_types(client, tmp_path, suffix, state):
    path = tmp_path / f"t.{suffix}"
    for source, options, keys in ((EVERYTHING, {}, IDS), (VISITS, BY_TIME, PAIRS)):
        table = client.load_table(None, source, mutable=state, **options)
        table.save(path, state=state)
        again = client.load_table(None, path, replicas=1)
        assert_same(again.find_arrow(keys), table.find_arrow(keys))
        for name in ("key_dtype", "key_columns", "value_dtype", "event_time", "mutable"):
            assert getattr(again.info(), name) == getattr(table.info(), name)


def test_a_save_keeps_the_names_of_the_key_columns(client, tmp_path):
    for keys in (["shop", "user", "seen"], ["user"]):
        table = client.load_table(None, VISITS.slice(0, 2), key_column=keys)
        table.save(tmp_path / "t.parquet")
        assert pq.read_table(tmp_path / "t.parquet").column_names[: len(keys)] == keys


def test_text_formats_write_nulls_and_times(client, tmp_path):
    data = EVERYTHING.select(["id", "int8", "date32", "decimal", "ragged", "struct"]).slice(0, 2)
    client.load_table(None, data).save(tmp_path / "t.jsonl")
    assert sorted(
        map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()), key=lambda row: row["id"]
    ) == [
        {
            "id": 10,
            "int8": -128,
            "date32": "2024-02-29",
            "decimal": "-1.25",
            "ragged": [1, 2],
            "struct": {"x": 1, "label": "a"},
        },
        dict.fromkeys(data.column_names) | {"id": 20},
    ]
    flat = client.load_table("flat", data.select(range(4)), mutable=True)
    flat.save(tmp_path / "t.csv")
    flat.remove(IDS)
    client.load_table("flat", tmp_path / "t.csv", merge=True)
    assert_same(flat.find_arrow(IDS[:2]), data.select(range(1, 4)))


@pytest.mark.parametrize(
    ("column", "suffix"),
    [
        ("int8", "npy"),
        ("int8", "safetensors"),
        ("string", "csv"),
        ("ragged", "tsv"),
        ("binary", "jsonl"),
    ],
)
def test_a_format_that_cannot_hold_a_column_refuses_it(client, tmp_path, column, suffix):
    with pytest.raises(tt.InvalidArgumentError, match="save it as Parquet"):
        client.load_table(None, EVERYTHING.select(["id", column])).save(tmp_path / f"t.{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_replacing_load_keeps_the_composite_key_and_the_event_time(client):
    table = client.load_table("t", VISITS, **BY_TIME, mutable=True)
    client.load_table("t", VISITS.select([4, 3, 2, 1, 0]), replace=True)
    assert (table.info().key_columns, table.info().event_time) == (("shop", "user"), "seen")
    table.insert(VISITS.slice(3))
    assert table.find_arrow(PAIRS)["spend"].to_pylist() == [1, 2, 3]
    client.load_table("t", VISITS.slice(1, 2).select(["shop", "spend"]), replace=True)
    assert (table.info().key_columns, table.info().event_time) == (("shop",), None)


def test_remove_takes_only_the_key_column_of_a_frame(client):
    frame = pd.DataFrame({"id": [1, 2, 3], "friend": [2, 3, 1], "age": [3, 3, 3]})
    table = client.load_table("t", frame, mutable=True)
    table.remove(frame[:1])
    assert table.contains(frame["id"]).tolist() == [False, True, True]
    assert table.contains(frame[["id", "friend"]][:1]).tolist() == [[False, True]]
    with pytest.raises(tt.InvalidArgumentError, match="give its column 'id'"):
        table.contains(frame.assign(city="Oslo"))


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5)],
        [[pd.Timestamp(1_001)], []],
        [dt.time(1, tzinfo=dt.UTC), None],
    ],
)
def test_a_load_refuses_objects_that_arrow_would_change(client, values):
    with pytest.raises(tt.InvalidArgumentError, match=r"'x'.*cannot be read exactly"):
        client.load_table("t", pd.DataFrame({"id": [1, 2], "x": values}))


def test_a_merge_matches_key_columns_by_name(client, tmp_path):
    data = pa.table({"user": [1], "item": [2], "score": [0.5]})
    table = client.load_table("t", data, key_column=["user", "item"], mutable=True)
    client.load_table(None, data, key_column=["item", "user"]).save(tmp_path / "t.parquet")
    for source, options in (
        (tmp_path / "t.parquet", {}),
        (data, {"key_column": ["item", "user"]}),
        (data.to_pandas().set_index(["item", "user"]), {}),
    ):
        table.remove(data)
        client.load_table("t", source, merge=True, **options)
        assert table.export_arrow() == data


def test_a_frame_with_an_index_and_one_column_keeps_their_names(client):
    frame = pd.DataFrame({"score": [0.5]}, pd.Index([7], name="user"))
    assert client.load_table("t", frame).export_arrow().to_pylist() == [{"user": 7, "score": 0.5}]


def test_times_merge_back_from_a_save_as_text(client, tmp_path):
    data = EVERYTHING.select(["id", "timestamp", "date64", "time32", "time64", "duration"])
    table = client.load_table("t", data, mutable=True)
    for suffix in ("csv", "jsonl"):
        table.save(path := tmp_path / f"t.{suffix}")
        table.remove(IDS)
        client.load_table("t", path, merge=True)
        assert_same(table.find_arrow(IDS), data.drop_columns("id"))


@pytest.mark.parametrize("row", [{"n": None, "v": [1, 2]}, {"n": 1, "v": [1, 2, 3]}])
def test_a_merge_into_narrow_fields_advises_keep_schema(client, row):
    first = pa.table({"id": [1], "n": [1], "v": [[1, 2]]})
    later = pa.Table.from_pylist([{"id": 2, **row}], first.schema)
    client.load_table("t", first, mutable=True)
    with pytest.raises(tt.InvalidArgumentError, match=r"its field of .* keep_schema=True"):
        client.load_table("t", later, merge=True)
    client.load_table("t", first, keep_schema=True, replace=True)
    assert client.load_table("t", later, merge=True).find_arrow([2]).to_pylist() == [row]


def test_a_merge_does_not_write_another_column_over_plain_values(client):
    table = client.load_table("t", pa.table({"id": [1], "spend": [5]}), mutable=True)
    ages = pa.table({"id": [1], "age": [31]})
    with pytest.raises(tt.InvalidArgumentError, match="'spend', and not the column 'age'"):
        client.load_table("t", ages, merge=True)
    assert table.find(1) == 5
    assert client.load_table("t", ages, merge=True, value_columns="age").find(1) == 31


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_save_of_plain_values_merges_back(client, tmp_path, suffix):
    data = pa.table({"id": [1], "taste": [[0.5, 1.0]]})
    table = client.load_table("t", data, mutable=True)
    table.save(path := tmp_path / f"t.{suffix}")
    table.remove([1])
    assert client.load_table("t", path, merge=True).find(1).tolist() == [0.5, 1]


def test_a_key_that_is_also_a_field_is_exported_and_merged_back(client, tmp_path):
    data = pa.table({"id": [1], "n": [5]})
    table = client.load_table("t", data, value_columns=["id", "n"], mutable=True)
    table.save(path := tmp_path / "t.parquet")
    table.remove([1])
    client.load_table("t", path, merge=True)
    assert table.export_arrow().to_pydict() == {"_id": [1], "id": [1], "n": [5]}


@pytest.mark.parametrize("key_column", ["id", ["id", "shop"]])
@pytest.mark.parametrize("key", [Decimal(2**62 + 1), uuid.UUID(int=7)])
def test_a_frame_with_keys_of_decimals_or_uuids_is_found_and_upserted(client, key, key_column):
    frame = pd.DataFrame({"id": [key], "shop": ["a"], "n": [1]})
    table = client.load_table("t", frame, key_column=key_column, mutable=True)
    table.insert(frame.assign(n=2))
    assert (table.size(), table.find_arrow(frame)["n"].to_pylist()) == (1, [2])


@pytest.mark.parametrize(
    "column", [pa.array([{}], pa.struct([])), pa.array([Decimal(100)], pa.decimal128(5, -2))]
)
def test_a_type_that_parquet_lacks_is_saved_only_as_arrow(client, tmp_path, column):
    table = client.load_table("t", pa.table({"id": [1], "x": column}))
    with pytest.raises(tt.InvalidArgumentError, match="save it as Arrow"):
        table.save(tmp_path / "t.parquet")
    table.save(tmp_path / "t.arrow")
    assert client.load_table(None, tmp_path / "t.arrow").find_arrow([1]) == table.find_arrow([1])


def test_an_arrow_table_of_a_filtered_frame_is_upserted(client):
    data = pa.Table.from_pandas(pd.DataFrame({"id": [1, 2, 3], "a": 4, "b": 5}, [0, 7, 9]))
    table = client.load_table("t", data[:1], mutable=True)
    table.insert(data)
    assert table.find_arrow([3]).to_pylist() == [{"a": 4, "b": 5}]
