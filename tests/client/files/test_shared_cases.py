"""Other people's files, and a list of awkward ones. Both are kept outside the project."""

import json

import numpy as np
import pytest

import tensortable as tt
from tests.support.public_samples import SAMPLES, SHARED, needs_samples

pytestmark = needs_samples


def skip_if_unreadable(name):
    if name.endswith((".csv", ".tsv", ".parquet")):
        pytest.importorskip("pyarrow")


def cases():
    lines = (SHARED / "file-cases.jsonl").read_bytes().splitlines() if SAMPLES.exists() else []
    return [pytest.param(case, id=case["about"]) for case in map(json.loads, lines)]


@pytest.mark.parametrize("case", cases())
def test_an_awkward_file(client, write, case):
    skip_if_unreadable(case["file"])
    path = write(case["file"], bytes.fromhex(case["hex"]) if "hex" in case else case["text"])
    if "refused" in case:
        with pytest.raises(tt.InvalidArgumentError) as caught:
            client.load_table("t", path, **case["options"])
        message = str(caught.value).replace(str(path), "")
        assert all(word in message for word in case["refused"]), message
        return
    keys, values = client.load_table("t", path, **case["options"]).export()
    names = values.dtype.names
    rows = [dict(zip(names, row, strict=True)) if names else row for row in values.tolist()]
    expected = {bytes.fromhex(k["hex"]) if type(k) is dict else k: v for k, v in case["entries"]}
    assert dict(zip(keys.tolist(), rows, strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "size", "shape", "starts"),
    [
        ("bert-chinese-vocab.txt", 21_128, (), {"[UNK]": 100, "\u2028": 343, "中": 704}),
        ("gpt2-vocab.json", 50_257, (), {"Ġthe": 262}),
        ("test_glove.txt", 76, (50,), {"into": 0.66749}),
        ("word2vec_pre_kv_c", 1750, (10,), {"indonesian": -0.017856}),
        ("euclidean_vectors.bin", 2747, (10,), {"fly": 0.700036}),
        ("high_precision.kv.bin", 2, (2,), {}),
        ("crime-and-punishment.vec", 291, (5,), {"напротив;": -0.045495}),
    ],
)
def test_a_public_table(client, name, size, shape, starts):
    table = client.load_table("t", SAMPLES / name)
    assert (table.size(), table.info().value_shape) == (size, shape)
    for key, start in starts.items():
        assert table.find([key]).flat[0] == pytest.approx(start, abs=1e-6)


def test_a_public_matrix(client):
    matrix = client.load_embedding("e", SAMPLES / "model2vec-float16.safetensors").export()
    assert (matrix.shape, matrix.dtype) == ((29_528, 2), np.float16)
    assert (SAMPLES / "model2vec-float16.safetensors").read_bytes().endswith(matrix.tobytes())


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("pretrained.vec", "3 rows.*after 1"),
        ("candle-test.npz", "'x'.*'x_plus_one'"),
        ("list_columns.parquet", "int64_list"),
        ("int32_with_null_pages.parquet", "int32_field"),
    ],
)
def test_a_public_file_that_is_refused(client, name, problem):
    skip_if_unreadable(name)
    load = client.load_embedding if name.endswith(".npz") else client.load_table
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        load("t", SAMPLES / name)
