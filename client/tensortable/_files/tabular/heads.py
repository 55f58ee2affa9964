"""What the first lines of a delimited file say: its dialect, its header, and where rows start."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import islice

from tensortable._files.headings import TypedHeading
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.tabular.header_row import Record, find_header, is_number, usual_width
from tensortable._files.tabular.records import Dialect, count_lines

_SAMPLE_RECORDS = 100
_SAMPLE_CELLS = 50_000
_DELIMITERS = "\t;,|"
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[\t;,]*(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Head:
    dialect: Dialect
    width: int
    # None if the file has no header.
    headings: list[str] | None
    # The line of the header, or of the first row if there is none.
    top_line: int
    # Records that start above this line are not rows.
    first_line: int


def read_head(text: bytes, format: str, options: Options, origin: Origin) -> Head:
    """`text` is the start of the file, and ends with a line."""
    stated = _SEPARATOR_LINE.match(text)
    line, text = (2, text[stated.end() :]) if stated else (1, text)
    candidates = stated[1].decode() if stated else _DELIMITERS
    samples = (_sample(text, line, delimiter, format) for delimiter in candidates)
    dialect, records = max(samples, key=lambda sample: _fit(sample[0], sample[1], format))
    if not records:
        if text.strip(b" \r\n" + _DELIMITERS.encode()):
            raise origin.error("a cell opens with a quote, but does not end with one", line)
        raise origin.error("it is empty")
    start, has_header = find_header(records, options, origin)
    first = records[start]
    if not has_header:
        return Head(dialect, len(first.cells), None, first.line, first.line)
    below = first.line + count_lines(first.text)
    return Head(dialect, len(first.cells), first.cells, first.line, below)


def _sample(text: bytes, line: int, delimiter: str, format: str) -> tuple[Dialect, list[Record]]:
    # Plain TSV has no quoting, so there a quote is text unless the header is in quotes too.
    is_plain = format == "tsv" and delimiter == "\t"
    dialect = Dialect(delimiter, not is_plain or bool(re.match(rb'"[^"\t\n]*"\t"', text)))
    records = _records(text, line, dialect)
    width = usual_width(records)
    # By the header alone it might trim keys, so the first row must agree.
    rows = [record for record in records if len(record.cells) == width > 1][:2]
    is_typed = any(TypedHeading.parse(cell) for row in rows[:1] for cell in row.cells)
    spaces = [row.text.count(f"{delimiter} ".encode()) for row in rows]
    if rows and spaces[0] == width - 1 and all(spaces) and not is_typed:
        dialect = replace(dialect, is_spaced=True)
        records = _records(text, line, dialect)
    return dialect, records


def _records(text: bytes, line: int, dialect: Dialect) -> list[Record]:
    filled = (each for each in dialect.records(text, line) if not dialect.empty_row.match(each[1]))
    records, cells = [], 0
    for number, record in islice(filled, _SAMPLE_RECORDS):
        records.append(Record(number, record, dialect.cells(record)))
        cells += len(records[-1].cells)
        if cells > _SAMPLE_CELLS and len(records) > 2:
            break
    return records


def _fit(dialect: Dialect, records: list[Record], format: str) -> tuple[float, ...]:
    """How well a delimiter explains the sample. The greatest wins."""
    width = usual_width(records)
    rows = [record.cells for record in records if len(record.cells) == width > 1]
    if not rows:
        return (0, 0, 0, dialect.delimiter == ("\t" if format == "tsv" else ","), len(records))
    is_stated = all(map(TypedHeading.parse, rows[0][-1:])) and len(rows[0]) == len(records[0].cells)
    is_tabs = dialect.delimiter == "\t"
    numbers = sum(map(is_number, rows[-1])) / width
    return (1 + (is_tabs and format == "tsv") + is_stated, len(rows), is_tabs, numbers, 0)
