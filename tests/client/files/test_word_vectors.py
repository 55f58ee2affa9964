import struct
import sys

import numpy as np
import pytest

import tensortable as tt

TOKENS = ["3", "a\xa0b", "\u2028", "red fox", "windows 7", "nan", '"', "", " ", "#"]
VECTORS = {token: [row + 0.5, -2.25] for row, token in enumerate(TOKENS)}


def as_text(entries, end="\n"):
    return "".join(f"{token} {' '.join(map(str, row))}{end}" for token, row in entries.items())


def as_binary(entries, end=b"\n", count=None, code="f"):
    rows = (token + b" " + struct.pack(f"<2{code}", *row) + end for token, row in entries.items())
    return b"%d 2\n" % (count or len(entries)) + b"".join(rows)


@pytest.mark.parametrize("name", ["vectors", "vectors.txt", "vectors.vec", "vectors.bin"])
@pytest.mark.parametrize("header", ["", f"{len(TOKENS)} 2\n"], ids=["glove", "word2vec"])
@pytest.mark.parametrize("end", ["\n", " \r\n \t\r\n\r\n"], ids=["clean", "untidy"])
def test_text_keeps_every_token_under_any_name(load, name, header, end):
    assert load(name, header + as_text(VECTORS, end)) == VECTORS


def test_a_tab_may_follow_the_token(load):
    assert load("v.txt", "v 2.0\t1 2\nb\t3  4\n") == {"v 2.0": [1, 2], "b": [3, 4]}


def test_vectors_may_have_one_value(load):
    assert load("v", "2 1\na 0.5\nb 2\n") == load("v.vec", "a 0.5\nb 2") == {"a": [0.5], "b": [2]}


@pytest.fixture(params=["as installed", "without pyarrow"])
def either_parser(request, monkeypatch):
    if request.param == "without pyarrow":
        monkeypatch.setitem(sys.modules, "pyarrow", None)


@pytest.fixture(scope="module")
def large():
    """Several blocks of text, and the matrix that it means."""
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(1500, 100)) * 10.0 ** random.integers(-9, 9, 100)).astype("f4")
    return as_text({f"w{n}": [f"{x:.9g}" for x in row] for n, row in enumerate(matrix)}), matrix


def test_a_large_file_is_exact(client, write, large, either_parser):
    text, matrix = large
    path = write("v.txt", text)
    table = client.load_table(None, path)
    assert np.array_equal(table.find([f"w{n}" for n in range(1500)]), matrix)
    assert np.array_equal(client.load_embedding(None, path).export(), matrix)


@pytest.mark.parametrize(
    "value", ["1_0", "0x10", "1,5", "1e39", "1e999", "nan(1)", "1.5f", "", "-"]
)
def test_a_bad_value_deep_in_a_large_file_is_placed(load, large, value):
    lines = large[0].splitlines()[:400]
    lines[333] = f"w 1 {value}" + " 1" * 98
    with pytest.raises(tt.InvalidArgumentError, match="line 334: "):
        load("v.txt", "\n".join(lines))


@pytest.mark.parametrize("name", ["vectors", "vectors.bin"])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_values_may_look_like_spaces_and_newlines(load, name, end):
    row = list(struct.unpack("<2f", b"\n \n?  \n\n"))
    entries = {b"a": [1, 2], "é\xa0".encode(): row, b"c": row}
    assert load(name, as_binary(entries, end)) == {k.decode(): v for k, v in entries.items()}


def test_a_late_token_that_is_cut_inside_a_character_makes_the_keys_bytes(load):
    entries = {b"%0200d" % n: [n, 0] for n in range(12_000)} | {"中".encode()[:2]: [1, 2]}
    assert load("v.bin", as_binary(entries)) == entries


def test_binary_tokens_in_another_encoding(load):
    data = as_binary({"été".encode("cp1252"): [1, 2]})
    assert load("v.bin", data, encoding="cp1252") == {"été": [1, 2]}


