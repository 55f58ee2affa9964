import os

import ml_dtypes
import numpy as np
import pytest


@pytest.fixture
def fill(client):
    def create(key_dtype, value_dtype, keys, values, shape=()):
        client.create_table(
            "t", key_dtype=key_dtype, value_dtype=value_dtype, value_shape=shape
        ).insert(keys, values)

    return create


def values(result):
    return [entry["value"] for entry in result.json]


def test_rows_come_in_the_order_asked_and_defaults_are_marked(cli, fill):
    fill(str, "int64", ["a", "b"], [1, 2])
    assert cli("find", "t", "b", "x", "a", "--default", "-1").rows == [
        ["KEY", "VALUE"],
        ["b", "2"],
        ["x", "-1", "(default)"],
        ["a", "1"],
    ]
    assert cli("find", "t", "b", "x", "--default=-1", "--json").json == [
        {"key": "b", "value": 2, "found": True},
        {"key": "x", "value": -1, "found": False},
    ]


def test_a_missing_key_without_a_default_fails_and_is_named(cli, fill):
    fill(str, "int64", ["a"], [1])
    result = cli("find", "t", "a", "zebra")
    assert (result.code, result.out) == (1, "")
    assert "zebra" in result.err


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        ("int32", [-1, 2**31 - 1]),
        ("int64", [-(2**63), 2**53, 2**53 + 1]),
        ("uint64", [0, 2**64 - 1]),
        ("str", ["007", "7", "-7", "-", "null"]),
    ],
)
def test_keys_are_read_exactly_by_the_key_dtype(cli, fill, dtype, keys):
    fill(dtype, "int8", keys, range(len(keys)))
    found = cli("find", "t", "--json", *map(str, keys)).json
    assert [(entry["value"], entry["key"]) for entry in found] == list(enumerate(keys))


@pytest.mark.parametrize("word", ["1.0", "1e3", "1_000", " 1", "", "one", "\u0661", "9" * 5000])
def test_a_key_that_is_no_integer_is_refused(cli, fill, word):
    fill("int64", "int8", [1], [1])
    result = cli("find", "t", word, "--default", "0")
    assert result.code == 2
    assert "int64" in result.err


@pytest.mark.parametrize(("dtype", "key"), [("int32", 2**32 + 1), ("uint64", -1), ("int64", 2**70)])
def test_a_key_out_of_range_is_not_wrapped(cli, fill, dtype, key):
    fill(dtype, "int8", [1], [1])
    result = cli("find", "t", str(key), "--default", "0")
    assert result.code == 1
    assert str(key) in result.err


def test_a_word_with_dashes_is_a_key_only_after_two_dashes(cli, fill):
    fill(str, "int8", ["--defualt", "--json"], [1, 2])
    assert cli("find", "t", "--defualt").code == 2
    assert cli("find", "t", "--json", "a", "--default").code == 2
    assert values(cli("find", "t", "--json", "--", "--defualt", "--json")) == [1, 2]


def test_bytes_that_are_not_utf8_become_hex(cli, fill):
    fill(bytes, bytes, [b"\xff", b"a"], [b"\xfe\0", b"b\0"])
    assert cli("find", "t", os.fsdecode(b"\xff"), "a", "--json").json == [
        {"key": {"hex": "ff"}, "value": {"hex": "fe00"}, "found": True},
        {"key": "a", "value": "b\0", "found": True},
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_that_json_lacks_become_strings(cli, fill, dtype):
    fill("int64", dtype, [1], [[np.nan, np.inf, -np.inf, 0.5]], 4)
    assert values(cli("find", "t", "1", "--json")) == [["NaN", "Infinity", "-Infinity", 0.5]]


@pytest.mark.parametrize(
    ("dtype", "shape", "word", "expected"),
    [
        ("int64", (), str(2**53 + 1), 2**53 + 1),
        ("bool", (), "true", True),
        ("float32", (), "-inf", "-Infinity"),
        ("float32", 2, "0.1", [0.1, 0.1]),
        ("float32", 2, "[1, 2]", [1, 2]),
        ("str", (), "[UNK]", "[UNK]"),
        ("str", (), "", ""),
        ("str", 2, '["a", "b"]', ["a", "b"]),
        ({"n": "int8", "s": "str"}, (), '{"n": 3}', {"n": 3, "s": ""}),
    ],
)
def test_a_default_is_read_by_the_value_dtype(cli, client, dtype, shape, word, expected):
    client.create_table("t", key_dtype="int64", value_dtype=dtype, value_shape=shape)
    assert values(cli("find", "t", "1", "--default", word, "--json")) == [expected]


@pytest.mark.parametrize(
    ("dtype", "word"),
    [
        ("int8", "300"),
        ("int8", "1.5"),
        ("int8", "null"),
        ("int8", "{}"),
        ("float64", "1e999"),
        ("float32", "x"),
        ("float32", "[1, 2, 3]"),
        ({"n": "int8"}, "0"),
        ({"n": "int8"}, '{"m": 0}'),
    ],
)
def test_a_default_that_does_not_fit_is_refused(cli, client, dtype, word):
    client.create_table("t", key_dtype="int64", value_dtype=dtype)
    result = cli("find", "t", "1", "--default", word)
    assert result.code in (1, 2)
    assert "default" in result.err


def test_a_record_has_a_column_for_each_field(cli, fill):
    fields = {"city": "str", "taste": ("float32", (1,))}
    fill("int64", fields, [7], {"city": ["Oslo"], "taste": [[0.5]]})
    assert cli("find", "t", "7").rows == [["KEY", "city", "taste"], ["7", "Oslo", "[0.5]"]]
    assert values(cli("find", "t", "7", "--json")) == [{"city": "Oslo", "taste": [0.5]}]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_an_embeddings_rows_read_back_exactly_from_json(cli, client, dtype):
    matrix = np.random.default_rng(0).normal(size=(3, 50)).astype(dtype)
    client.create_embedding("e", matrix)
    rows = np.array(values(cli("find", "e", "2", "0", "--json"))).astype(dtype)
    assert rows.tobytes() == matrix[[2, 0]].tobytes()


def test_long_rows_are_shortened_for_people(cli, client):
    client.create_embedding("e", [list(range(100))])
    assert "[0, 1, 2, ..., 97, 98, 99]" in cli("find", "e", "0").out


def test_an_embedding_refuses_a_negative_id_and_a_default(cli, client):
    client.create_embedding("e", [[1]])
    assert "ID_OUT_OF_RANGE" in cli("find", "e", "-1").err
    assert cli("find", "e", "0", "--default", "0").code == 2


def test_a_maps_keys_are_json_or_else_text(cli, client):
    keys = [7, [1.5, 2], "7", "some text", np.int32([7])]
    client.create_map("m").insert_many(keys, [1, [[0.5]], "three", ["a", "b"], True])
    found = cli("find", "m", "7", "[1.5, 2]", '"7"', "some text", "--json").json
    assert [(each["key"], each["value"]) for each in found] == list(
        zip(keys[:4], [1, [[0.5]], "three", ["a", "b"]], strict=True)
    )
    assert cli("find", "m", "7", "--key-dtype", "str").rows[1] == ["7", "three"]
    assert cli("find", "m", "[7]", "--key-dtype", "int32").rows[1] == ["[7]", "true"]
    assert cli("find", "m", "8", "--default", "-1").rows[1] == ["8", "-1", "(default)"]
    assert "KEY_NOT_FOUND" in cli("find", "m", "8").err
    for word in ("7.5", "300", "text"):
        assert cli("find", "m", word, "--key-dtype", "int8").code == 2
