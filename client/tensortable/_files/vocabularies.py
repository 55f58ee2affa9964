"""Reads vocabularies: lines of a token alone or with a number, and JSON."""

import base64
import binascii
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensortable._files.json_documents import read_document
from tensortable._files.numerals import INTEGER, NUMBER, fitted, parse_numbers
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

_NOUNS = {"vocab": "a vocabulary", "counts": "tokens with counts", "tiktoken": "tiktoken"}
FORMATS = (*_NOUNS, "json")
_Entries: TypeAlias = list[tuple[Any, Any]]


def read(source: Source, format: str, options: Options) -> Rows:
    """Reads a table from token to id, or to the number after it if `value_columns` asks."""
    if format == "json":
        return _read_json(source, options)
    allowed = ("key_dtype", "value_dtype", "blank_lines", "encoding")
    columns = ("key_column", "value_columns") if format == "counts" else ()
    options.allow_only(source, _NOUNS[format], *allowed, *columns)
    if options.key_column not in (None, 0):
        raise bad_argument("key_column", "0 for tokens with counts", options.key_column)
    if options.value_columns not in (None, (1,)):
        raise bad_argument("value_columns", "1 for tokens with counts", options.value_columns)
    has_floats = options.value_columns and getattr(options.value_dtype, "is_float", False)
    default = DType.FLOAT64 if has_floats else DType.INT64
    dtype = options.dtype_like("value_dtype", default, _NOUNS[format])
    # Many of tiktoken's tokens are not whole characters.
    key_dtype = options.key_dtype_or(DType.BYTES if format == "tiktoken" else DType.STR)
    has_numbers, keeps_numbers = format != "vocab", format == "tiktoken" or options.value_columns
    blank_lines = "skip" if format == "tiktoken" else options.blank_lines
    entries = partial(_entries, source, options.encoding, blank_lines, has_numbers=has_numbers)
    if format == "counts" and not (options.format or keeps_numbers):
        _check_are_counts(source, entries())

    def parts() -> Iterator[list[Array]]:
        first_id = 0
        for lines in entries():
            tokens, numbers = _split_counts(lines) if has_numbers else (lines.texts, [])
            if format == "tiktoken":
                tokens = _decoded(lines, tokens)
            elif keeps_numbers and not (
                options.value_dtype or all(map(INTEGER.fullmatch, numbers))
            ):
                raise Reread(
                    lambda: read(source, format, replace(options, value_dtype=DType.FLOAT64))
                )
            if keeps_numbers:
                values = parse_numbers(numbers, dtype, "value", lines.error)
            else:
                values = fitted(range(first_id, first_id + len(tokens)), dtype, "id", lines.error)
            yield [to_keys(lines, tokens, key_dtype), values]
            first_id += len(tokens)

    spec = options.table_spec(key_dtype, Field("", dtype))
    return Rows(spec, parts, partial(line_of_row, entries))


def to_keys(lines: Lines, cells: list[bytes], dtype: DType) -> Array:
    """Makes keys of one cell from each line."""
    if dtype.is_string:
        tokens, option = Strings.from_bytes(dtype, cells), lines.source.option
        if dtype is DType.STR and (row := tokens.first_invalid_utf8()) is not None:
            ways = f"such as {option('encoding', 'cp1252')} or {option('key_dtype', 'bytes')}"
            problem = f"the token {quoted(cells[row])} is not UTF-8"
            raise lines.error(f"{problem}; give an option {ways}", row)
        return tokens
    keys = parse_numbers(cells, dtype, "key", lines.error)
    for row, (key, cell) in enumerate(zip(keys.tolist(), cells, strict=True)):
        if b"%d" % key != cell:
            problem = f"the key {shown(cell)} would become {key} as {dtype}"
            raise lines.error(f"{problem}; load it as str", row)
    return keys


def split_count(line: bytes) -> tuple[bytes, bytes] | None:
    """Splits a line into its token and the number after it, if it has one."""
    line = line.rstrip(b" \t")
    token, separator, count = line.rpartition(b"\t" if b"\t" in line else b" ")
    return (token, count) if separator and NUMBER.fullmatch(count) else None


def _check_are_counts(source: Source, runs: Iterator[Lines]) -> None:
    """Refuses to replace the numbers after tokens by line numbers if they may be ids or values."""
    cells = (cell or b"nan" for lines in runs for cell in _split_counts(lines)[1])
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


