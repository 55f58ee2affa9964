"""What the first lines of a delimited file say: its dialect, its header, and where rows start."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import NamedTuple

from tensortable._files.headings import TypedHeading
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.tabular.records import Dialect, count_lines
from tensortable._files.tabular.spellings import NOT_TEXT, Spelling
from tensortable_core.errors import quoted

_SAMPLE_RECORDS = 100
_SAMPLE_CELLS = 50_000
_DELIMITERS = "\t;,|"
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[\t;,]*(?:\r\n?|\n)', re.IGNORECASE)
_NOT_TEXT = re.compile(NOT_TEXT)
_ABSENT = re.compile(rf"\s*(?:{Spelling.NULL.value})?\s*")
_NUMERIC_START = re.compile(r"[-+.]?[0-9]")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
# Over a column of text, only its wording can show that a cell is a name.
_HEADER_WORD = re.compile(
    "(?i:account|address|alias|brand|category|city|class|code|colou?r|country|currency|customer"
    "|description|domain|email|entity|feature|file|group|id|idx|index|input|item|k|keys?|kind|label"
    "|lang|language|lemma|name|output|path|product|query|region|segment|sku|slug|source|src|state"
    "|status|symbol|synonym|tag|target|term|text|tgt|title|token|type|uid|url|user|userid|username"
    "|uuid|v|val|values?|word|zip|[a-z_]+[ _](id|key|name|code|type))|[a-z]+(Id|ID|Name)"
)


class _Record(NamedTuple):
    line: int
    text: bytes
    cells: list[str]


@dataclass(frozen=True)
class Head:
    dialect: Dialect
    width: int
    # None if the file has no header.
    headings: list[str] | None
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
    start, has_header = _find_header(records, options, origin)
    first = records[start]
    if not has_header:
        return Head(dialect, len(first.cells), None, first.line)
    return Head(dialect, len(first.cells), first.cells, first.line + count_lines(first.text))


def _sample(text: bytes, line: int, delimiter: str, format: str) -> tuple[Dialect, list[_Record]]:
    # Plain TSV has no quoting, so there a quote is text unless the header is in quotes too.
    is_plain = format == "tsv" and delimiter == "\t"
    dialect = Dialect(delimiter, not is_plain or bool(re.match(rb'"[^"\t\n]*"\t"', text)))
    records = _records(text, line, dialect)
    width = _usual_width(records)
    # By the header alone it might trim keys, so the first row must agree.
    rows = [record for record in records if len(record.cells) == width > 1][:2]
    is_typed = any(TypedHeading.parse(cell) for row in rows[:1] for cell in row.cells)
    spaces = [row.text.count(f"{delimiter} ".encode()) for row in rows]
    if rows and spaces[0] == width - 1 and all(spaces) and not is_typed:
        dialect = replace(dialect, is_spaced=True)
        records = _records(text, line, dialect)
    return dialect, records


def _records(text: bytes, line: int, dialect: Dialect) -> list[_Record]:
    filled = (each for each in dialect.records(text, line) if not dialect.empty_row.match(each[1]))
    records, cells = [], 0
    for number, record in islice(filled, _SAMPLE_RECORDS):
        records.append(_Record(number, record, dialect.cells(record)))
        cells += len(records[-1].cells)
        if cells > _SAMPLE_CELLS and len(records) > 2:
            break
    return records


def _usual_width(records: list[_Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(dialect: Dialect, records: list[_Record], format: str) -> tuple[float, ...]:
    """How well a delimiter explains the sample. The greatest wins."""
    width = _usual_width(records)
    rows = [record.cells for record in records if len(record.cells) == width > 1]
    if not rows:
        return (0, 0, 0, dialect.delimiter == ("\t" if format == "tsv" else ","), len(records))
    is_stated = all(map(TypedHeading.parse, rows[0][-1:])) and len(rows[0]) == len(records[0].cells)
    is_tabs = dialect.delimiter == "\t"
    numbers = sum(map(_is_number, rows[-1])) / width
    return (1 + (is_tabs and format == "tsv") + is_stated, len(rows), is_tabs, numbers, 0)


def _find_header(records: list[_Record], options: Options, origin: Origin) -> tuple[int, bool]:
    """The position of the table's first record, and whether that is a header."""
    if options.header is False:
        return 0, False
    width = _usual_width(records)
    start = len(list(takewhile(lambda record: _is_title(record.cells, width), records[:-1])))
    # Only a header shows that what is above it is no row.
    if start and len(records[start].cells) == width:
        # Several cells may be the true header, over rows that are wider than it.
        is_doubtful = any(
            sum(map(bool, cells)) > 1 and not _is_comment(cells, width)
            for *_, cells in records[:start]
        )
        is_told = options.header and not is_doubtful and len(records[0].cells) != width
        if is_told or _is_header(records[start:], options, trusts_words=not is_doubtful):
            return start, True
    verdict = options.header or _is_header(records, options, trusts_words=True)
    if verdict is None:
        raise origin.error(
            f"{quoted(records[0].cells[:8])} could be the columns' names or the first row; "
            f"give {origin.option('header', True)} or {origin.option('header', False)}",
            records[0].line,
        )
    return 0, verdict


