"""Ordinary files that other programs write, which must load with the right keys and values."""

import base64
import bz2
import io
import json
import lzma
import zipfile

import numpy as np
import pytest

import tensortable as tt
from tensortable._files import text
from tests.client.files.test_matrices import MATRIX, entry, safetensors
from tests.client.samples import as_dict, assert_identical


def refused(words):
    return pytest.raises(tt.InvalidArgumentError, match=words)


@pytest.mark.parametrize(
    "numbers",
    [
        [*range(1500), 1600],
        [*range(9000, 7500, -1), 8000],
        list(range(1500, -1, -1)),
        [*range(3000, 1500, -1), 0.5],
    ],
    ids=["ids skip late", "counts rise late", "ids backwards", "a late fraction"],
)
def test_stated_numbers_never_become_line_numbers_unasked(load, monkeypatch, numbers):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    data = "".join(f"w{row}\t{number}\n" for row, number in enumerate(numbers))
    with refused("format='counts'.*value_columns=1"):
        load("words.txt", data)
    assert load("words.txt", data, value_columns=1)["w1500"] == numbers[-1]
    assert load("words.txt", data, format="counts")["w1500"] == 1500


def test_a_first_line_may_count_the_rows(load):
    assert load("ids.txt", "2\nb\t0\na\t1\n") == {"b": 0, "a": 1}
    assert load("ids.txt", "2\nb 1\na 0\n", value_columns=1) == {"b": 1, "a": 0}
    assert load("digits.txt", "2\nb\na\n") == {"2": 0, "b": 1, "a": 2}
    with refused("line 1: it counts 3 rows, and 2 follow"):
        load("ids.txt", "3\nb\t0\na\t1\n")


@pytest.mark.parametrize("token", ["\t", "\t\t", "a\t", "a\tb"])
@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_a_tab_is_part_of_a_token_where_spaces_separate(load, token, header):
    data = f"{header}x 1 2 \n{token} 3 4 \ny 5 6 \n"
    assert load("v.vec", data) == {"x": [1, 2], token: [3, 4], "y": [5, 6]}


def test_a_tab_is_no_part_of_a_token_where_every_line_has_one(load):
    assert load("v.vec", "x\t 1 2\ny\t 3 4\n") == {"x": [1, 2], "y": [3, 4]}


@pytest.mark.parametrize("name", ["cl.tiktoken", "tokenizer.model"])
def test_tiktoken_gives_decoded_tokens_their_stated_ranks(load, name):
    ranks = {b"!": 0, b"\xf0\x9f": 1, b" and": 7}
    data = b"".join(b"%s %d\n" % (base64.b64encode(token), n) for token, n in ranks.items())
    assert load(name, data) == ranks
    with refused("line 4: .*not base64"):
        load(name, data + b"a*bc 9\n")


def zipped(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return file.getvalue()


def test_one_compressed_file_loads_as_itself(load):
    data = b"oak 1 2\nelm 3 4\n"
    with_litter = zipped(("v/", ""), ("v/v.txt", data), ("__MACOSX/v/._v.txt", "x"))
    for packed in (with_litter, bz2.compress(data), lzma.compress(data)):
        assert load("download", packed) == {"oak": [1, 2], "elm": [3, 4]}
        with refused("download.*damaged"):
            load("download", packed[:-30])
    with refused(r"several files.*50d\.txt.*100d\.txt"):
        load("glove.zip", zipped(("50d.txt", data), ("100d.txt", data)))


def test_a_mark_outranks_the_encoding_given(load):
    assert load("v.txt", "é\n".encode("utf-16"), encoding="cp1252") == {"é": 0}


def test_an_index_leads_to_its_shard_and_nowhere_else(client, write):
    write("b.safetensors", safetensors(MATRIX.tobytes(), emb=entry()))
    shards = {"head": "absent.safetensors", "emb": "b.safetensors", "far": "../b.safetensors"}
    index = write("model.safetensors.index.json", json.dumps({"weight_map": shards}, indent=2))
    assert_identical(client.load_embedding(None, index, tensor="emb").export(), MATRIX)
    for tensor, words in [(None, "tensor=.*'emb'"), ("head", "no such file"), ("far", "beside it")]:
        with refused(words):
            client.load_embedding(None, index, tensor=tensor)
    index.write_text(json.dumps({"weight_map": {"emb": "b.safetensors"}}))
    assert_identical(client.load_embedding(None, index).export(), MATRIX)


@pytest.mark.parametrize("names", [["2", "0", "1"], ["1", "2", "3"], ["</s>", "2", "0"]])
def test_vectors_with_integer_names_are_no_embedding_in_another_order(client, write, names):
    path = write("nodes.emb", "3 2\n" + "".join(f"{name} 0.5 {len(name)}\n" for name in names))
    with refused("named by integers.*load it as a table"):
        client.load_embedding(None, path)


def test_vectors_whose_names_are_their_rows_or_words_are_an_embedding(client, write):
    for names in (["0", "1"], ["7", "oak"]):
        path = write("nodes.emb", f"2 2\n{names[0]} 1 2\n{names[1]} 3 4\n")
        assert client.load_embedding(None, path).export().tolist() == [[1, 2], [3, 4]]


def test_keys_may_be_a_set_or_a_dicts_keys(client, write):
    table = client.load_table(None, write("v.txt", "a\nb\nc\n"))
    wanted = {"c", "a"}
    assert table.find(wanted).tolist() == [as_dict(table)[key] for key in wanted]
    assert table.find({"c": 0, "a": 0}.keys()).tolist() == [2, 0]
    assert table.find(frozenset()).tolist() == []
    assert client.create_embedding(None, np.eye(2)).lookup({1}).tolist() == [[0, 1]]
