"""Finds the header of a delimited file, by the rules in docs/loading.md."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from tensortable._files.headings import TypedHeading
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.tabular.dialects import Record, usual_width
from tensortable._files.tabular.frame import KEY_NAME
from tensortable._files.tabular.spellings import ABSENT, Spelling, is_number
from tensortable_core.errors import quoted

# It starts with a letter or has three in a row, which "10O" and "#REF!" do not.
_WORD = re.compile(r"[^\W\d]|[^#].*?[^\W\d]{3}")
_YEAR = re.compile("(19|20)[0-9][0-9]")


class Header(NamedTuple):
    """What stands above a file's rows."""

    # None if the file has no header. R's has one cell less than the rows.
    record: Record | None
    width: int
    # Lines above this one are not rows.
    first_line: int
    # The number of rows, if a first line states it.
    rows: int | None = None


def find_header(records: list[Record], options: Options, origin: Origin) -> Header:
    """Decides from the first records that are not blank, or refuses."""
    width, count = usual_width(records), None
    if width > 1 and re.fullmatch(r"[0-9]{1,18}\s*", records[0].text):
        count, records = int(records[0].text), records[1:]
    titles = list(takewhile(lambda record: _is_title(record.cells, width), records[:-1]))
    if titles and options.header is not False:
        below = records[len(titles) :]
        verdict = _is_header(below, options)
        if not verdict and _heads_row_names(titles[-1], below, options, is_row=verdict is False):
            if verdict is None and len(titles[-1].cells) == 1 and not _names(titles[-1], options):
                raise origin.error(
                    f"{quoted(titles[-1].cells[0])} could be a title, or the name of the second "
                    f"column; give that column's name as {origin.option('value_columns')}",
                    titles[-1].line,
                )
            return Header(titles[-1], width, below[0].line)
        # Several cells may be the true header, over rows that are wider than it.
        are_notes = all(not any(cells[1:]) or cells[0][:1] == "#" for *_, cells in titles)
        is_told = options.header and are_notes and len(titles[0].cells) != width
        if len(below[0].cells) == width and (verdict or (is_told and verdict is None)):
            return _header_at(below[0])
    verdict = _is_header(records, options) if options.header is None else options.header
    if verdict is None:
        raise origin.error(
            f"{quoted(records[0].cells[:8])} could be the columns' names or the first row; "
            f"give {origin.option('header', True)} or {origin.option('header', False)}",
            records[0].line,
        )
    first = records[0]
    return _header_at(first) if verdict else Header(None, len(first.cells), first.line, count)


def _header_at(record: Record) -> Header:
    return Header(record, len(record.cells), record.line + len(record.text.encode().splitlines()))


def _is_title(cells: list[str], width: int) -> bool:
    is_padded = width > 1 and not "".join(cells[1:]).strip()
    is_title = len(cells) != width or is_padded or cells[0].startswith("# ")
    return is_title and not any(map(TypedHeading.parse, cells))


def _heads_row_names(top: Record, rows: list[Record], options: Options, *, is_row: bool) -> bool:
    """Says whether this is R's header, which has no cell above the rows' names."""
    is_short = len(top.cells) == len(rows[0].cells) - 1 and top.line == rows[0].line - 1
    is_quoted = top.text.startswith('"') and rows[0].text.startswith('"')
    # One cell above two of text is more often a title above a header.
    is_told = bool(options.header) and (is_row or len(top.cells) > 1)
    # A delimiter at the end of each row makes the header short too.
    return is_short and (is_quoted or is_told) and any(row.cells[-1] for row in rows)


def _names(record: Record, options: Options) -> bool:
    """Says whether an option names one of the record's cells."""
    keys = options.key_column if isinstance(options.key_column, tuple) else [options.key_column]
    asked = [*keys, options.tensor, options.event_time, *(options.value_columns or ())]
    for by_column in (options.value_dtype, options.fill_null):
        asked += by_column if isinstance(by_column, Mapping) else ()
    names = {each.strip().casefold() for each in asked if isinstance(each, str)}
    return any(
        cell.casefold() in names and not cell.isdigit() for cell in map(str.strip, record.cells)
    )


def _is_header(records: list[Record], options: Options) -> bool | None:
    """Says whether the first record is a header, or None if it could be either."""
    cells = [cell.strip() for cell in records[0].cells]
    if _names(records[0], options) or any(map(TypedHeading.parse, cells)):
        return True
    rows = [record.cells for record in records[1:] if len(record.cells) == len(cells)]
    has_name = (not cells[0] or bool(KEY_NAME.fullmatch(cells[0]))) or any(
        _WORD.match(cell) and not Spelling.of(cell) and _are_numbers([row[index] for row in rows])
        for index, cell in enumerate(cells)
    )
    numbers = {index: cell for index, cell in enumerate(cells) if is_number(cell)}
    if not numbers:
        return has_name or None
    if cells[0] and cells[1:] == ["0"]:
        # pandas names a Series 0. Among ids or labels, a 0 recurs or the next rows count on.
        below = [row[1].strip() for row in rows]
        is_row = "0" in below or below == [str(row + 1) for row in range(len(below))]
        return False if is_row and not has_name else None
    # Numbers can be names too: years, or the 0, 1, 2 that pandas gives.
    texts = list(numbers.values())
    are_years = all(map(_YEAR.fullmatch, texts)) and not any(
        _YEAR.fullmatch(row[index]) for row in rows[:1] for index in numbers
    )
    first = int(texts[0]) if are_years else 0
    is_series = texts == [str(first + step) for step in range(len(texts))]
    if is_series and (len(texts) > 1 or not cells[0]):
        return has_name or are_years or None
    return None if has_name or are_years else False


def _are_numbers(cells: list[str]) -> bool:
    """Says whether half or more of the cells that are not null are numbers."""
    spellings = [each for each in map(Spelling.of, cells) if each not in ABSENT]
    return bool(spellings) and 2 * spellings.count(None) <= len(spellings)
