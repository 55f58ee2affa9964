import json

import pytest

import tensortable as tt
from tensortable._files import text
from tests.client.samples import as_dict

ODD_TOKENS = ["[PAD]", "a\u2029b", "\x85", "\x0b\x0c", " a ", "a\tb", "a\rb", '"', "\ufeff", "a\0"]
ODD_TOKENS += [" ", "null", "NaN", "0042", "42", "4e2", "#", "a,b", "{", "😀"]


def ids(*tokens):
    return {token: number for number, token in enumerate(tokens)}


def test_odd_tokens_stay_what_they_are_and_match_initialize_from_file(client, write):
    path = write("vocab.txt", "\n".join(ODD_TOKENS))
    table = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
    table.initialize_from_file(path)
    assert as_dict(client.load_table(None, path)) == as_dict(table) == ids(*ODD_TOKENS)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("final_line_ends", [0, 3])
@pytest.mark.parametrize("form", ["8", "16-le", "16-be", "32-le", "32-be"])
def test_how_it_was_saved_moves_no_id(load, form, line_end, final_line_ends):
    saved = "\ufeff" + line_end.join(["thé", "上", "x"]) + line_end * final_line_ends
    assert load("v.txt", saved.encode(f"utf-{form}")) == ids("thé", "上", "x")


@pytest.mark.parametrize("block_bytes", [4, 5, 7])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_where_blocks_are_cut_changes_nothing(load, monkeypatch, block_bytes, encoding):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    data = ("a\r\n中😀\r\n" + "\r\n" * 9 + "long token\r\n\ufeff\r\n" + "\r\n" * 9).encode(encoding)
    options = {"format": "vocab", "blank_lines": "keep", "duplicates": "last"}
    assert load("v", data, **options) == {"a": 0, "中😀": 1, "": 10, "long token": 11, "\ufeff": 12}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "gb18030"])
def test_an_unmarked_encoding_is_refused_until_it_is_named(load, encoding):
    data = "tea\nthé\n".encode(encoding)
    with pytest.raises(tt.InvalidArgumentError, match="encoding="):
        load("v.txt", data)
    assert load("v.txt", data, encoding=encoding) == ids("tea", "thé")


def test_blank_lines_are_kept_or_skipped_as_told(load):
    assert load("v.txt", "\na\nb\n\n", blank_lines="keep") == ids("", "a", "b")
    assert load("v.txt", "\na\n\n\nb\n", blank_lines="skip") == ids("a", "b")


def test_a_repeat_is_placed_by_line_and_a_dropped_one_uses_up_its_id(load):
    with pytest.raises(tt.InvalidArgumentError, match="line 2 and line 5: the key 'b'") as caught:
        load("v.txt", "a\nb\n\n\nb\n", blank_lines="skip")
    assert caught.value.reason == "DUPLICATE_KEY"
    assert load("v.txt", "a\nb\na\nc\n", duplicates="first") == {"a": 0, "b": 1, "c": 3}
    assert load("v.txt", "a\nb\na\nc\n", duplicates="last") == {"a": 2, "b": 1, "c": 3}


def test_dtypes_can_be_chosen(client, write, load):
    table = client.load_table(None, write("v.txt", "5\n-9\n"), key_dtype="int32", value_dtype="i1")
    assert (table.info().value_dtype, as_dict(table)) == ("int8", {5: 0, -9: 1})
    assert load("v.txt", b"\xe9\na\n", key_dtype="bytes") == ids(b"\xe9", b"a")


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_tokens_with_counts_get_ids_by_line(load, separator):
    data = "the| 90\n,| 41\nnew york| 41\n1990| 3\n".replace("| ", separator)
    assert load("dict.txt", data) == ids("the", ",", "new york", "1990")
    assert load("dict.txt", data.replace("\n", f"{separator}\n") + "  \n") == load("d", data)
    counts = {"the": 90, ",": 41, "new york": 41, "1990": 3}
    assert load("dict.txt", data, value_columns=1, format="counts") == counts
    assert load("dict.txt", data, format="vocab") == ids(*data.splitlines())


