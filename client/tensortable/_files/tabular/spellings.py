"""The ways that a cell of text spells a number, and their parsing."""

from __future__ import annotations

import re
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays.arrow_arrays import ArrowArray
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType

_EXPONENT = "[eE][-+]?[0-9]+"
_LEADING = "[-+]?[1-9][0-9]{0,2}"
_GAPS = "' \u00a0\u202f"
_SPACES = " \t\u00a0\u202f"


class Spelling(StrEnum):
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
    NAN = "[-+]?(?i:nan)"
    INFINITE = "[-+]?(?i:inf|infinity)"
    COMMA_OR_THOUSANDS = f"{_LEADING},[0-9]{{3}}"
    COMMA = f"[-+]?[0-9]+,[0-9]+(?:{_EXPONENT})?"
    GROUPED_POINT = rf"{_LEADING}(?:[,{_GAPS}][0-9]{{3}})+\.[0-9]+"
    GROUPED_COMMA = f"{_LEADING}(?:[.{_GAPS}][0-9]{{3}})+,[0-9]+"
    SPACED = f"{_LEADING}(?:[{_GAPS}][0-9]{{3}})+"
    GROUPED = f"{_LEADING}(?:[,.{_GAPS}][0-9]{{3}})+"
    BOOL = "(?i:true|false)"
    # JSON, numpy and PostgreSQL write a vector in these ways.
    LIST = r"[\[{]\s*(?:(?:[-+.0-9eE]|(?i:nan|inf|infinity))[,\s]*)+[\]}]"
    # This is a null only in a column of numbers.
    NULL = r"(?i:na|n/a|#n/a|<na>|null|none|\\N)"

    @staticmethod
    def of(cell: str) -> Spelling | None:
        """Returns the spelling of one cell, or None for ordinary text."""
        match = _ANY.fullmatch(cell.strip(_SPACES))
        return Spelling[match.lastgroup] if match and match.lastgroup else None


_ANY = re.compile("|".join(f"(?P<{each.name}>{each})" for each in Spelling), re.ASCII)
NOT_TEXT = f"[{_SPACES}]*(?:{'|'.join(each for each in Spelling)})[{_SPACES}]*"
ABSENT = (Spelling.EMPTY, Spelling.NULL)
# For each first byte, whether a cell may match NOT_TEXT.
MAY_START_NUMBER = np.isin(
    np.arange(256), list(f"\0{_SPACES}-+.0123456789[{{#<\\NnIiTtFf".encode())
)
# The label of a spreadsheet's last row.
TOTAL = r"(?i:\s*(?:(?:grand )?totals?|sum):?\s*)"


def is_number(cell: str) -> bool:
    return Spelling.of(cell) not in (None, Spelling.NAN, *ABSENT)


def first_bytes(cells: ArrowArray, skip: Numbers | int = 0) -> Numbers:
    """Returns the byte after the first `skip` of each large string, or 0 if it has none."""
    _, bounds, data = cells.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(cells) + 1, 8 * cells.offset)
    starts = offsets[:-1] + skip
    found = np.frombuffer(data or b"\0", np.uint8).take(starts, mode="clip")
    return np.asarray(found * (starts < offsets[1:]))


def trimmed(cells: ArrowArray) -> ArrowArray:
    return pc.utf8_trim(cells, _SPACES)


def matches(cells: ArrowArray, pattern: str) -> ArrowArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def parse_numbers(
    cells: ArrowArray, dtype: DType, *, has_nulls: bool, decimal_mark: str | None = None
) -> ArrowArray:
    """Parses cells as the widest type of the dtype's kind, or raises ArrowInvalid."""
    cells = cells.cast(pa.large_string())
    if decimal_mark:
        cells = pc.replace_substring_regex(cells, f"[,.{_GAPS}]".replace(decimal_mark, ""), "")
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return _parse_clean(cells, dtype)
    except pa.ArrowInvalid:
        cells = trimmed(cells)
    if has_nulls:
        nan = "" if dtype.is_float else Spelling.NAN
        cells = pc.if_else(matches(cells, f"|{Spelling.NULL}|{nan}"), None, cells)
    if dtype.is_integer:
        # Three zeros may be thousands, and a float of more digits may have been rounded.
        cells = pc.replace_substring_regex(cells, r"^([-+]?[0-9]{1,15})\.(?:00?|0{4,})$", r"\1")
        cells = pc.replace_substring_regex(cells, r"^\+([0-9])", r"\1")
    return _parse_clean(cells, dtype)


def split_lists(cells: ArrowArray) -> ArrowArray:
    """Splits cells that spell lists into lists of cells. Those that spell null become null."""
    cells = trimmed(cells)
    cells = pc.if_else(matches(cells, Spelling.LIST), cells, None)
    return pc.split_pattern_regex(pc.ascii_trim(cells, "[]{}, \t\r\n"), r"\s*,\s*|\s+")


def _parse_clean(cells: ArrowArray, dtype: DType) -> ArrowArray:
    if dtype is DType.BOOL:
        return cells.cast(pa.bool_())
    if dtype.is_integer:
        # Arrow would take 0xFFFFFFFFFFFFFFFF for -1.
        if (first_bytes(cells, 1) | 32 == ord("x")).any():
            raise pa.ArrowInvalid("hexadecimal")
        return cells.cast(pa.uint64() if dtype is DType.UINT64 else pa.int64())
    numbers = cells.cast(pa.float64())
    is_infinite = pc.is_inf(numbers)
    if (
        pc.any(is_infinite).as_py()
        and not pc.all(matches(cells.filter(is_infinite), Spelling.INFINITE)).as_py()
    ):
        raise pa.ArrowInvalid("too large")
    return numbers
