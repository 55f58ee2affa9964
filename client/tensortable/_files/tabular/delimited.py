"""Reads CSV and TSV, from one file or from parts that have the same columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain, groupby, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays.arrow_arrays import ArrowArray, flat_arrow, nested
from tensortable._files.headings import TypedHeading, unguarded
from tensortable._files.options import Options
from tensortable._files.rows import GuessedHeader
from tensortable._files.source import Source
from tensortable._files.tabular import frame
from tensortable._files.tabular.dialects import MAX_CELLS, Record, read_sample
from tensortable._files.tabular.frame import Choice, Content, Frame, are_numbered, text_per_batch
from tensortable._files.tabular.header import find_header
from tensortable._files.tabular.spellings import ABSENT, first_bytes, matches
from tensortable._files.tabular.survey import Survey
from tensortable._files.text import text_blocks
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.strings import Strings

# A spreadsheet or pandas quotes a cell only for a quote or a comma inside it.
_QUOTED_FOR_CAUSE = '"(?:[^"]|"")*(?:""|,)(?:[^"]|"")*"'


class _File:
    """One delimited file, whose rows are read as columns of text."""

    def __init__(self, source: Source, format: str, options: Options) -> None:
        self.source, self._options = source, options
        self.dialect, self.sample, error = read_sample(source, format, options)
        if error or not self.sample:
            raise error or source.error("it is empty")
        self.header = find_header(self.sample, options, source)
        self._top = top = self.header.record
        self.headings = [*[""] * (self.header.width - len(top.cells)), *top.cells] if top else None
        # A saved row may be all empty cells, or spell the header.
        self.is_saved = any(map(TypedHeading.parse, self.headings or ()))
        size = sum(len(record.text) for record in self.sample)
        self._size = text_per_batch(size, len(self.sample), self.header.width)

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yields the text below the header."""
        above = self.header.first_line - 1
        for line, block in text_blocks(self.source, self._options.encoding, self._size):
            skipped = block.splitlines(keepends=True)[:above] if above else []
            above -= len(skipped)
            if rest := block[sum(map(len, skipped)) :]:
                yield line + len(skipped), rest

    def _rows(self, line: int, block: bytes, more: Iterator[tuple[int, bytes]]) -> Iterator[Record]:
        """Yields the records that are rows, and refuses one of the wrong width."""
        top = None if self.is_saved else self._top
        for record in self.dialect.records(self.source, line, block, more):
            cells, is_whole = record.cells, len(record.cells) == self.header.width
            if record.is_blank and not (self.is_saved and is_whole):
                continue
            # Joined parts repeat their header, each with any byte-order mark.
            if top and record.text.removeprefix("\ufeff").rstrip("\r\n") == top.text.rstrip("\r\n"):
                continue
            if not is_whole:
                raise self._uneven(record)
            has_top_key = top and cells[0] == top.cells[0] and cells != top.cells
            if top and has_top_key and sorted(cells) == sorted(top.cells):
                problem = "the header is repeated with its columns in another order"
                raise self.source.error(f"{problem}; put them in one order", record.line)
            yield record

    def _uneven(self, record: Record) -> Exception:
        count, width, option = len(record.cells), self.header.width, self.source.option
        advice = "; a cell that holds the delimiter must be in quotes" * (count > width)
        if not self.dialect.has_quotes and '"' in record.text:
            advice = f"; if its cells are in quotes, give {option('format', 'csv')}"
        elif count == width + 1 and not self._options.header:
            advice += f", and a header with no cell above the keys needs {option('header', True)}"
        return self.source.error(
            f"{quoted(record.text.rstrip(), 60)} has {count} cell{'s' * (count != 1)}, and "
            f"{'the header' if self._top else 'the first row'} has {width}{advice}",
            record.line,
        )

    def record(self, row: int) -> Record:
        """Reads the file again, up to the row at a position from 0."""
        blocks = self._blocks()
        rows = (record for block in blocks for record in self._rows(*block, blocks))
        if record := next(islice(rows, row, None), None):
            return record
        raise self.source.error("it changed while it was being read")

    def columns(self, wanted: list[int]) -> Iterator[list[ArrowArray]]:
        """Yields batches of the cells at the wanted positions."""
        has_doubt = not (self.dialect.has_quotes or self._options.format)
        rows, first_quoted = 0, None
        for columns in self._split(wanted):
            for cells in columns if has_doubt else ():
                if len(opening := np.flatnonzero(first_bytes(cells) == ord('"'))):
                    has_doubt &= matches(cells, _QUOTED_FOR_CAUSE).true_count == len(opening)
                    first_quoted = first_quoted or (rows + opening[0], cells[opening[0]].as_py())
            rows += len(columns[0])
            yield columns
        if has_doubt and first_quoted:
            raise self.source.error(
                f"the quotes of {quoted(first_quoted[1])} may be part of the text or not; give "
                f"{self.source.option('format', 'tsv')} to keep them, or "
                f"{self.source.option('format', 'csv')} to take them off",
                self.record(first_quoted[0]).line,
            )
        if self.header.rows not in (None, rows):
            raise self.source.error(f"it counts {self.header.rows:,} rows, and {rows:,} follow", 1)

    def _may_repeat_top(self, block: bytes) -> bool:
        """Says whether a block has the header, or a line that starts with its first cell."""
        top = self._top.text.rstrip("\r\n").encode() if self._top else b""
        # Searches for single bytes are much the fastest, and rule out most blocks.
        if not top or not all(byte in block for byte in set(top)):
            return False
        start = b"".join(top.partition(self.dialect.delimiter.encode())[:2])
        return start in block and (top in block or b"\n" + start in b"\n" + block)

    def _split(self, wanted: list[int]) -> Iterator[list[ArrowArray]]:
        blocks, width = self._blocks(), self.header.width
        for line, block in blocks:
            is_regular = len(block) < 2 * self._size + MAX_CELLS and not self._may_repeat_top(block)
            columns = self.dialect.columns(block, width, wanted) if is_regular else None
            if columns and not _may_have_blank_row(columns):
                yield columns
                continue
            rows = self._rows(line, block, blocks)
            while batch := list(_up_to(rows, 2 * self._size)):
                texts = ([cells[index].encode() for cells in batch] for index in wanted)
                yield [flat_arrow(Strings.from_bytes(DType.STR, each)) for each in texts]


