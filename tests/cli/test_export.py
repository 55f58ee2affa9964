"""Exports, and loads of feature tables. The formats themselves are tested with the client."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import as_dict, assert_identical

pytest.importorskip("pyarrow")

ENDINGS = ["parquet", "arrow", "csv", "tsv.gz", "jsonl", "npy", "safetensors"]


@pytest.fixture(autouse=True)
def table(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert([2**53 + 1], [7])
    return table


@pytest.mark.parametrize("ending", ENDINGS)
def test_load_makes_the_same_kind_and_rows_again(cli, client, table, ending):
    matrix = np.arange(6, dtype="f4").reshape(3, 2) / 4
    client.create_embedding("e", matrix)
    for name in "te":
        assert cli("export", name, f"{name}.{ending}").out.startswith(f"Exported {name} to ")
        assert cli("load", f"{name}2", f"{name}.{ending}").code == 0
    assert as_dict(client.open_table("t2")) == as_dict(table)
    assert client.open_embedding("e2").export().tolist() == matrix.tolist()


def test_a_checkpoint_resumes_training(cli, client):
    first = client.create_embedding(
        "e", np.ones((2, 2), "f4"), mutable=True, optimizer=tt.Adam(0.1)
    )
    first.apply_gradients([0], [[1, -2]])
    assert (
        cli("export", "e", "e.parquet", "--state").code == cli("load", "f", "e.parquet").code == 0
    )
    second = client.open_embedding("f")
    for embedding in (first, second):
        embedding.apply_gradients([0, 1], [[-3, 1], [1, 1]])
    assert_identical(second.export(), first.export())
    with pytest.raises(tt.InvalidArgumentError, match="its own optimizer"):
        client.load_embedding(None, "e.parquet", mutable=True, optimizer=tt.Sgd(1))


def test_json_describes_the_file(cli, tmp_path):
    result = cli("export", "t", "out", "--format", "npy", "--json").json
    nbytes = (tmp_path / "out").stat().st_size
    assert result == {"exported": "t", "file": "out", "format": "npy", "rows": 1, "nbytes": nbytes}


def test_standard_output_gets_the_file_alone(cli, tmp_path):
    assert cli("export", "t", "t.jsonl").code == 0
    result = cli("export", "t", "-", "--format", "jsonl")
    assert result.out == (tmp_path / "t.jsonl").read_text()
    assert "1 row of jsonl" in result.err


@pytest.mark.parametrize(
    ("line", "code"),
    [("t t.xlsx", 1), ("t no/t.csv", 1), ("absent t.csv", 1), ("m m.csv", 1), ("t -", 2)],
)
def test_a_mistake_leaves_no_file(cli, client, tmp_path, line, code):
    client.create_map("m")
    result = cli("export", *line.split())
    assert (result.code, result.out, list(tmp_path.iterdir())) == (code, "", [])


def test_a_map_is_exported_and_loaded_back(cli, client):
    client.create_map("m").insert_many([1, "b"], [[0.5], 2])
    assert "2 rows of ttmap" in cli("export", "m", "m.ttmap").out
    assert cli("load", "n", "m.ttmap", "--json").json["kind"] == "map"
    assert client.open_map("n").encode() == client.open_map("m").encode()
    assert "--replace" in cli("load", "n", "m.ttmap").err
    for flags in ("--static", "--key-column id", "--kind table", "--shards 2"):
        assert cli("load", "n", "m.ttmap", "--replace", *flags.split()).code == 1
    assert cli("export", "m", "m.ttmap", "--state").code == 1


def test_each_column_flag_reaches_the_reader(cli, client, tmp_path):
    (tmp_path / "u.csv").write_text("age,id,city,2024\n,7,Rome,1\n40,8,Oslo,2\n")
    line = "load u u.csv --key-column 1 --key-dtype str --value-columns age,city --fill-null age=-1"
    out = cli(*line.split(), "--value-dtype", "age=int8").out
    assert "2 rows of str to {age: int8, city: str}" in out
    assert as_dict(client.open_table("u")) == {"7": (-1, "Rome"), "8": (40, "Oslo")}
    line = 'load s u.csv --header --key-column city --value-columns id,"2024" --stack'
    assert cli(*line.split()).code == 0
    assert as_dict(client.open_table("s")) == {"Rome": [7, 1], "Oslo": [8, 2]}