def test_values_round_to_the_dtype_given(client, write):
    for path in (write("v", "a 0.1 inf\n"), write("b", as_binary({b"a": [0.1, np.inf]}))):
        row = client.load_table(None, path, value_dtype="float16").find("a")
        assert row.tobytes() == np.array([0.1, np.inf], "f2").tobytes()


TWO = {b"a": [1, 2], b"b": [3, 4]}


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        ("a 1.0 2.0\nb 3.0\nc 5.0 6.0\n", {}, "line 2: expected a token and 2 numbers; found 1"),
        ("a 1.0\nb 3.0 4.0\nc 5.0 6.0\n", {}, "line 1: expected a token and 2 numbers"),
        ("a 1.0 2.0\nb 3.0 4.0 5.0\nc 5.0 6.0\n", {}, "line 2: .*found 3"),
        ("a 1 2\nb 3 4 5\nc 5 6\n", {}, "line 2: .*found 3"),
        ("a 1.0 2.0\nb c 3.0\nc 5.0 6.0\n", {}, "line 2: the value 'c' is not a number"),
        ("a 1.0 2.0\nb  3.0 4.0\n", {}, "line 2: .*may or may not end in a space"),
        ("a 1,5 2,5\nb 3,5 4,5\n", {}, "line 1: .*"),
        ("My vectors\na 1.0 2.0\nb 3.0 4.0\n", {}, "line 1: expected a token and 2 numbers"),
        ("2 3\na 1.0 2.0\nb 3.0 4.0\n", {}, "line 2: expected a token and 3 numbers"),
        ("3 2\na 1.0 2.0\nb 3.0 4.0\n", {}, "says 3 rows, and the file ends after 2"),
        ("1 2\na 1.0 2.0\nb 3.0 4.0\n", {}, "line 3: the header says 1 rows"),
        ("2 2\na 1.0 2.0\n\na 3.0 4.0\n", {}, "line 2 and line 4: the key 'a'"),
        ("1 2\na 1.0 2.0\n", {"format": "glove"}, "line 1: it is a header"),
        ("a 1.0 2.0\n", {"format": "word2vec"}, "line 1: expected a header"),
        ("a 1.0 1e5\n", {"value_dtype": "float16"}, "line 1: .*too large for float16"),
        (b"a 1.0 2.0\ncaf\xe9 3.0 4.0\n", {}, "line 2: .*not UTF-8"),
        (as_binary(TWO)[:-3], {}, "says 2 rows, and it ends after 1"),
        (as_binary(TWO, count=1), {}, "more follows"),
        (as_binary(TWO, code="d"), {}, "not float32"),
        (as_binary({b"a x": [1, 2], b"b": [3, 4]}), {}, "row 2: .*out of step"),
        (as_binary({b"a x": [1, 2], b"b": [3, 4]}, b""), {}, "row 2: .*out of step"),
        (as_binary({b"a": [1, 1e5]}), {"value_dtype": "float16"}, "row 1: .*too large"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(load, data, options, problem):
    with pytest.raises(tt.InvalidArgumentError, match=f"vectors.*{problem}"):
        load("vectors", data, **options)


@pytest.mark.parametrize("name", ["m.txt", "m.vec"])
@pytest.mark.parametrize("spelling", ["%.18e", "%g", "%d"])
def test_a_bare_matrix_never_loses_its_first_column_unasked(client, tmp_path, name, spelling):
    np.savetxt(path := tmp_path / name, [[0, 2, 3], [1, 5, 6]], spelling)
    with pytest.raises(tt.InvalidArgumentError, match=r"tokens or values.*format='glove'"):
        client.load_embedding(None, path)
    assert client.load_embedding(None, path, format="glove").export().tolist() == [[2, 3], [5, 6]]


def test_a_table_takes_whole_numbers_for_tokens_but_not_fractions(load):
    assert load("v.txt", "7 0.5 1\n9 2 3\n") == {"7": [0.5, 1], "9": [2, 3]}
    with pytest.raises(tt.InvalidArgumentError, match="tokens or values"):
        load("v.txt", "7 0.5 1\n0.25 2 3\n")