def test_numbers_that_may_be_ids_or_values_need_a_choice(load):
    for data in ("a 2\nb 1\nc 0\n", "a\t4\nb\t9\n", "a 0.5\nb 0.25\n"):
        with pytest.raises(tt.InvalidArgumentError, match=r"format='counts'.*value_columns=1"):
            load("v.txt", data)
    assert load("v.txt", "a 4\nb 9\n", format="counts") == ids("a", "b")
    assert load("v.txt", "a\t4\nb\t9\n", value_columns=[1]) == {"a": 4, "b": 9}
    assert load("v.txt", "a 4\nb 0.5\n", value_columns=[1]) == {"a": 4, "b": 0.5}
    assert load("v.txt", "a 0\nb 1\n") == ids("a", "b")


def test_a_sentencepiece_vocabulary_has_scores(load):
    assert load("m.vocab", "<unk>\t0\n▁a\t-3.25\n,\t-2.5\n") == ids("<unk>", "▁a", ",")


@pytest.mark.parametrize("name", ["vocab.json", "vocab"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_gives_its_own_ids_or_a_lists_order(load, name, indent):
    entries = {"model": 2**53 + 1, "": 0, "😀\n": -1}
    assert load(name, json.dumps(entries, indent=indent).encode("utf-16")) == entries
    assert load(name, json.dumps(["b", "a"], indent=indent)) == ids("b", "a")


@pytest.mark.parametrize("vocabulary", [{"a": 1, "<s>": 0}, [["<s>", 0.0], ["a", -1.5]]])
def test_a_tokenizer_includes_its_added_tokens(load, vocabulary):
    added = [{"id": 0, "content": "<s>"}, {"id": 2, "content": "<new>"}]
    data = json.dumps({"added_tokens": added, "model": {"vocab": vocabulary}})
    assert load("tokenizer.json", data) == ids("<s>", "a", "<new>")


@pytest.mark.parametrize(
    ("name", "data", "options", "problem"),
    [
        ("v.txt", "a\nb\n\nc", {}, "line 3: the line is blank.*blank_lines='skip'"),
        ("v.txt", b"a\n\xe4\n\xb8\xad\n", {}, "line 2: .*not UTF-8.*key_dtype='bytes'"),
        ("v.txt", b"a\n\x81\n", {"encoding": "cp1252"}, "line 2: .*not CP1252"),
        ("v.txt", "a\nb\n".encode("utf-16")[:-1], {}, "not UTF-16"),
        ("v.txt", "a\rb\rc\r", {}, "CR alone"),
        ("v.txt", "", {}, "empty"),
        ("v.txt", "\ufeff\r\n", {"format": "vocab"}, "no rows"),
        ("v.txt", "7\n007\n", {"key_dtype": "int64"}, "line 2: .*'007' would become 7"),
        ("v.txt", "\n".join(map(str, range(200))), {"value_dtype": "int8"}, "line 129: .*not fit"),
        ("v.txt", "a\n", {"stack": False}, "stack= does not apply"),
        ("v.txt", "word count\na 5\nb 4\n", {}, "line 1: 'word count' is not a token and a count"),
        ("v.txt", "a  5\nb  4\n", {}, "line 1: .*may or may not end in a space"),
        ("v.json", '{"a": 0, "b": 1, "a": 2}', {}, "entry 1 and entry 3: the key 'a'"),
        ("v.json", '{"a": 0, "b": 1.0}', {}, "entry 2: .*'b' must be an integer"),
        ("v.json", '{"a": true}', {}, "must be an integer"),
        ("v.json", f'{{"a": {2**63}}}', {}, "does not fit"),
        ("v.json", '{"\\ud800": 0}', {}, "whole characters"),
        ("v.json", '{"a": 0,\n"b"', {}, "line 2: it is not JSON"),
        ("v.json", "[1, 2]", {}, "a vocabulary or a list of objects"),
        ("v.json", "[" * 100_000, {}, "nested too deeply"),
        ("v.json", "{}", {}, "no rows"),
        ("v.json", '{"model": {"merges": []}}', {}, r"model\.vocab"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_bad_file_is_refused_with_its_name_and_place(load, name, data, options, problem):
    with pytest.raises(tt.InvalidArgumentError, match=f"{name}.*{problem}"):
        load(name, data, **options)


def test_an_endless_line_is_refused_before_it_is_all_read(load, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(tt.InvalidArgumentError, match="a line is longer than 1 MiB"):
        load("v.txt", "a" * (3 << 20))
