"""`tensortable watch`, and the increments of `export` and `load`."""

import json

import pytest

from tests.support.followers import rows_of


@pytest.fixture
def table(client):
    made = client.create_table("t", key_dtype="str", value_dtype="int64")
    made.insert(["a\x1b"], [1])
    return made


def test_watch_prints_the_contents_and_goes_on_from_its_cursor(cli, table):
    first = cli("watch", "t", "--no-follow")
    assert first.rows == [["reset"], ["+", r"'a\x1b'", "1"]]
    table.insert(["b"], [2])
    table.remove(["b"])
    later = cli("watch", "t", "--no-follow", "--json", "--cursor", first.err.split()[-1])
    changes = list(map(json.loads, later.out.splitlines()))
    assert [(it["keys"], it["values"], it["removed"]) for it in changes] == [
        (["b"], [2], []),
        ([], [], ["b"]),
    ]
    assert cli("watch", "t", "--cursor", "nonsense").code == 2


def test_watch_does_not_advise_a_damaged_cursor(cli, table):
    refused = cli("watch", "t", "--cursor", "abcd").err
    assert "damaged" in refused
    assert "abcd" not in refused


def test_watch_prints_nulls(cli, client):
    pytest.importorskip("pyarrow")
    table = client.create_table("t", key_dtype="int64", value_dtype={"a": "int64?", "b": "str"})
    table.insert([1], {"b": ["x"]})
    assert cli("watch", "t", "--no-follow", "--json").json["values"] == [{"a": None, "b": "x"}]


def test_export_writes_an_increment_that_load_takes_after_its_base(cli, client, table, tmp_path):
    base, later = str(tmp_path / "0.safetensors"), str(tmp_path / "1.safetensors")
    cursor = cli("export", "t", base, "--state", "--json").json["cursor"]
    table.insert(["b"], [2])
    assert "1 changed row" in cli("export", "t", later, "--since", cursor).out
    assert cli("load", "copy", base, "--increment", later).code == 0
    assert rows_of(client.open_table("copy")) == rows_of(table)
