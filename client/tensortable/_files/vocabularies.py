"""Reads vocabularies that have a token to a line, alone or with a number."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensortable._files.numerals import INTEGER, NUMBER, CellError, fitted, parse_numbers
from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._files.text import Lines, line_of_row, read_lines, shown
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings

_OPTIONS = ("key_dtype", "value_dtype", "blank_lines", "encoding")


def read_vocabulary(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a vocabulary", *_OPTIONS)
    return _rows(source, options, id_dtype(options), "vocab")


def read_counts(source: Source, options: Options) -> Rows:
    """Reads tokens with numbers, which are the values only if `value_columns` asks for them."""
    options.allow_only(source, "tokens with counts", *_OPTIONS, "key_column", "value_columns")
    if options.key_column not in (None, 0):
        raise bad_argument("key_column", "0 for tokens with counts", options.key_column)
    if options.value_columns is None:
        return _rows(source, options, id_dtype(options), "counts")
    if options.value_columns != (1,):
        raise bad_argument("value_columns", "1 for tokens with counts", options.value_columns)
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not (dtype.is_integer or dtype.is_float):
        raise bad_argument("value_dtype", "a number's dtype for counts", str(dtype))
    return _rows(source, options, dtype, "counts")


def read_tiktoken(source: Source, options: Options) -> Rows:
    """Reads lines of a token in base64 and its id. Many such tokens are not whole characters."""
    options.allow_only(source, "tiktoken", *_OPTIONS)
    dtype, key_dtype = id_dtype(options), options.key_dtype or DType.BYTES
    options = replace(options, key_dtype=key_dtype, value_dtype=dtype, value_columns=(1,))
    return _rows(source, replace(options, blank_lines="skip"), dtype, "tiktoken")


def id_dtype(options: Options) -> DType:
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not dtype.is_integer:
        raise bad_argument("value_dtype", "an integer dtype for a vocabulary's ids", str(dtype))
    return dtype


def to_keys(source: Source, lines: Lines, cells: list[bytes], dtype: DType) -> Array:
    """Makes keys of one cell from each line."""
    if dtype.is_string:
        tokens = Strings.from_bytes(dtype, cells)
        if dtype is DType.STR and (row := tokens.first_invalid_utf8()) is not None:
            raise source.error(
                f"the token {quoted(cells[row])} is not UTF-8; name the file's encoding, such as "
                f"{source.option('encoding', 'cp1252')}, or give "
                f"{source.option('key_dtype', 'bytes')}",
                lines.numbers[row],
            )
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
        first_id, check = 0, _CountCheck(source)
        for lines in entries():
            tokens, numbers = _split_counts(source, lines) if has_numbers else (lines.texts, [])
            if format == "tiktoken":
                tokens = _decoded(source, lines, tokens)
            if options.value_columns is None:
                ids = range(first_id, first_id + len(tokens))
                values = fitted(ids, dtype, _cell_error(source, lines, "id"))
                if has_numbers and not options.format:
                    check.add(lines, numbers, first_id)
            elif options.value_dtype or dtype.is_float or all(map(INTEGER.fullmatch, numbers)):
                values = parse_numbers(numbers, dtype, _cell_error(source, lines, "value"))
            else:
                raise Reread(lambda: _rows(source, options, DType.FLOAT64, format))
            yield [to_keys(source, lines, tokens, key_dtype), values]
            first_id += len(tokens)
        check.finish()

    spec = options.table_spec(key_dtype, Field("", dtype))
    return Rows(spec, parts, lambda position: line_of_row(entries(), position))


class _CountCheck:
    """Refuses to replace the numbers after tokens by line numbers if they may be ids or values."""

    def __init__(self, source: Source) -> None:
        self._source, self._last = source, np.zeros(0)
        self._are_line_ids = self._are_counts = self._fall_by_one = True
        # SentencePiece lists scores, which are never above zero.
        self._are_scores = source.suffix == ".vocab"

    def add(self, lines: Lines, cells: list[bytes], first_id: int) -> None:
        rows = [row for row, cell in enumerate(cells) if cell]
        numbers = np.array([float(cells[row]) for row in rows])
        known = np.concatenate([self._last, numbers])
        self._last = known[-1:]
        self._are_line_ids &= np.array_equal(numbers - first_id, rows)
        self._are_scores &= bool((numbers <= 0).all())
        self._are_counts &= bool((known[1:] <= known[:-1]).all() and (known == known.round()).all())
        self._fall_by_one &= np.array_equal(known[1:], known[:-1] - 1)
        if not (self._are_line_ids or self._are_counts or self._are_scores):
            raise self._refusal(f", such as {shown(lines.texts[rows[-1]])},")

    def finish(self) -> None:
        """Refuses ids that are listed backwards, which fall as counts do."""
        is_settled = self._are_line_ids or self._are_scores
        if self._fall_by_one and not is_settled and self._last[0] <= 1:
            raise self._refusal("")

    def _refusal(self, example: str) -> Exception:
        option = self._source.option
        return self._source.error(
            f"its lines{example} end in numbers that may be counts or values; give "
            f"{option('format', 'counts')} for ids by line, {option('value_columns', 1)} for "
            f"those numbers, or {option('format', 'vocab')} if each whole line is a token"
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
