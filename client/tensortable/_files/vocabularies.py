"""Vocabularies with a token to a line, alone or with a count. Its id is its line, from 0."""

from __future__ import annotations

from collections.abc import Iterator

from tensortable._files.lines import Lines, line_of_row, read_lines, shown, to_tokens
from tensortable._files.numerals import INTEGER, NUMBER, CellError, fitted, parse_numbers
from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.parameters import bad_argument

_OPTIONS = ("key_dtype", "value_dtype", "blank_lines", "encoding")


def read_vocabulary(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a vocabulary", *_OPTIONS)
    return _rows(source, options, id_dtype(options), has_counts=False)


def read_counts(source: Source, options: Options) -> Rows:
    """With the second column as `value_columns`, the numbers are the values."""
    options.allow_only(source, "tokens with counts", *_OPTIONS, "key_column", "value_columns")
    if options.key_column not in (None, 0):
        raise bad_argument("key_column", "0 for tokens with counts", options.key_column)
    if options.value_columns is None:
        return _rows(source, options, id_dtype(options), has_counts=True)
    if options.value_columns != (1,):
        raise bad_argument("value_columns", "1 for tokens with counts", options.value_columns)
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not (dtype.is_integer or dtype.is_float):
        raise bad_argument("value_dtype", "a number's dtype for counts", str(dtype))
    return _rows(source, options, dtype, has_counts=True)


def id_dtype(options: Options) -> DType:
    dtype = options.value_dtype or DType.INT64
    if not isinstance(dtype, DType) or not dtype.is_integer:
        raise bad_argument("value_dtype", "an integer dtype for a vocabulary's ids", str(dtype))
    return dtype


def to_keys(source: Source, lines: Lines, cells: list[bytes], dtype: DType) -> Array:
    if dtype.is_string:
        return to_tokens(source, lines, cells, dtype)
    error = _cell_error(source, lines, "key")
    keys = parse_numbers(cells, dtype, error)
    for row, (key, cell) in enumerate(zip(keys.tolist(), cells, strict=True)):
        if b"%d" % key != cell:
            raise error(f"{shown(cell)} would become {key} as {dtype}; load it as str", row)
    return keys


def split_count(line: bytes) -> tuple[bytes, bytes] | None:
    """The token and the number after it."""
    line = line.rstrip(b" \t")
    token, separator, count = line.rpartition(b"\t" if b"\t" in line else b" ")
    return (token, count) if separator and NUMBER.fullmatch(count) else None


def _rows(source: Source, options: Options, dtype: DType, *, has_counts: bool) -> Rows:
    key_dtype = options.key_dtype or DType.STR

    def entries() -> Iterator[Lines]:
        return _entries(source, options, has_counts=has_counts)

    def parts() -> Iterator[list[Array]]:
        first_id = 0
        for lines in entries():
            tokens, counts = _split_counts(source, lines) if has_counts else (lines.texts, [])
            if options.value_columns is None:
                ids = range(first_id, first_id + len(tokens))
                values = fitted(ids, dtype, _cell_error(source, lines, "id"))
            elif options.value_dtype or dtype.is_float or all(map(INTEGER.fullmatch, counts)):
                values = parse_numbers(counts, dtype, _cell_error(source, lines, "value"))
            else:
                raise Reread(_rows(source, options, DType.FLOAT64, has_counts=True))
            yield [to_keys(source, lines, tokens, key_dtype), values]
            first_id += len(tokens)

    spec = options.table_spec(key_dtype, Field("", dtype))
    return Rows(spec, parts, lambda position: line_of_row(entries(), position))


def _entries(source: Source, options: Options, *, has_counts: bool) -> Iterator[Lines]:
    for lines in read_lines(source, options.encoding, has_cells=has_counts):
        if options.blank_lines == "error" and b"" in lines.texts:
            raise source.error(
                "the line is blank, which leaves the later ids in doubt; give "
                f"{source.option('blank_lines', 'keep')} if it takes an id, "
                f"or {source.option('blank_lines', 'skip')} if not",
                lines.numbers[lines.texts.index(b"")],
            )
        yield lines.without_blanks() if options.blank_lines == "skip" else lines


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