def _entries(
    source: Source, encoding: str | None, blank_lines: str, *, has_numbers: bool
) -> Iterator[Lines]:
    """Yields the lines that get an id. A lone number above lines of two cells must count them."""
    stated, count = None, 0
    for run in read_lines(source, encoding, has_cells=has_numbers):
        lines = run
        if has_numbers and run.numbers[0] == 1 and INTEGER.fullmatch(run.texts[0]):
            stated, lines = int(run.texts[0]), run[1:]
        if blank_lines == "error" and b"" in lines.texts:
            raise source.error(
                "the line is blank, which leaves the later ids in doubt; give "
                f"{source.option('blank_lines', 'keep')} if it takes an id, "
                f"or {source.option('blank_lines', 'skip')} if not",
                lines.numbers[lines.texts.index(b"")],
            )
        lines = lines.without_blanks() if blank_lines == "skip" else lines
        count += len(lines.texts)
        yield lines
    if stated not in (None, count):
        raise source.error(f"it counts {stated:,} rows, and {count:,} follow", 1)


def _decoded(lines: Lines, cells: list[bytes]) -> list[bytes]:
    tokens = []
    for row, cell in enumerate(cells):
        try:
            # Whisper's vocabulary spells the empty token "=".
            tokens.append(b"" if cell == b"=" else base64.b64decode(cell, validate=True))
        except binascii.Error:
            raise lines.error(f"the token {shown(cell)} is not base64", row) from None
    return tokens


def _split_counts(lines: Lines) -> tuple[list[bytes], list[bytes]]:
    tokens, counts = [], []
    for row, line in enumerate(lines.texts):
        if not (pair := split_count(line) if line else (b"", b"")):
            advice = f"if each whole line is a token, give {lines.source.option('format', 'vocab')}"
            raise lines.error(f"{shown(line)} is not a token and a count; {advice}", row)
        if b"\t" not in line and pair[0].endswith(b" "):
            check_last_space(lines, row, pair[0])
        tokens.append(pair[0])
        counts.append(pair[1])
    return tokens, counts


def check_last_space(lines: Lines, row: int, token: bytes) -> None:
    """Refuses a token whose last space may only be part of the gap before its numbers."""
    if token.endswith(b" ") and token.strip(b" "):
        problem = f"the token {shown(token)} may or may not end in a space"
        raise lines.error(f"{problem}; put one space or a tab after it", row)


def _read_json(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a JSON vocabulary", "key_dtype", "value_dtype", "encoding")
    key_dtype = options.dtype_like("key_dtype", DType.STR, "a JSON vocabulary")
    dtype = options.dtype_like("value_dtype", DType.INT64, "a JSON vocabulary")
    # An object is kept as a tuple of its pairs, because a dict would hide a repeated token.
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    entries = _json_entries(source, read_document(source, options.encoding, decoder))

    def error(problem: str, position: int) -> Exception:
        return source.error(problem, f"entry {position + 1}")

    for position, (token, number) in enumerate(entries):
        if not isinstance(token, str) or not is_encodable(token):
            problem = f"expected a token of whole characters; found {_shown_json(token)}"
            advice = "a JSON file must be a vocabulary or a list of objects"
            raise error(f"{problem}, and {advice}", position)
        if type(number) is not int:
            problem = f"the id of {quoted(token)} must be an integer"
            raise error(f"{problem}; found {_shown_json(number)}", position)
    tokens = Strings.from_bytes(key_dtype, [token.encode() for token, _ in entries])
    arrays: list[Array] = [tokens, fitted([number for _, number in entries], dtype, "id", error)]
    spec = options.table_spec(key_dtype, Field("", dtype))
    return Rows(spec, lambda: iter([arrays]), lambda position: f"entry {position + 1}")


def _shown_json(value: Any) -> str:
    return "an object" if isinstance(value, tuple) else quoted(value)


def _json_entries(source: Source, document: Any) -> _Entries:
    """Finds the tokens and their ids in a vocab.json, a list, or a tokenizer.json."""
    if isinstance(document, list):
        return [(token, number) for number, token in enumerate(document)]
    if not isinstance(document, tuple):
        raise source.error(f"expected tokens and their ids; found {quoted(document)}")
    if not isinstance(model := dict(document).get("model"), tuple):
        return list(document)
    vocabulary, added = dict(model).get("vocab"), dict(document).get("added_tokens") or []
    if isinstance(vocabulary, tuple):
        entries = list(vocabulary)
    elif isinstance(vocabulary, list) and all(type(p) is list and p for p in vocabulary):
        # A Unigram model lists [token, score].
        entries = [(pair[0], number) for number, pair in enumerate(vocabulary)]
    else:
        raise source.error("it looks like a tokenizer.json, but has no vocabulary at model.vocab")
    if not isinstance(added, list) or not all(isinstance(token, tuple) for token in added):
        raise source.error("its added_tokens is not a list of objects")
    # Special tokens are usually in both places.
    known = {token: number for token, number in entries if isinstance(token, str)}
    extras = [(token.get("content"), token.get("id")) for token in map(dict, added)]
    return entries + [pair for pair in extras if (str(pair[0]), pair[1]) not in known.items()]
