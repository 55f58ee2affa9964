import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _resources(client):
    client.create_embedding("users", np.float32([[1, 0], [0, 2]]))
    items = client.create_table("items", key_dtype="str", value_dtype="float32", value_shape=2)
    items.insert(["a", "b", "c"], [[3, 0], [1, 1], [0, 0.5]])


def test_queries_are_the_rows_of_another_resource(cli):
    assert cli("top-k", "items", "--from", "users", "0", "1", "-k", "2", "--exclude", "b").rows == [
        ["QUERY", "KEY", "SCORE"],
        ["0", "a", "3.0"],
        ["0", "c", "0.0"],
        ["1", "c", "1.0"],
        ["1", "a", "0.0"],
    ]


def test_a_query_is_a_vector_in_json(cli):
    result = cli("top-k", "users", "[0, -7]", "--metric", "cosine", "--json")
    assert result.json == [{"query": 0, "keys": [0, 1], "scores": [0, -1]}]


def test_a_composite_key_is_given_and_shown_as_by_find(cli, client):
    table = client.create_table(
        "t", key_dtype={"shop": "str", "item": "int64"}, value_dtype="float32", value_shape=1
    )
    table.insert([("a", 1), ("b", 2)], [[1], [2]])
    result = cli("top-k", "t", "--from", "t", "b,2", "--exclude", "b,2")
    assert result.rows[1] == ["('b',", "2)", "('a',", "1)", "2.0"]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["items", "42"], 2, "together with --from"),
        (["users", "[1, 2]", "--exclude", "x"], 2, "--exclude"),
        (["items", "[1, 2, 3]"], 1, "(n, 2)"),
        (["items", "[1, 2]", "--metric", "l2"], 1, "'dot', 'cosine'"),
        (["users", "--from", "items", "zebra"], 1, "zebra"),
    ],
)
def test_a_bad_argument_is_named(cli, arguments, code, cause):
    result = cli("top-k", *arguments)
    assert (result.code, result.out) == (code, "")
    assert cause in result.err


def test_info_says_how_a_copy_is_quantised(cli, client):
    client.open_embedding("users").copy("small", quantize="int8")
    assert ["values", "float32[2]", "as", "int8"] in cli("info", "small").rows
