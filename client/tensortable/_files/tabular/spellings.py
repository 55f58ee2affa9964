"""The ways that a cell of text spells a number."""

from __future__ import annotations

from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from tensortable._files.arrow_arrays import ArrowArray
from tensortable_core.dtypes import DType

_EXPONENT = "[eE][-+]?[0-9]+"
_LEADING = "[-+]?[1-9][0-9]{0,2}"
_GAPS = "' \u00a0\u202f"
_SPACES = " \t\u00a0\u202f"


class Spelling(Enum):
    """A cell has the first of these that it matches. The patterns suit Python and Arrow alike."""

    INTEGER = "0|-?[1-9][0-9]*"
    # Such as a postcode or a telephone number, which an integer would not give back.
    PADDED = "[-+]?[0-9]+"
    # A fraction in one country, and thousands in the next.
    POINT_OR_THOUSANDS = rf"{_LEADING}\.[0-9]{{3}}"
    POINT = rf"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:{_EXPONENT})?"
    # It shows no decimal mark, so it goes with either.
    POWER_OF_TEN = f"[-+]?[0-9]+{_EXPONENT}"
    EMPTY = ""
    NOT_FINITE = "[-+]?(?i:nan|inf|infinity)"
    COMMA_OR_THOUSANDS = f"{_LEADING},[0-9]{{3}}"
    COMMA = f"[-+]?[0-9]+,[0-9]+(?:{_EXPONENT})?"
    GROUPED_POINT = rf"{_LEADING}(?:[,{_GAPS}][0-9]{{3}})+\.[0-9]+"
    GROUPED_COMMA = f"{_LEADING}(?:[.{_GAPS}][0-9]{{3}})+,[0-9]+"
    GROUPED = f"{_LEADING}(?:[,.{_GAPS}][0-9]{{3}})+"
    BOOL = "(?i:true|false)"
    # Only in a column of numbers.
    NULL = r"(?i:na|n/a|#n/a|<na>|null|none|\\N)"


NOT_TEXT = f"[{_SPACES}]*(?:{'|'.join(each.value for each in Spelling)})[{_SPACES}]*"


def trimmed(cells: ArrowArray) -> ArrowArray:
    return pc.utf8_trim(cells, _SPACES)


def matches(cells: ArrowArray, pattern: str) -> ArrowArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def parse_numbers(
    cells: ArrowArray, dtype: DType, *, has_nulls: bool, decimal_mark: str | None = None
) -> ArrowArray:
    """As the widest type of the dtype's kind. A cell that is no such number raises ArrowInvalid."""
    if decimal_mark:
        cells = pc.replace_substring_regex(cells, f"[,.{_GAPS}]".replace(decimal_mark, ""), "")
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return _parse_clean(cells, dtype)
    except pa.ArrowInvalid:
        cells = trimmed(cells)
    if has_nulls:
        cells = pc.if_else(matches(cells, f"|{Spelling.NULL.value}"), None, cells)
    if dtype.is_integer:
        # Not three zeros, which may be thousands.
        cells = pc.replace_substring_regex(cells, r"^\+?(-?[0-9]+)(?:\.(?:00?|0{4,}))?$", r"\1")
    return _parse_clean(cells, dtype)


def _parse_clean(cells: ArrowArray, dtype: DType) -> ArrowArray:
    if dtype is DType.BOOL:
        return cells.cast(pa.bool_())
    if dtype.is_integer:
        # Arrow would take 0xFFFFFFFFFFFFFFFF for -1.
        if pc.any(pc.starts_with(cells, "0x", ignore_case=True)).as_py():
            raise pa.ArrowInvalid("hexadecimal")
        return cells.cast(pa.uint64() if dtype is DType.UINT64 else pa.int64())
    numbers = cells.cast(pa.float64())
    is_infinite = pc.is_inf(numbers)
    if (
        pc.any(is_infinite).as_py()
        and not pc.all(matches(cells.filter(is_infinite), Spelling.NOT_FINITE.value)).as_py()
    ):
        raise pa.ArrowInvalid("too large")
    return numbers