def _up_to(records: Iterator[Record], size: int) -> Iterator[list[str]]:
    """Yields the cells of records until their text reaches a size."""
    for record in records:
        yield record.cells
        if (size := size - len(record.text)) <= 0:
            return


def _may_have_blank_row(columns: list[ArrowArray]) -> bool:
    """Says whether some row starts each of these cells with white space, or has them empty."""
    masks = (first_bytes(cells) <= ord(" ") for cells in columns)
    return all(mask.any() for mask in accumulate(masks, np.logical_and))


class _Column(NamedTuple):
    """A column's name, the positions of its cells in a row, and what a typed heading states."""

    name: str
    cells: range
    stated: Content | None = None


class DelimitedFrame(Frame):
    """The columns of CSV or TSV.

    With `sample`, the first batch decides the dtypes, and `batches` raises if a later one
    needs others. Otherwise a pass over all the rows decides them.
    """

    has_cells = is_text = True

    def __init__(
        self, top: Source, parts: dict[str, Source], format: str, options: Options, sample: bool
    ) -> None:
        self._is_sampled = sample
        first = self._first = _File(next(iter(parts.values())), format, options)
        of_parts = replace(options, header=bool(first.headings), delimiter=first.dialect.delimiter)
        self._files = {
            path: first if part is first.source else _File(part, format, of_parts)
            for path, part in parts.items()
        }
        for file in self._files.values():
            if (file.headings, file.header.width) != (first.headings, first.header.width):
                raise file.source.error(f"its columns differ from those of {first.source.label}")
        self._columns = self._without_empty_columns(_columns_of(first))
        names = [column.name for column in self._columns]
        super().__init__(top, names, parts)
        self.stated |= {n: each.stated for n, each in enumerate(self._columns) if each.stated}
        self.states_its_dtypes = len(self.stated) == len(self.names)
        self.is_named = bool(first.headings) and not (names[:1] == [""] and are_numbered(names[1:]))
        if first.header.record and options.header is None and not first.is_saved:
            self.guessed_header = GuessedHeader(first.header.record.line, names)
        self._found: dict[int, Content] = {}
        self._has_empty_quotes = cache(self._reread_empty_cell)

    def _without_empty_columns(self, columns: list[_Column]) -> list[_Column]:
        """Drops those with no name and no text, as a delimiter at the end of each line leaves."""
        first, last = self._first, self._first.sample[-1].cells
        unnamed = [c for c in columns if not c.name] if first.headings else columns[1:][-1:]
        asked = [c.cells[0] for c in unnamed if not "".join(last[c.cells[0] :][:1]).strip()]
        empty = set(asked)
        for batch in chain.from_iterable(f.columns(asked) for f in self._files.values() if asked):
            pairs = zip(asked, batch, strict=True)
            empty -= {index for index, cells in pairs if matches(cells, " *").false_count}
            if not empty:
                break
        return [column for column in columns if column.cells[0] not in empty]

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        if len(choices) > frame.MAX_TEXT_COLUMNS:
            limit = f"at most {frame.MAX_TEXT_COLUMNS:,} are read"
            advice = f"choose some with {self.origin.option('value_columns')}"
            raise self.error(f"it has {len(choices):,} columns, and {limit}; {advice}")
        surveys = [Survey(self, choice) for choice in choices]
        for arrays in islice(super().batches(choices), 1 if self._is_sampled else None):
            for survey, cells in zip(surveys, arrays, strict=True):
                survey.add(cells)
        contents = [
            replace(content, has_nulls=not content.dtype.is_string and survey.count(*ABSENT) > 0)
            for survey, content in zip(surveys, self._decide(surveys), strict=True)
        ]
        self._found = {each.index: found for each, found in zip(choices, contents, strict=True)}
        return contents

    def _decide(self, surveys: list[Survey]) -> list[Content]:
        marks = {mark for each in surveys if not each.choice.is_key for mark in each.decimal_marks}
        between, quotes = self._first.dialect.delimiter, self._has_empty_quotes
        return [
            each.key_content(quotes) if each.choice.is_key else each.value_content(between, marks)
            for each in surveys
        ]

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        surveys = {
            position: Survey(self, choice)
            for position, choice in enumerate(choices)
            if self._is_sampled and choice.index in self._found
        }
        expected = [self._found[survey.choice.index] for survey in surveys.values()]
        for arrays in super().batches(choices):
            for (position, survey), content in zip(surveys.items(), expected, strict=True):
                arrays[position] = survey.add(arrays[position], content.dtype)
            if self._decide(list(surveys.values())) != expected:
                raise self.error("its later rows need other dtypes")
            yield arrays

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        columns = [self._columns[choice.index] for choice in choices]
        wanted = sorted({cell for column in columns for cell in column.cells})
        for arrays in self._files[path].columns(wanted):
            by_cell = dict(zip(wanted, arrays, strict=True))
            yield [_joined([by_cell[cell] for cell in each.cells], each.stated) for each in columns]

    def place_in_part(self, path: str, row: int) -> str:
        return f"line {self._files[path].record(row).line}"

    def _reread_empty_cell(self, index: int, row: int) -> bool:
        """Says whether an empty cell was written as two quotes."""
        path, row = self.locate(row)
        file = self._files[path]
        # With the pairs of quotes doubled, such a cell holds a quote, and the others stay apart.
        text = file.record(row).text.replace('""', '""""').encode()
        record = next(file.dialect.records(file.source, 1, text, iter(())))
        return bool(record.cells[self._columns[index].cells[0]])


def _columns_of(file: _File) -> list[_Column]:
    """Names the columns, and joins the typed headings of each vector."""
    headings = file.headings or list(map(str, range(file.header.width)))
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
            problem = f"the columns of the vector {quoted(last.name)} are not all there, in order"
            raise file.source.error(problem, file.header.first_line - 1)
        columns.append(_Column(last.name, cells, Content(last.dtype, shape)))
    return columns


def _joined(parts: list[ArrowArray], stated: Content | None) -> ArrowArray:
    """Makes one array of a column's cells, with lists for a vector."""
    cells = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    if stated and stated.dtype.is_string:
        cells = unguarded(cells, pc.replace_substring_regex)
    if stated and stated.shape:
        order = np.arange(len(cells)).reshape(len(parts), -1).T
        cells = nested(cells.take(flat_arrow(order)), (len(order), *stated.shape))
    return cells
