import csv
import gzip
import json
import os
import re
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import files
from tests.client.samples import KEY_DTYPES, VALUE_DTYPES, as_dict, assert_identical, awkward

pq = pytest.importorskip("pyarrow.parquet")
safetensors = pytest.importorskip("safetensors.numpy")
fsspec = pytest.importorskip("fsspec")

FORMATS = ["parquet", "arrow", "csv", "tsv", "jsonl", "npy", "safetensors"]
CANNOT_HOLD = {
    "csv": {"bytes"},
    "tsv": {"bytes"},
    "jsonl": {"bytes", "float16", "bfloat16", "float32", "float64"},
    "npy": {"str", "bytes", "bfloat16"},
    "safetensors": {"str", "bytes"},
}
TRICKY_TEXT = [
    *("=1+1", "+1", "-x", "@a", "'=1", "''=1", "'a", " =1", "a;=1", '"=1"', "\uff1d1"),
    *("007", "7", "1.5", "NA", "", " ", '"', 'a,"b"', "\ufeffa", "true", "key"),
]


def table_of(client, keys, values, key_dtype="int64", value_dtype=None, shape=()):
    table = client.create_table(
        key_dtype=key_dtype, value_dtype=value_dtype or values.dtype, value_shape=shape
    )
    table.insert(keys, values)
    return table


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", VALUE_DTYPES)
def test_every_dtype_comes_back_or_is_refused(client, tmp_path, format, dtype):
    values, path = awkward(dtype).reshape(3, 1, 2), tmp_path / f"t.{format}"
    table = table_of(client, [5, -1, 2**63 - 1], values, value_dtype=dtype, shape=(1, 2))
    matrix = client.create_embedding(None, values)
    if dtype in CANNOT_HOLD.get(format, ()):
        for resource in (table, matrix):
            with pytest.raises(tt.InvalidArgumentError, match=r"cannot hold .* 'value'.*Parquet"):
                resource.save(path)
        assert not list(tmp_path.iterdir())
        return
    table.save(path)
    found = client.load_table(None, path).find([5, -1, 2**63 - 1])
    matrix.save(path)
    for loaded in (found, client.load_embedding(None, path).export()):
        if format == "jsonl":
            assert loaded.tolist() == values.tolist()
        else:
            assert_identical(loaded, values)


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("dtype", KEY_DTYPES)
def test_every_key_dtype_comes_back(client, tmp_path, format, dtype):
    table = table_of(client, awkward(dtype), np.arange(6), dtype)
    table.save(tmp_path / f"t.{format}")
    loaded = client.load_table(None, tmp_path / f"t.{format}")
    assert (loaded.info().key_dtype, as_dict(loaded)) == (dtype, as_dict(table))


@pytest.mark.parametrize("ending", [*FORMATS, "csv.gz", "parquet.gz", "safetensors.gz"])
def test_records_come_back_across_many_parts(client, tmp_path, ending):
    keys = np.arange(40_000 if ending in ("parquet", "csv", "safetensors") else 100)
    values = {"key": keys % 3 == 0, "taste": np.outer(keys, range(12)).astype("float32") / 8}
    dtype = {"key": "bool", "taste": ("float32", (12,))}
    table_of(client, keys, values, value_dtype=dtype).save(tmp_path / f"t.{ending}")
    found = client.load_table(None, tmp_path / f"t.{ending}").find(keys)
    assert found.dtype.names == ("key", "taste")
    assert all(np.array_equal(found[name], values[name]) for name in values)


@pytest.mark.parametrize("format", [each for each in FORMATS if each != "jsonl"])
def test_an_empty_table_keeps_its_dtypes(client, tmp_path, format):
    table = client.create_table(key_dtype="int32", value_dtype="int8")
    table.save(tmp_path / f"t.{format}")
    info = client.load_table(None, tmp_path / f"t.{format}", mutable=True).info()
    assert (info.size, info.key_dtype, info.value_dtype) == (0, "int32", "int8")


@pytest.mark.parametrize("format", ["parquet", "arrow", "safetensors"])
@pytest.mark.parametrize("dtype", [{"only": "int8"}, {"a": ("int8", (2, 0)), "b.c": "int8"}])
def test_odd_records_keep_their_fields(client, tmp_path, format, dtype):
    values = {"only": [1]} if "only" in dtype else {"a": np.zeros((1, 2, 0), "int8"), "b.c": [1]}
    table_of(client, [3], values, value_dtype=dtype).save(tmp_path / f"t.{format}")
    assert client.load_table(None, tmp_path / f"t.{format}").info().value_dtype == dtype


def test_each_format_is_read_by_its_own_library(client, tmp_path):
    values = {"price": np.float32([0.1]), "pair": np.int8([[1, 2]])}
    table = table_of(client, [7], values, value_dtype={"price": "float32", "pair": ("int8", (2,))})
    for format in FORMATS:
        table.save(tmp_path / f"t.{format}")
    row = {"key": 7, "price": float(np.float32(0.1)), "pair": [1, 2]}
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == [row]
    assert json.loads((tmp_path / "t.jsonl").read_text()) == row
    for arrays in (np.load(tmp_path / "t.npy"), safetensors.load_file(tmp_path / "t.safetensors")):
        assert {name: arrays[name][0].tolist() for name in row} == row
    assert (tmp_path / "t.csv").read_text() == (
        "key,price,pair::int8[0],pair::int8[1]\n7,0.10000000149011612,1,2\n"
    )
    matrix = np.arange(6, dtype="float16").reshape(2, 3)
    for format in ("npy", "safetensors"):
        client.create_embedding(None, matrix).save(tmp_path / f"m.{format}")
    assert_identical(np.load(tmp_path / "m.npy"), matrix)
    assert_identical(safetensors.load_file(tmp_path / "m.safetensors")["value"], matrix)


@pytest.mark.parametrize("format", ["csv", "tsv"])
@pytest.mark.parametrize("text", [*TRICKY_TEXT, "\t=1", "\r=1", "a\nb", "\n\n-1", "'\t'=;;@"])
def test_text_is_never_a_formula_and_loads_back_equal(client, tmp_path, format, text):
    path, name = tmp_path / f"t.{format}", text or "empty"
    table = table_of(client, [text], {name: [text], "n": [""]}, "str", {name: "str", "n": "str"})
    if format == "tsv" and re.search('[\t\r\n]|^"', text):
        with pytest.raises(tt.InvalidArgumentError, match="TSV cannot hold"):
            table.save(path)
        return
    table.save(path)
    for delimiter in ",;\t":
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if re.match(" *[-=+@\uff1d]", cell)]
    loaded = client.load_table(None, path)
    assert (as_dict(loaded), loaded.info().value_dtype) == (
        as_dict(table),
        table.info().value_dtype,
    )


def test_ordinary_text_gets_an_ordinary_header(client, tmp_path):
    table_of(client, ["it's"], ["Lima, PE"], "str", "str").save(tmp_path / "t.csv.gz")
    assert (
        gzip.decompress((tmp_path / "t.csv.gz").read_bytes()) == b'key,value\n"it\'s","Lima, PE"\n'
    )


def test_a_space_after_each_tab_is_kept_in_a_saved_file(client, tmp_path):
    table_of(client, [1], {" a": [" b"]}, value_dtype={" a": "str"}).save(tmp_path / "t.tsv")
    assert as_dict(client.load_table(None, tmp_path / "t.tsv")) == {1: " b"}


@pytest.mark.parametrize("format", FORMATS)
def test_the_size_of_the_file_is_reported(client, tmp_path, format):
    saved = table_of(client, [1], np.array([2]), "int32")._save(tmp_path / "t", format=format)
    assert (saved.rows, saved.nbytes) == (1, (tmp_path / "t").stat().st_size)


def test_an_open_file_is_added_to_and_not_replaced(client, tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as file:
        file.write(b"before\n")
        table_of(client, [1], np.array([2])).save(f"/dev/fd/{file.fileno()}", format="csv")
    assert (tmp_path / "log").read_text() == "before\nkey,value\n1,2\n"


def test_whole_floats_stay_floats(client, tmp_path):
    table_of(client, [1], np.array([2.0])).save(tmp_path / "t.csv")
    assert client.load_table(None, tmp_path / "t.csv").info().value_dtype == "float64"


@pytest.mark.parametrize("format", ["parquet", "safetensors", "csv"])
def test_a_url_is_written_with_nothing_beside_it(client, container, format):
    url = f"memory://{container}/t.{format}"
    for value in (2, 3):
        table_of(client, [1], np.array([value])).save(url)
    assert as_dict(client.load_table(None, url)) == {1: 3}
    with pytest.raises(tt.InvalidArgumentError):
        table_of(client, [b"\xff"], np.array([1]), "bytes").save(url, format="csv")
    assert fsspec.filesystem("memory").find(container) == [f"/{container}/t.{format}"]


@pytest.mark.parametrize("format", FORMATS)
def test_an_interruption_keeps_the_old_file(client, tmp_path, format):
    path = tmp_path / f"t.{format}"
    path.write_text("old")

    class Interrupting(files.Progress):
        def __setattr__(self, name, value):
            if value == 1:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        files.save(table_of(client, [1], np.array([2])), path, progress=Interrupting())
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_link_is_followed_and_the_mode_kept(client, tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    table_of(client, [1], np.array([2])).save(link)
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("key,value\n1,2\n", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(client, tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    table_of(client, [1], np.array([2])).save(pipe, format="csv")
    reader.join()
    assert received == [b"key,value\n1,2\n"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("t.xlsx", {}, "says no format"),
        ("t", {"format": "xlsx"}, "format must be one of"),
        ("absent/t.csv", {}, "cannot write .*absent/t.csv.*No such file"),
        ("", {"format": "csv"}, "cannot write .*directory"),
        ("t.csv", {"state": True}, "csv cannot hold the state"),
    ],
)
def test_a_bad_destination_is_refused(client, tmp_path, name, options, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        table_of(client, [1], np.array([2])).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
