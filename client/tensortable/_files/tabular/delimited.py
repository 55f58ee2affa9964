"""CSV and TSV. One pass decides the dtypes, and a second reads the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tensortable._files.arrow_arrays import ArrowArray
from tensortable._files.headings import TypedHeading, unguarded
from tensortable._files.options import Options
from tensortable._files.rows import GuessedHeader
from tensortable._files.source import Source
from tensortable._files.tabular.frame import Choice, Content, Frame, are_numbered
from tensortable._files.tabular.heads import read_head
from tensortable._files.tabular.quotes import QuoteWatch
from tensortable._files.tabular.records import MAX_RECORD_BYTES, count_lines, whole_records
from tensortable._files.tabular.spellings import matches
from tensortable._files.tabular.survey import Survey
from tensortable._files.tabular.totals import check_last_row
from tensortable._files.text import text_blocks
from tensortable_core.errors import quoted
from tensortable_core.limits import MIB


@dataclass(frozen=True)
class _Column:
    name: str
    # Which of a row's cells it has: several, for a vector.
    cells: range
    # What a typed heading says.
    stated: Content | None = None


class DelimitedFrame(Frame):
    has_cells = True

    def __init__(self, source: Source, format: str, options: Options) -> None:
        self.origin, self._source, self._encoding = source, source, options.encoding
        self._head = head = read_head(self._first_lines(), format, options, source)
        self._are_quotes_in_doubt = not (head.dialect.has_quotes or options.format)
        columns = self._columns_of(head.headings)
        # A saved row may well be an empty key with an empty value.
        self._keeps_empty_cells = any(column.stated for column in columns)
        self._columns = self._without_empty_columns(columns)
        self.names = [column.name for column in self._columns]
        is_pandas_matrix = self.names[:1] == [""] and are_numbered(self.names[1:])
        self.is_named = head.headings is not None and not is_pandas_matrix
        self.states_its_dtypes = all(column.stated for column in self._columns)
        if head.headings and options.header is None and not any(each.stated for each in columns):
            self.guessed_header = GuessedHeader(head.top_line, self.names)

    def _first_lines(self) -> bytes:
        text = b""
        for block in text_blocks(self._source, self._encoding):
            if len(text) > MAX_RECORD_BYTES or (len(text) > MIB // 2 and count_lines(text) > 8):
                return text
            text += block
        return text + b"\n"

    def _columns_of(self, headings: list[str] | None) -> list[_Column]:
        if headings is None:
            return [
                _Column(str(index), range(index, index + 1)) for index in range(self._head.width)
            ]
        parsed = list(map(TypedHeading.parse, headings))

        def vector_of(index: int) -> object:
            typed = parsed[index]
            return (typed.name, typed.dtype) if typed and typed.position else index

        columns = []
        for _, group in groupby(range(len(headings)), vector_of):
            indices = list(group)
            cells, last = range(indices[0], indices[-1] + 1), parsed[indices[-1]]
            if last is None:
                columns.append(_Column(headings[cells.start].strip(), cells))
                continue
            shape = tuple(index + 1 for index in last.position)
            positions = [typed.position for index in cells if (typed := parsed[index])]
            if math.prod(shape) != len(cells) or positions != list(np.ndindex(shape)):
                problem = (
                    f"the columns of the vector {quoted(last.name)} are not all there, in order"
                )
                raise self.origin.error(problem, self._head.first_line - 1)
            columns.append(_Column(last.name, cells, Content(last.dtype, shape)))
        return columns

    def _without_empty_columns(self, columns: list[_Column]) -> list[_Column]:
        """Those with no name and no cells, as a delimiter at the end of each line leaves."""
        unnamed = {each for each in columns if not each.name}
        empty = unnamed if self._head.headings else {*columns[1:][-1:]}
        for table in self._tables([column.cells.start for column in empty]) if empty else ():
            empty = {
                column
                for column in empty
                if pc.all(matches(table[str(column.cells.start)], " *")).as_py()
            }
            if not empty:
                break
        return [column for column in columns if column not in empty]

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        surveys = {
            choice.index: (choice, Survey(self, choice))
            for choice in choices
            if not self._columns[choice.index].stated
        }
        self._survey(list(surveys.values()))
        values = (survey for choice, survey in surveys.values() if not choice.is_key)
        marks = {mark for survey in values for mark in survey.decimal_marks}

        def content(choice: Choice) -> Content:
            if stated := self._columns[choice.index].stated:
                return stated
            if choice.dtype and (choice.is_key or choice.dtype.is_string):
                return Content(choice.dtype)
            survey = surveys[choice.index][1]
            if choice.is_key:
                return survey.key_content(lambda row: self._has_empty_quotes(choice, row))
            return survey.value_content(self._head.dialect.delimiter, marks)

        contents = list(map(content, choices))
        if choices[0].is_key and choices[0].index in surveys and not choices[0].dtype:
            check_last_row(self, choices, contents, surveys[choices[0].index][1].last)
        return contents

    def _survey(self, surveys: list[tuple[Choice, Survey]]) -> None:
        quotes, row = QuoteWatch(), 0
        for arrays in self.batches([choice for choice, _ in surveys]) if surveys else ():
            for (_, survey), cells in zip(surveys, arrays, strict=True):
                survey.add(cells)
                if self._are_quotes_in_doubt:
                    quotes.add(cells, row)
            row += len(arrays[0])
        if quotes.first and not quotes.are_text:
            raise self.error(
                f"the quotes of {quoted(quotes.first[1])} may be part of the text or not; give "
                f"{self.origin.option('format', 'tsv')} to keep them, or "
                f"{self.origin.option('format', 'csv')} to take them off",
                quotes.first[0],
            )

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        columns = [self._columns[choice.index] for choice in choices]
        for table in self._tables(sorted({cell for column in columns for cell in column.cells})):
            yield [_array_of(table, column) for column in columns]

    def place(self, row: int) -> str:
        return f"line {self._record(row)[0]}"

    def _has_empty_quotes(self, choice: Choice, row: int) -> bool:
        """For a cell that is known to be empty."""
        cells = self._head.dialect.cells(self._record(row)[1], keep_quotes=True)
        return bool(cells[self._columns[choice.index].cells.start])

    def _record(self, row: int) -> tuple[int, bytes]:
        for line, text in self._runs():
            records = list(self._rows(line, text))
            if row < len(records):
                return records[row]
            row -= len(records)
        raise self.origin.error("it changed while it was being read")

    def _runs(self) -> Iterator[tuple[int, bytes]]:
        """Of the records below the header, each with the line that it starts on."""
        blocks = text_blocks(self._source, self._encoding)
        dialect, first_line = self._head.dialect, self._head.first_line
        for line, text in whole_records(blocks, dialect, self.origin):
            records = dialect.records(text, line)
            above = b"".join(each[1] for each in takewhile(lambda r: r[0] < first_line, records))
            yield line + count_lines(above), text[len(above) :]

    def _rows(self, line: int, text: bytes) -> Iterator[tuple[int, bytes]]:
        dialect = self._head.dialect
        for number, record in dialect.records(text, line):
            is_row = not dialect.empty_row.match(record) or (
                self._keeps_empty_cells and len(dialect.cells(record)) == self._head.width > 1
            )
            if is_row:
                yield number, record

    def _tables(self, cells: list[int]) -> Iterator[Any]:
        """Arrow tables of text, whose columns are named by number."""
        head, dialect = self._head, self._head.dialect
        names = list(map(str, cells))
        parsing = csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.has_quotes else False,
            newlines_in_values=True,
        )
        converting = csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string()), include_columns=names
        )
        for line, text in self._runs():
            rows = text
            if dialect.may_have_empty_rows(text):
                rows = b"".join(record for _, record in self._rows(line, text))
            if not rows:
                continue
            # The line feed keeps Arrow from taking a key's first character for a byte-order mark.
            rows = b"\n" + dialect.without_spaces(rows)
            reading = csv.ReadOptions(
                use_threads=False,
                block_size=len(rows) + 1,
                column_names=list(map(str, range(head.width))),
            )
            try:
                yield csv.read_csv(pa.BufferReader(rows), reading, parsing, converting)
            except pa.ArrowInvalid as error:
                raise self._uneven(line, text, error) from None

    def _uneven(self, line: int, text: bytes, error: Exception) -> Exception:
        head = self._head
        for number, record in self._rows(line, text):
            if (count := len(head.dialect.cells(record))) != head.width:
                model = "the header" if head.headings else "the first row"
                advice = "a cell that holds the delimiter must be in quotes" * (count > head.width)
                if not head.dialect.has_quotes and b'"' in record:
                    advice = (
                        f"if its cells are in quotes, give {self.origin.option('format', 'csv')}"
                    )
                return self.origin.error(
                    f"{quoted(record.decode().rstrip(), 60)} has {count} cell{'s' * (count != 1)}, "
                    f"and {model} has {head.width}{'; ' * bool(advice)}{advice}",
                    number,
                )
        return self.origin.error(f"it cannot be parsed: {quoted(str(error), 200)}", line)


def _array_of(table: Any, column: _Column) -> ArrowArray:
    parts = [chunk for cell in column.cells for chunk in table[str(cell)].chunks]
    cells = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    if not column.stated:
        return cells
    if column.stated.dtype.is_string:
        cells = unguarded(cells, pc.replace_substring_regex)
    if column.stated.shape:
        cells = cells.take(np.arange(len(cells)).reshape(len(column.cells), -1).T.ravel())
    for size in reversed(column.stated.shape):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells
