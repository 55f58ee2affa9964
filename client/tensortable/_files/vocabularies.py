"""Reads vocabularies: lines of a token alone or with a number, and JSON."""

import base64
import binascii
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tensortable._files.json_documents import read_document
from tensortable._files.numerals import INTEGER, NUMBER, CellError, fitted, parse_numbers
from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._files.text import Lines, line_of_row, read_lines, shown
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.names import is_encodable
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings

_OPTIONS = ("key_dtype", "value_dtype", "blank_lines", "encoding")
_Entries: TypeAlias = list[tuple[Any, Any]]


def _vocab(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a vocabulary", *_OPTIONS)
    return _rows(source, options, _id_dtype(options), "vocab")


def _counts(source: Source, options: Options) -> Rows:
    """Reads tokens with numbers, which are the values only if `value_columns` asks for them."""
    options.allow_only(source, "tokens with counts", *_OPTIONS, "key_column", "value_columns")
    if options.key_column not in (None, 0):
        raise bad_argument("key_column", "0 for tokens with counts", options.key_column)
    if options.value_columns is None:
        if not options.format:
            _check_are_counts(source, _entries(source, options, has_numbers=True))
        return _rows(source, options, _id_dtype(options), "counts")
    if options.value_columns != (1,):
        raise bad_argument("value_columns", "1 for tokens with counts", options.value_columns)
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not (dtype.is_integer or dtype.is_float):
        raise bad_argument("value_dtype", "a number's dtype for counts", str(dtype))
    return _rows(source, options, dtype, "counts")


def _tiktoken(source: Source, options: Options) -> Rows:
    """Reads lines of a token in base64 and its id. Many such tokens are not whole characters."""
    options.allow_only(source, "tiktoken", *_OPTIONS)
    dtype, key_dtype = _id_dtype(options), options.key_dtype or DType.BYTES
    options = replace(options, key_dtype=key_dtype, value_dtype=dtype, value_columns=(1,))
    return _rows(source, replace(options, blank_lines="skip"), dtype, "tiktoken")


def _id_dtype(options: Options) -> DType:
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not dtype.is_integer:
        raise bad_argument("value_dtype", "an integer dtype for a vocabulary's ids", str(dtype))
    return dtype


def to_keys(source: Source, lines: Lines, cells: list[bytes], dtype: DType) -> Array:
    """Makes keys of one cell from each line."""
    if dtype.is_string:
        tokens = Strings.from_bytes(dtype, cells)
        if dtype is DType.STR and (row := tokens.first_invalid_utf8()) is not None:
            ways = f"{source.option('encoding', 'cp1252')} or {source.option('key_dtype', 'bytes')}"
            problem = f"the token {quoted(cells[row])} is not UTF-8; give an option such as {ways}"
            raise source.error(problem, lines.numbers[row])
        return tokens
    error = _cell_error(source, lines, "key")
    keys = parse_numbers(cells, dtype, error)
    for row, (key, cell) in enumerate(zip(keys.tolist(), cells, strict=True)):
        if b"%d" % key != cell:
            raise error(f"{shown(cell)} would become {key} as {dtype}; load it as str", row)
    return keys


def split_count(line: bytes) -> tuple[bytes, bytes] | None:
    """Splits a line into its token and the number after it, if it has one."""
    line = line.rstrip(b" \t")
    token, separator, count = line.rpartition(b"\t" if b"\t" in line else b" ")
    return (token, count) if separator and NUMBER.fullmatch(count) else None


def _rows(source: Source, options: Options, dtype: DType, format: str) -> Rows:
    key_dtype, has_numbers = options.key_dtype or DType.STR, format != "vocab"

    def entries() -> Iterator[Lines]:
        return _entries(source, options, has_numbers=has_numbers)

    def parts() -> Iterator[list[Array]]:
        first_id = 0
        for lines in entries():
            tokens, numbers = _split_counts(source, lines) if has_numbers else (lines.texts, [])
            if format == "tiktoken":
                tokens = _decoded(source, lines, tokens)
            if options.value_columns is None:
                ids = range(first_id, first_id + len(tokens))
                values = fitted(ids, dtype, _cell_error(source, lines, "id"))
            elif options.value_dtype or dtype.is_float or all(map(INTEGER.fullmatch, numbers)):
                values = parse_numbers(numbers, dtype, _cell_error(source, lines, "value"))
            else:
                raise Reread(lambda: _rows(source, options, DType.FLOAT64, format))
            yield [to_keys(source, lines, tokens, key_dtype), values]
            first_id += len(tokens)

    spec = options.table_spec(key_dtype, Field("", dtype))
    return Rows(spec, parts, lambda position: line_of_row(entries(), position))


def _check_are_counts(source: Source, runs: Iterator[Lines]) -> None:
    """Refuses to replace the numbers after tokens by line numbers if they may be ids or values."""
    cells = (cell or b"nan" for lines in runs for cell in _split_counts(source, lines)[1])
    every = np.fromiter(map(float, cells), np.float64)
    rows = np.flatnonzero(~np.isnan(every))
    numbers, steps = every[rows], np.diff(every[rows])
    # Ids that are listed backwards fall as counts do, and SentencePiece lists scores.
    are_backwards = (steps == -1).all() and (numbers[-1:] <= 1).all()
    are_counts = (steps <= 0).all() and (numbers == numbers.round()).all() and not are_backwards
    are_scores = source.suffix == ".vocab" and (numbers <= 0).all()
    if not (are_counts or are_scores or np.array_equal(numbers, rows)):
        raise source.error(
            "its lines end in numbers that may be counts or values; give "
            f"{source.option('format', 'counts')} for ids by line, "
            f"{source.option('value_columns', 1)} for those numbers, "
            f"or {source.option('format', 'vocab')} if each whole line is a token"
        )


def _entries(source: Source, options: Options, *, has_numbers: bool) -> Iterator[Lines]:
    """Yields the lines that get an id. A lone number above lines of two cells must count them."""
    stated, count = None, 0
    for run in read_lines(source, options.encoding, has_cells=has_numbers):
        lines = run
        if has_numbers and run.numbers[0] == 1 and INTEGER.fullmatch(run.texts[0]):
            stated, lines = int(run.texts[0]), run[1:]
        if options.blank_lines == "error" and b"" in lines.texts:
            raise source.error(
                "the line is blank, which leaves the later ids in doubt; give "
                f"{source.option('blank_lines', 'keep')} if it takes an id, "
                f"or {source.option('blank_lines', 'skip')} if not",
                lines.numbers[lines.texts.index(b"")],
            )
        lines = lines.without_blanks() if options.blank_lines == "skip" else lines
        count += len(lines.texts)
        yield lines
    if stated not in (None, count):
        raise source.error(f"it counts {stated:,} rows, and {count:,} follow", 1)


def _decoded(source: Source, lines: Lines, cells: list[bytes]) -> list[bytes]:
    tokens = []
    for number, cell in zip(lines.numbers, cells, strict=True):
        try:
            # Whisper's vocabulary spells the empty token "=".
            tokens.append(b"" if cell == b"=" else base64.b64decode(cell, validate=True))
        except binascii.Error:
            raise source.error(f"the token {shown(cell)} is not base64", number) from None
    return tokens


def _split_counts(source: Source, lines: Lines) -> tuple[list[bytes], list[bytes]]:
    tokens, counts = [], []
    for number, line in zip(lines.numbers, lines.texts, strict=True):
        pair = split_count(line) if line else (b"", b"")
        if pair is None:
            advice = f"if each whole line is a token, give {source.option('format', 'vocab')}"
            raise source.error(f"{shown(line)} is not a token and a count; {advice}", number)
        if b"\t" not in line and pair[0].endswith(b" ") and pair[0].strip(b" "):
            problem = f"{shown(pair[0])} may or may not end in a space"
            raise source.error(f"the token {problem}; put one space or a tab after it", number)
        tokens.append(pair[0])
        counts.append(pair[1])
    return tokens, counts


def _cell_error(source: Source, lines: Lines, what: str) -> CellError:
    return lambda problem, row: source.error(f"the {what} {problem}", lines.numbers[row])


class _Object:
    """A JSON object as its pairs, because a dict would hide a repeated token."""

    def __init__(self, pairs: _Entries) -> None:
        self.pairs = pairs

    def get(self, name: str) -> Any:
        return dict(self.pairs).get(name)

    def __repr__(self) -> str:
        return "an object"


def _json(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a JSON vocabulary", "key_dtype", "value_dtype", "encoding")
    key_dtype, dtype = options.key_dtype or DType.STR, _id_dtype(options)
    if not key_dtype.is_string:
        raise bad_argument("key_dtype", "str or bytes for a JSON vocabulary", str(key_dtype))
    decoder = json.JSONDecoder(object_pairs_hook=_Object)
    entries = _json_entries(source, read_document(source, options.encoding, decoder))

    def place(position: int) -> str:
        return f"entry {position + 1}"

    def error(problem: str, position: int) -> Exception:
        return source.error(f"the id {problem}", place(position))

    for position, (token, number) in enumerate(entries):
        if not isinstance(token, str) or not is_encodable(token):
            problem = f"expected a token of whole characters; found {quoted(token)}"
            advice = "a JSON file must be a vocabulary or a list of objects"
            raise source.error(f"{problem}, and {advice}", place(position))
        if type(number) is not int:
            raise error(f"of {quoted(token)} must be an integer; found {quoted(number)}", position)
    tokens = Strings.from_bytes(key_dtype, [token.encode() for token, _ in entries])
    arrays: list[Array] = [tokens, fitted([number for _, number in entries], dtype, error)]
    return Rows(options.table_spec(key_dtype, Field("", dtype)), lambda: iter([arrays]), place)


def _json_entries(source: Source, document: Any) -> _Entries:
    """Finds the tokens and their ids in a vocab.json, a list, or a tokenizer.json."""
    if isinstance(document, list):
        return [(token, number) for number, token in enumerate(document)]
    if not isinstance(document, _Object):
        raise source.error(f"expected tokens and their ids; found {quoted(document)}")
    if not isinstance(model := document.get("model"), _Object):
        return document.pairs
    vocabulary, added = model.get("vocab"), document.get("added_tokens") or []
    if isinstance(vocabulary, _Object):
        entries = vocabulary.pairs
    elif isinstance(vocabulary, list) and all(type(p) is list and p for p in vocabulary):
        # A Unigram model lists [token, score].
        entries = [(pair[0], number) for number, pair in enumerate(vocabulary)]
    else:
        raise source.error("it looks like a tokenizer.json, but has no vocabulary at model.vocab")
    if not isinstance(added, list) or not all(isinstance(token, _Object) for token in added):
        raise source.error("its added_tokens is not a list of objects")
    # Special tokens are usually in both places.
    known = {token: number for token, number in entries if isinstance(token, str)}
    extras = [(token.get("content"), token.get("id")) for token in added]
    return entries + [pair for pair in extras if (str(pair[0]), pair[1]) not in known.items()]


READERS = {"vocab": _vocab, "counts": _counts, "tiktoken": _tiktoken, "json": _json}
