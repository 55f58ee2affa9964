"""Event times, updates of some fields, and added fields."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

TYPES = {"seen": "int64", "a": "int32?", "b": "str?"}


def create(client, **options):
    return client.create_table(
        "t", key_column="id", key_dtype="int64", value_dtype=TYPES, **options
    )


def rows(table, keys=(1, 2, 3)):
    return [tuple(row.values()) for row in table.find_arrow(list(keys)).to_pylist()]


def test_a_field_that_an_insert_leaves_out_is_null(client):
    table = create(client)
    table.insert([1], {"seen": [1], "a": [5], "b": ["x"]})
    table.insert(pd.DataFrame({"id": [1, 2], "seen": 2, "a": [None, 7]}).set_index("id"))
    assert rows(table, [1, 2]) == [(2, None, None), (2, 7, None)]
    with pytest.raises(tt.InvalidArgumentError, match="'seen' is missing"):
        table.insert([1], {"a": [1]})


@pytest.mark.parametrize("unit", ["s", "us"])
def test_a_time_of_day_is_taken_as_find_gives_it(client, unit):
    fields = {"at": f"time[{unit}]?"}
    table = client.create_table(key_dtype="int64", value_dtype=fields)
    table.insert([1], {"at": np.array([3_600_000], "m8[ms]")})
    table.insert([2], table.find([1]))
    assert [str(at) for at in table.find_arrow([1, 2])["at"].to_pylist()] == ["01:00:00"] * 2
    for wrong in (-(10**9), 86_400 * 10**9, 1):
        with pytest.raises(tt.InvalidArgumentError, match="'at'"):
            table.insert([3], {"at": np.array([wrong], "m8[ns]")})


def test_update_keeps_the_other_fields(client):
    table = create(client)
    table.insert([1, 2], {"seen": [1, 1], "a": [5, 6], "b": ["x", "y"]})
    table.update([1, 1], {"a": [0, None]})
    table.update(pa.table({"id": [2, 3], "seen": [4, 4]}))
    assert rows(table) == [(1, None, "x"), (4, 6, "y"), (4, None, None)]


def test_update_cannot_make_a_row_that_lacks_a_needed_field(client):
    table = create(client)
    with pytest.raises(tt.NotFoundError, match=r"key 9 .* 'seen'"):
        table.update([9], {"a": [1]})
    with pytest.raises(tt.InvalidArgumentError, match="one or more fields"):
        table.update([9], {})
    assert table.size() == 0


def test_the_newest_row_wins(client):
    table = create(client, event_time="seen")
    table.insert([1, 1, 1, 2, 2], {"seen": [5, 9, 7, 3, 3], "a": [1, 2, 3, 4, 5]})
    assert rows(table, [1, 2]) == [(9, 2, None), (3, 5, None)]
    table.insert([1, 2, 3], {"seen": [8, 3, -1], "b": ["old", "same", "new"]})
    table.update([1, 3], {"seen": [0, 0], "a": [6, 7]})
    table.update([2], {"a": [8]})
    assert rows(table) == [(9, 2, None), (3, 8, "same"), (0, 7, "new")]
    assert table.info().event_time == "seen"


def test_the_newest_row_wins_when_a_static_table_is_filled(client):
    table = create(client, event_time="seen", mutable=False)
    table.initialize([1, 2, 1, 1], {"seen": [5, 1, 5, 4], "a": [1, 2, 3, 4]})
    assert rows(table, [1, 2]) == [(5, 3, None), (1, 2, None)]


@pytest.mark.parametrize(("kind", "time"), [("timestamp[us]", None), ("float64", float("nan"))])
def test_every_row_needs_an_event_time(client, kind, time):
    types = {"seen": kind, "a": "int8?"}
    table = client.create_table("t", key_dtype="int64", value_dtype=types, event_time="seen")
    with pytest.raises(tt.InvalidArgumentError, match="event time 'seen'"):
        table.insert([1], {"seen": [time]})
    with pytest.raises(tt.InvalidArgumentError, match="'seen' is missing"):
        table.insert([1], {"a": [1]})


@pytest.mark.parametrize("name", ["b", "other"])
def test_an_event_time_must_be_a_field_of_times_or_numbers(client, name):
    with pytest.raises(tt.InvalidArgumentError, match="event_time must name"):
        create(client, event_time=name)


def test_writes_in_any_order_leave_the_newest_rows(client):
    table, times = create(client, event_time="seen"), random.Random(1).sample(range(60), 60)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda t: table.insert([t % 3, 3], {"seen": [t, t], "a": [t, t]}), times))
    assert rows(table, range(4)) == [(t, t, None) for t in (57, 58, 59, 59)]


def test_added_fields_are_null_until_they_are_written(client):
    table = create(client)
    table.insert([1, 2], {"seen": [1, 2]})
    for _ in range(2):
        table.add_fields({"score": "float32", "tags": pa.list_(pa.string())})
    table.update([2, 3], {"seen": [2, 3], "score": [0.5, None], "tags": [["x"], []]})
    assert [row[3:] for row in rows(table)] == [(None, None), (0.5, ["x"]), (None, [])]
    assert rows(table.copy()) == rows(table)
    assert create(client).info().value_dtype == {**TYPES, "score": "float32?", "tags": "list<str>"}


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda table: table.find_arrow([1])["c"].to_pylist() == [4],
        lambda table: table.find([1], fields=["c"]).tolist() == [(4,)],
        lambda table: table.export_arrow()["c"].to_pylist() == [4],
        lambda table: table.copy().find([1], fields=["c"]).tolist() == [(4,)],
        lambda table: table.update([1], {"c": [5]}) or rows(table, [1]) == [(1, None, None, 5)],
        lambda table: table.insert([1], {"seen": [2]}) or rows(table, [1]) == [(2, *[None] * 3)],
    ],
)
def test_a_handle_from_before_sees_added_fields(client, server, container, is_pinned, use):
    table = create(client)
    table.insert([1], {"seen": [1]})
    with tt.connect(server.address, container=container) as other:
        earlier = other.open_table("t").pin() if is_pinned else other.open_table("t")
        assert rows(earlier, [1]) == [(1, None, None)]
        table.add_fields({"c": "int8"})
        table.update([1], {"c": [4]})
        assert use(earlier)
        assert "c" in pickle.loads(pickle.dumps(earlier)).find_arrow([]).column_names


def test_reads_and_writes_go_on_while_fields_are_added(client):
    table = create(client)
    table.insert([1], {"seen": [0]})

    def work(number):
        own = client.open_table("t")
        for step in range(8):
            own.add_fields({f"f{number}.{step}": "int16"})
            own.update([1], {f"f{number}.{step}": [step]})
            own.insert([2], {"seen": [step]})
            assert own.find_arrow([1, 2])[f"f{number}.{step}"].to_pylist() == [step, None]

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert sorted(rows(table, [1])[0][3:]) == sorted([*range(8)] * 3)


def test_fields_that_cannot_be_added_are_refused(client):
    table = create(client)
    with pytest.raises(tt.InvalidArgumentError, match="has the field 'a'"):
        table.add_fields({"new": "int8", "a": "float32"})
    with pytest.raises(tt.InvalidArgumentError, match="both a key column and a field"):
        table.add_fields({"id": "int64"})
    with pytest.raises(tt.InvalidArgumentError, match="only a record"):
        client.create_table(key_dtype="int64", value_dtype="int8").add_fields({"a": "int8"})
    table.insert([1], {"seen": [1]})
    with pytest.raises(tt.FailedPreconditionError, match="static"):
        table.copy().add_fields({"new": "int8"})
    assert table.info().value_dtype == TYPES


@pytest.mark.parametrize("value", ["007", True])
def test_a_merge_does_not_guess_the_type_of_a_column_that_had_none(client, value):
    blank = pa.table({"id": [1], "a": pa.nulls(1), "n": [1]})
    table = client.load_table("t", blank, mutable=True)
    with pytest.raises(tt.InvalidArgumentError, match="'a' has values, but had no type"):
        client.load_table("t", pa.table({"id": [1], "a": [value], "n": [2]}), merge=True)
    client.load_table("t", blank.set_column(2, "n", [[3]]), merge=True)
    assert rows(table, [1]) == [(None, 3)]