def _is_title(cells: list[str], width: int) -> bool:
    if any(map(TypedHeading.parse, cells)):
        return False
    return (
        len(cells) != width
        or (width > 1 and not "".join(cells[1:]).strip())
        or cells[0].startswith("# ")
    )


def _is_comment(cells: list[str], width: int) -> bool:
    """Beyond doubt, as numpy puts a # before a header too."""
    return cells[0].startswith("#") and (len(cells) != width or ":" in cells[0])


def _is_header(records: list[_Record], options: Options, *, trusts_words: bool) -> bool | None:
    """None where it could be either."""
    cells = [cell.strip() for cell in records[0].cells]
    asked = [options.key_column, options.tensor, *(options.value_columns or ())]
    names = {
        name.strip().casefold() for name in asked if isinstance(name, str) and not name.isdigit()
    }
    if any(map(TypedHeading.parse, cells)) or names & {cell.casefold() for cell in cells}:
        return True
    rows = [record.cells for record in records[1:] if len(record.cells) == len(cells)]
    numbers = [cell for cell in cells if _is_number(cell)]
    over_numbers = [
        cell
        for index, cell in enumerate(cells)
        if not _NOT_TEXT.fullmatch(cell) and _is_mostly_numbers([row[index] for row in rows])
    ]
    is_over_numbers = bool(over_numbers)
    is_worded = trusts_words and any(map(_HEADER_WORD.fullmatch, cells))
    if not numbers:
        if len(over_numbers) == 1 and _may_be_damaged_number(over_numbers[0], is_worded=is_worded):
            return None
        return is_over_numbers or is_worded or None
    # Numbers can be names too: those that pandas gives, or years.
    is_counting = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
    is_years = all(re.fullmatch("(19|20)[0-9][0-9]", number) for number in numbers)
    is_labelled = is_over_numbers or not cells[0] or bool(_HEADER_WORD.fullmatch(cells[0]))
    if is_labelled and (is_counting or (is_years and len(numbers) > 1)):
        return True
    if (
        is_over_numbers
        or (is_counting and len(numbers) == len(cells))
        or (is_labelled and is_years)
    ):
        return None
    return False


def _may_be_damaged_number(cell: str, *, is_worded: bool) -> bool:
    """Beside a usual name it takes more to raise a doubt, as "id,x1" is a header."""
    is_wordless = sum(map(str.isdigit, cell)) >= sum(map(str.isalpha, cell))
    signs = (is_wordless, bool(_NUMERIC_START.match(cell)))
    return bool(_SPREADSHEET_ERROR.fullmatch(cell)) or (all(signs) if is_worded else any(signs))


def _is_number(cell: str) -> bool:
    return bool(_NOT_TEXT.fullmatch(cell)) and not _ABSENT.fullmatch(cell)


def _is_mostly_numbers(cells: list[str]) -> bool:
    present = [cell for cell in cells if not _ABSENT.fullmatch(cell)]
    return bool(present) and 2 * sum(map(_is_number, present)) >= len(present)
