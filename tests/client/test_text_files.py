"""initialize_from_file. The conformance scenarios hold it to TensorFlow's rules as well."""

import codecs
import gzip

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import as_dict
from tests.support.public_samples import SAMPLES, needs_samples

BERT_VOCABULARY = SAMPLES / "bert-chinese-vocab.txt"
TEXT = "[PAD]\ncafé\n中\n"
COLUMNS = {"key_column": 0, "value_column": 1}


@pytest.fixture
def load(client, tmp_path):
    def load(data, key_dtype="str", value_dtype="int64", **options):
        path = tmp_path / "words.txt"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        table = client.create_table(
            "t", key_dtype=key_dtype, value_dtype=value_dtype, mutable=False
        )
        table.initialize_from_file(path, **options)
        return as_dict(table)

    return load


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("final_line_ends", [0, 1, 3])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", f"utf-{form}") for form in ("8", "16-le", "16-be", "32-le"))],
)
def test_how_a_file_was_saved_moves_no_id(load, mark, encoding, line_end, final_line_ends):
    text = mark + line_end.join(TEXT.split()) + line_end * final_line_ends
    assert load(text.encode(encoding)) == {"[PAD]": 0, "café": 1, "中": 2}


def test_only_lf_ends_a_line_and_nothing_is_trimmed(load):
    tokens = ["a\u2028b", "\x85", "\x0b\x0c", " a ", "a\tb", "a\rb", '"a"', "\ufeff", "a\0", " "]
    assert load("\n".join(tokens)) == {token: line for line, token in enumerate(tokens)}


def test_gzip_is_unpacked(load):
    assert load(gzip.compress(b"a\nb\n"), "bytes") == {b"a": 0, b"b": 1}


def test_keys_of_bytes_need_not_be_text(load):
    assert load(b"\xff\xfe\n\xe9\n", "bytes") == {b"\xff\xfe": 0, b"\xe9": 1}


def test_vocab_size_stops_reading_and_offset_moves_the_ids(load):
    assert load("a\nb\n\nc\n", vocab_size=2, offset=-1) == {"a": -1, "b": 0}


def test_line_numbers_can_be_the_keys(load):
    entries = load(TEXT, "int64", "str", key_column="line_number", value_column="whole_line")
    assert entries == {0: "[PAD]", 1: "café", 2: "中"}


def test_integer_columns_use_all_64_bits(load):
    text = f"x;{-(2**63)};{2**64 - 1}\ny; +7 ;{2**53 + 1}\n"
    entries = load(text, "uint64", key_column=2, value_column=1, delimiter=";")
    assert entries == {2**64 - 1: -(2**63), 2**53 + 1: 7}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_float_columns_take_the_usual_spellings(load, dtype):
    entries = load("a\t.5\r\nb\t-2E1\r\nc\t-inf\r\na\t0.50\r\n", value_dtype=dtype, **COLUMNS)
    assert entries == {"a": 0.5, "b": -20, "c": -np.inf}


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        ("a\n\nb\n", {}, "line 2: the line is blank"),
        ("a\ncafé\n".encode("cp1252"), {}, "line 2: .* is not UTF-8"),
        ("a\t1\nb,2\n", COLUMNS, r"line 2: .*delimiter '\\t' splits 'b,2' into 1"),
        ("word\tid\na\t1\n", COLUMNS, "line 1: the value 'id' is not a number"),
        ("a\t1\nb\t1.0\n", COLUMNS, "line 2: the value '1.0' is not a number of int64"),
        ("a\t1_000\n", COLUMNS, "line 1: .* not a number"),
        ("a\t1,5\n", {**COLUMNS, "value_dtype": "float32"}, "line 1: .* not a number"),
        ("a\t1\nb\t1e39\n", {**COLUMNS, "value_dtype": "float32"}, "line 2: .* too large"),
        ("a\t1\nb\t128\n", {**COLUMNS, "value_dtype": "int8"}, "line 2: .* does not fit"),
        ("a\nb\n", {"value_dtype": "int8", "offset": 127}, "line 2: .* does not fit"),
        ("a\nb\n", {"vocab_size": 3}, "2 lines; vocab_size is 3"),
        ("a\n", {"value_dtype": "float32"}, "a line number cannot be a value of float32"),
        ("a\rb\r", {}, "CR alone"),
        ("", {}, "empty"),
        (codecs.BOM_UTF8 + b"\r\n", {}, "empty"),
        ("a\nb\n".encode("utf-16-le"), {}, "UTF-16"),
        ("a\nb\n".encode("utf-16-be"), {}, "UTF-16"),
        ("a\nb".encode("utf-16-be"), {}, "UTF-16"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_line(client, load, data, options, problem):
    with pytest.raises(tt.InvalidArgumentError, match=rf"words\.txt.*{problem}"):
        load(data, **options)
    assert not client.open_table("t").info().initialized


def test_a_repeated_token_is_refused_with_both_its_lines(load):
    with pytest.raises(tt.FailedPreconditionError, match=r"lines 1 and 3: .*'a'"):
        load("a\nb\na\n")


@pytest.mark.parametrize(
    "options",
    [{"key_column": -1}, {"value_column": "id"}, {"delimiter": ""}, {"vocab_size": 0}],
    ids=str,
)
def test_a_bad_option_is_named(load, options):
    with pytest.raises(tt.InvalidArgumentError, match=next(iter(options))):
        load(TEXT, **options)


def test_a_missing_file_is_named(client, tmp_path):
    table = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
    with pytest.raises(tt.InvalidArgumentError, match=r"absent\.txt.*cannot read"):
        table.initialize_from_file(tmp_path / "absent.txt")


@needs_samples
def test_the_chinese_bert_vocabulary_keeps_its_ids(client):
    table = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
    table.initialize_from_file(BERT_VOCABULARY)
    assert table.size() == 21_128
    assert table.find(["[UNK]", "\u2028", "中"]).tolist() == [100, 343, 704]
