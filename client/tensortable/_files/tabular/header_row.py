"""Which of a delimited file's first records is its header, if any is."""

from __future__ import annotations

import re
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from tensortable._files.headings import TypedHeading
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.tabular.likeness import has_form_of, stands_for_number
from tensortable._files.tabular.spellings import NOT_TEXT, Spelling
from tensortable_core.errors import quoted

_NOT_TEXT = re.compile(NOT_TEXT)
_ABSENT = re.compile(rf"\s*(?:{Spelling.NULL.value})?\s*")
# Any at the start, and elsewhere one that stands apart and is no year.
_LOOSE_NUMBER = re.compile(r"^[-+.]?[0-9]|\b(?!(19|20)[0-9][0-9]\b)[0-9]+\b")
_COUNT_WORD = re.compile("(?i)count|freq|occur|total|num|^(n|cnt|df|tf)$")
_TOKEN_AND_COUNT = re.compile(rb"[^\t]*\t([0-9]{1,20})[\r\n]*")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
# Over a column of text, only its wording can show that a cell is a name.
_HEADER_WORD = re.compile(
    "(?i:account|address|alias|brand|category|city|class|code|colou?r|country|currency|customer"
    "|description|domain|email|entity|feature|file|group|id|idx|index|input|item|k|keys?|kind|label"
    "|lang|language|lemma|name|output|path|product|query|region|segment|sku|slug|source|src|state"
    "|status|symbol|synonym|tag|target|term|text|tgt|title|token|type|uid|url|user|userid|username"
    "|uuid|v|val|values?|word|zip|[a-z_]+[ _](id|key|name|code|type))|[a-z]+(Id|ID|Name)"
)


class Record(NamedTuple):
    line: int
    text: bytes
    cells: list[str]


class _Column:
    """A cell of the line in question, and those below it."""

    def __init__(self, top: str, below: list[str]) -> None:
        self.top, self.below = top, below
        self.has_numbers = _is_mostly_numbers(below)
        self.is_word_over_numbers = self.has_numbers and not _NOT_TEXT.fullmatch(top)


def usual_width(records: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(records: list[Record], options: Options, origin: Origin) -> tuple[int, bool]:
    """The position of the table's first record, and whether that is a header."""
    if options.header is False:
        return 0, False
    width = usual_width(records)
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


def _is_header(records: list[Record], options: Options, *, trusts_words: bool) -> bool | None:
    """None where it could be either."""
    cells = [cell.strip() for cell in records[0].cells]
    asked = [options.key_column, options.tensor, *(options.value_columns or ())]
    names = {
        name.strip().casefold() for name in asked if isinstance(name, str) and not name.isdigit()
    }
    if any(map(TypedHeading.parse, cells)) or names & {cell.casefold() for cell in cells}:
        return True
    rows = [record.cells for record in records[1:] if len(record.cells) == len(cells)]
    columns = [
        _Column(cell, [row[index].strip() for row in rows]) for index, cell in enumerate(cells)
    ]
    verdict = _by_words_and_numbers(records, columns, trusts_words=trusts_words)
    return None if verdict and _is_like_rows(columns) else verdict


def _by_words_and_numbers(
    records: list[Record], columns: list[_Column], *, trusts_words: bool
) -> bool | None:
    cells = [column.top for column in columns]
    numbers = [cell for cell in cells if is_number(cell)]
    over_numbers = [column.top for column in columns if column.is_word_over_numbers]
    is_over_numbers = bool(over_numbers)
    is_worded = trusts_words and any(map(_HEADER_WORD.fullmatch, cells))
    if not numbers:
        if len(over_numbers) == 1 and _may_be_damaged_number(over_numbers[0], is_worded=is_worded):
            return None
        if not is_worded and _are_counted_tokens(records) and not _COUNT_WORD.search(cells[-1]):
            return None
        return is_over_numbers or is_worded or None
    # Numbers can be names too: those that pandas gives, or years.
    is_counting = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
    is_years = all(re.fullmatch("(19|20)[0-9][0-9]", number) for number in numbers)
    is_labelled = is_over_numbers or not cells[0] or bool(_HEADER_WORD.fullmatch(cells[0]))
    # 0 and 1 are common values too, so a lone word further right may be a slip among them.
    is_slip = len(over_numbers) == 1 and not (columns[0].is_word_over_numbers or is_worded)
    if is_counting and is_slip and cells[0]:
        return None
    if is_labelled and (is_counting or (is_years and len(numbers) > 1)):
        return True
    if (
        is_over_numbers
        or (is_counting and len(numbers) == len(cells))
        or (is_labelled and is_years)
    ):
        return None
    return False


def _is_like_rows(columns: list[_Column]) -> bool:
    """A word above numbers may be a name or a slip, so only the rest of its line can tell."""
    words = [column.top for column in columns if column.is_word_over_numbers]
    if any(_HEADER_WORD.fullmatch(word) or _COUNT_WORD.search(word) for word in words):
        return False
    texts = [column for column in columns if not column.has_numbers]
    has_form = any(has_form_of(column.top, column.below) for column in texts)
    # "key,v1" above "a,v2" is a header, and one that `save` may write.
    if has_form and not _HEADER_WORD.fullmatch(columns[0].top):
        return True
    # The first column's name may well be among its keys, as "word" is, and pandas leaves it empty.
    values = columns[1:]
    recurring = {
        each.top for each in values if each.top and each.top in each.below and not each.has_numbers
    }
    is_worded = any(
        _HEADER_WORD.fullmatch(each.top) for each in columns if each.top not in recurring
    )
    if recurring and not is_worded:
        return True
    has_stand_in = any(each.has_numbers and stands_for_number(each.top) for each in values)
    return has_stand_in and all(map(stands_for_number, words)) and not (words and is_worded)


def _may_be_damaged_number(cell: str, *, is_worded: bool) -> bool:
    """Beside a usual name it takes more to raise a doubt, as "id,x1" is a header."""
    is_wordless = sum(map(str.isdigit, cell)) >= sum(map(str.isalpha, cell))
    signs = (is_wordless, bool(_LOOSE_NUMBER.search(cell)))
    return bool(_SPREADSHEET_ERROR.fullmatch(cell)) or (all(signs) if is_worded else any(signs))


def _are_counted_tokens(records: list[Record]) -> bool:
    """Below the first line. Such a vocabulary seldom has a header."""
    pairs = [_TOKEN_AND_COUNT.fullmatch(record.text) for record in records[1:]]
    counts = [int(pair[1]) for pair in pairs if pair]
    return len(counts) == len(pairs) > 1 and counts == sorted(counts, reverse=True)


def is_number(cell: str) -> bool:
    return bool(_NOT_TEXT.fullmatch(cell)) and not _ABSENT.fullmatch(cell)


def _is_mostly_numbers(cells: list[str]) -> bool:
    present = [cell for cell in cells if not _ABSENT.fullmatch(cell)]
    return bool(present) and 2 * sum(map(is_number, present)) >= len(present)
