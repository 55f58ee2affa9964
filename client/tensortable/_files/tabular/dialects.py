"""Splits delimited text into cells, and finds its delimiter.

pyarrow splits the blocks that are regular. The standard library splits the others, as it is
strict about quotes and can name a line.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from tensortable._arrays.arrow_arrays import ArrowArray
from tensortable._files.headings import TypedHeading
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tabular.spellings import is_number
from tensortable._files.text import MAX_LINE_BYTES, text_blocks, text_head
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.limits import KIB

MAX_CELLS = 1 << 18
_SAMPLE_RECORDS, _SAMPLE_BYTES = 100, 256 * KIB
_DELIMITERS = ("\t", ";", ",", "|", "::", "\x01")
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -!#-~])"?[\t;,]*[\r\n]', re.IGNORECASE)
_SAVED_HEADER = re.compile(rb"(?:_*key|value)(?:::\w+(?:\[0\])*)?([,\t])")
# The csv module takes one character, so this stands for a longer delimiter. No text holds it.
_PLACEHOLDER = "\ud800"


class Record(NamedTuple):
    """A row or a header, with its first line's number and its text as it was written."""

    line: int
    text: str
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip(" \t") and self.text.strip() != '""'


@dataclass(frozen=True)
class Dialect:
    """The way that a file separates and quotes its cells."""

    delimiter: str
    has_quotes: bool = True
    # Whether a space follows each delimiter.
    is_spaced: bool = False

    def records(
        self, origin: Origin, line: int, block: bytes, more: Iterator[tuple[int, bytes]]
    ) -> Iterator[Record]:
        """Splits a block that starts on `line`. If it ends inside a cell, it goes on in `more`."""
        mark = self.delimiter if len(self.delimiter) == 1 else _PLACEHOLDER
        taken: list[str] = []

        def lines(block: bytes) -> Iterator[str]:
            while block:
                for text in map(bytes.decode, block.splitlines(keepends=True)):
                    if len(text) > MAX_CELLS and self._has_too_many_cells(text):
                        raise origin.error(f"a row has more than {MAX_CELLS:,} cells", line)
                    taken.append(text)
                    yield text.replace(self.delimiter, mark)
                block = next(more, (0, b""))[1] if taken else b""

        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        reader = csv.reader(
            lines(block),
            delimiter=mark,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=True,
        )
        try:
            for cells in reader:
                if mark == _PLACEHOLDER:
                    cells[:] = (cell.replace(mark, self.delimiter) for cell in cells)
                yield Record(line, "".join(taken), cells)
                line += len(taken)
                taken.clear()
        except csv.Error:
            advice = "put a cell that has quotes in quotes, and double its own"
            problem = f"a cell opens with a quote, but does not end with one; {advice}"
            raise origin.error(problem, line) from None

    def _has_too_many_cells(self, line: str) -> bool:
        if line.count(self.delimiter) < MAX_CELLS:
            return False
        unquoted = re.sub('"[^"]*"', "", line, count=2 * MAX_CELLS) if self.has_quotes else line
        return unquoted.count(self.delimiter) >= MAX_CELLS

    def columns(self, block: bytes, width: int, wanted: list[int]) -> list[ArrowArray] | None:
        """Splits a block with pyarrow into the wanted columns, or gives None if it is irregular."""
        if self.is_spaced or len(self.delimiter.encode()) > 1:
            return None
        # The first line feed keeps Arrow from taking a key's start for a byte-order mark.
        block = b"\n%s\n" % block
        if self.has_quotes and b'"' in block and not self._are_quotes_in_place(block):
            return None
        every, names = list(map(str, range(width))), list(map(str, wanted))
        quote, types = self.has_quotes and '"', dict.fromkeys(names, pa.large_string())
        reading = ReadOptions(use_threads=False, block_size=len(block), column_names=every)
        parsing = ParseOptions(delimiter=self.delimiter, quote_char=quote, newlines_in_values=True)
        converting = ConvertOptions(check_utf8=False, column_types=types, include_columns=names)
        try:
            table = read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        return [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table]

    def _are_quotes_in_place(self, block: bytes) -> bool:
        """Says whether each quote opens a cell, closes one or is doubled. Arrow lets any pass."""
        data = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        neighbours = data[quotes[::2] - 1].tobytes() + data[quotes[1::2] + 1].tobytes()
        allowed = f'"\r\n{self.delimiter}'.encode()
        return len(quotes) % 2 == 0 and not neighbours.translate(None, allowed)


class Sample(NamedTuple):
    """The first records that are not blank, and the error that cut them short, if any did."""

    dialect: Dialect
    records: list[Record]
    error: InvalidArgumentError | None


def read_sample(source: Source, format: str, options: Options) -> Sample:
    """Reads the start of a file in the dialect that explains it best."""
    head, default = text_head(source, options.encoding), "\t" if format == "tsv" else ","
    candidates = [each for each in _DELIMITERS if each == default or each.encode() in head]
    if stated := _SEPARATOR_LINE.match(head) or _SAVED_HEADER.match(head):
        candidates = [stated[1].decode()]

    def read(delimiter: str) -> Sample:
        # These have no quoting, so a quote is text unless the first cells are in quotes too.
        is_plain = delimiter == default == "\t" or (len(delimiter) > 1 and options.format != "csv")
        is_quoted = re.match(rb'"[^"\n]*"(%s|\r?\n)"' % re.escape(delimiter.encode()), head)
        sample = _read(source, Dialect(delimiter, not is_plain or bool(is_quoted)), options)
        if _is_spaced(sample.records, delimiter):
            return _read(source, replace(sample.dialect, is_spaced=True), options)
        return sample

    def fit(sample: Sample) -> tuple[float, ...]:
        width, delimiter = usual_width(sample.records), sample.dialect.delimiter
        rows = [record.cells[:100] for record in sample.records if len(record.cells) == width > 1]
        numbers = sum(map(is_number, rows[-1])) / len(rows[-1]) if rows else 0
        is_tabs = bool(rows) and delimiter == "\t"
        return is_tabs and format == "tsv", len(rows), is_tabs, numbers, delimiter == default

    return max(map(read, [options.delimiter] if options.delimiter else candidates), key=fit)


def _read(source: Source, dialect: Dialect, options: Options) -> Sample:
    blocks, size = text_blocks(source, options.encoding, _SAMPLE_BYTES), 0
    records: list[Record] = []
    try:
        for record in chain.from_iterable(dialect.records(source, *b, blocks) for b in blocks):
            if len(records) == _SAMPLE_RECORDS or (len(records) > 2 and size > _SAMPLE_BYTES):
                break
            is_note = record.line == 1 and _SEPARATOR_LINE.match(record.text.encode())
            if not (record.is_blank or is_note):
                records.append(record)
                size += len(record.text)
    except InvalidArgumentError as error:
        return Sample(dialect, records, error)
    return Sample(dialect, records, None)


def _is_spaced(records: list[Record], delimiter: str) -> bool:
    """Says whether a space follows each delimiter in both of the first two rows."""
    width = usual_width(records)
    rows = [record for record in records if len(record.cells) == width > 1][:2]
    spaces = [row.text.count(f"{delimiter} ") for row in rows]
    is_spaced = bool(rows) and spaces[0] == width - 1 and all(spaces)
    return is_spaced and not any(map(TypedHeading.parse, rows[0].cells))


def usual_width(records: list[Record]) -> int:
    """Returns the commonest number of cells, and the larger one of a tie."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)
