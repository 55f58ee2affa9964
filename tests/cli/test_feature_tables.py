"""Tables with nulls, times, lists and composite keys, from the command line."""

import pytest

from tests.client.columns.samples import EVERYTHING, IDS, assert_same

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

VISITS = pa.table(
    {
        "spend": pa.array([0.1, None], pa.float32()),
        "shop": ["a", "b,c"],
        "user": [1, 2],
        "seen": pa.array([5, 6], pa.timestamp("s", "UTC")),
        "tags": [["x"], []],
    }
)


@pytest.fixture
def visits(cli, tmp_path):
    pq.write_table(VISITS, path := tmp_path / "visits.parquet")
    options = ("--key-column", "shop,user", "--event-time", "seen", "--mutable", "--json")
    return cli("load", "t", str(path), *options).json


def test_find_takes_composite_keys_and_shows_nulls(cli, visits):
    assert (visits["key_columns"], visits["event_time"]) == (["shop", "user"], "seen")
    found = cli("find", "t", "a,1", '"b,c",2', "z,9", "--default", '{"spend": 7}', "--json").json
    assert [(each["key"], each["found"], *each["value"].values()) for each in found] == [
        (["a", 1], True, 0.1, "1970-01-01 00:00:05.000Z", ["x"]),
        (["b,c", 2], True, None, "1970-01-01 00:00:06.000Z", []),
        (["z", 9], False, 7, None, None),
    ]
    assert cli("find", "t", '"b,c",2', "--fields", "tags,spend").rows == [
        ["KEY", "tags", "spend"],
        ["('b,c',", "2)", "[]", "null"],
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["a"], 2, "separated by commas"),
        (["a,x"], 2, "expected int64"),
        (['"b,c",2', "z,9"], 1, "('z', 9) at position 1 is missing"),
        (["z,9", "--default", '{"spend": "x"}'], 1, "'spend'"),
        (["a,1", "--fields", "other"], 1, "no field 'other'"),
    ],
)
def test_find_names_what_is_wrong(cli, visits, arguments, code, words):
    result = cli("find", "t", *arguments)
    assert (result.code, result.out) == (code, "")
    assert words in result.err


def test_a_merge_writes_only_the_newer_rows(cli, visits, client, tmp_path):
    (path := tmp_path / "today.csv").write_text(
        'user,shop,seen,spend\n1,a,1970-01-01T00:00:04Z,8\n2,"b,c",1970-01-01T00:00:07Z,9\n'
    )
    assert cli("load", "t", str(path), "--merge").out.startswith("Merged into t from csv")
    found = client.open_table("t").find_arrow(VISITS, ["spend", "tags"]).to_pydict()
    assert found == {"spend": [pytest.approx(0.1), 9], "tags": [["x"], []]}
    assert cli("load", "t", str(path), "--merge", "--replace").code == 2
    assert "only a table" in cli("load", "t", str(path), "--merge", "--kind", "embedding").err


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_an_export_merges_back(cli, visits, client, tmp_path, suffix):
    table, path = client.open_table("t"), str(tmp_path / f"saved.{suffix}")
    before = table.find_arrow(VISITS)
    assert cli("export", "t", path).code == 0
    table.remove(VISITS)
    assert cli("load", "t", path, "--merge", "--json").json["size"] == 2
    assert table.find_arrow(VISITS) == before


def test_find_prints_every_type(cli, client):
    client.load_table("t", EVERYTHING)
    first, second = (each["value"] for each in cli("find", "t", "10", "20", "--json").json)
    expected = {
        "timestamp": "1970-01-01 01:00:00.000000001+0100",
        "duration": "-1 ms",
        "decimal": "-1.25",
        "map": [["a", 1], ["b", None]],
        "structs": [{"x": 1, "label": None}, None],
        "tensor": [[1, 2], [3, 4]],
        "list_view": [1],
    }
    assert {name: (first[name], second[name]) for name in expected} == {
        name: (value, None) for name, value in expected.items()
    }
    assert len(cli("find", "t", *map(str, IDS)).rows) == 5


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_backup_restores_types_keys_and_added_fields(cli, start, tmp_path, is_stored):
    (old, source), (new, copy) = start(data_dir=tmp_path / "data" if is_stored else None), start()
    source.load_table("static", EVERYTHING)
    table = source.load_table(
        "t", VISITS, key_column=["shop", "user"], event_time="seen", mutable=True
    )
    table.add_fields({"note": "str"})
    table.update([("a", 1)], {"note": ["new"]})
    folder = str(tmp_path / "backup")
    assert cli("backup", folder, "--address", old.address).code == 0
    assert cli("check", folder).code == 0
    assert cli("restore", folder, "--address", new.address).code == 0
    assert_same(copy.open_table("static").find_arrow(IDS), EVERYTHING.drop_columns("id"))
    assert copy.open_table("t").find_arrow(VISITS) == table.find_arrow(VISITS)
    assert copy.open_table("t").info().event_time == "seen"
