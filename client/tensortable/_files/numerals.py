"""Parses numbers in text. Floats round, and integers are exact or refused."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tensortable._files.text import shown
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.strings import Strings

# Makes the error for a problem with the cell at a position.
CellError: TypeAlias = Callable[[str, int], Exception]

# Stricter than Python's int() and float(), which take "1_000".
INTEGER = re.compile(rb"\s*[+-]?[0-9]{1,400}\s*")
NUMBER = re.compile(
    rb"\s*[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)\s*", re.IGNORECASE
)
# Below this, importing pyarrow takes longer than it saves.
_BULK_BYTES = 1 << 18


def parse_numbers(cells: list[bytes], dtype: DType, what: str, error: CellError) -> Numbers:
    """Parses each cell, or refuses the first that is no number of the dtype."""
    wide = None
    if dtype.is_float and b"_" not in b"".join(cells):
        with contextlib.suppress(ValueError):
            wide = np.fromiter(map(float, cells), np.float64, len(cells))
    if wide is None:
        for position, cell in enumerate(cells):
            if not (INTEGER if dtype.is_integer else NUMBER).fullmatch(cell):
                raise error(f"the {what} {shown(cell)} is not a number of {dtype}", position)
        return fitted(list(map(int, cells)), dtype, what, error)
    numbers = rounded(wide, dtype)
    for position in np.isinf(numbers).nonzero()[0].tolist():
        if b"inf" not in cells[position].lower():
            raise error(f"the {what} {shown(cells[position])} is too large for {dtype}", position)
    return numbers


def parse_spaced_floats(text: bytes, dtype: DType, error: CellError) -> Numbers:
    """Parses cells that have one space between each two, with pyarrow if it is installed."""
    if len(text) >= _BULK_BYTES:
        with contextlib.suppress(ImportError, ValueError):
            from tensortable._arrays.arrow_arrays import flat_arrow, numbers_of

            ends = np.flatnonzero(np.frombuffer(text + b" ", np.uint8) == ord(" "))
            data = np.frombuffer(text.translate(None, b" "), np.uint8)
            cells = Strings.from_lengths(DType.STR, data, np.diff(ends, prepend=-1) - 1)
            numbers = rounded(numbers_of(flat_arrow(cells).cast("float64")), dtype)
            if np.isfinite(numbers).all():
                return numbers
    return parse_numbers(text.split(b" "), dtype, "value", error)


def fitted(numbers: Sequence[int], dtype: DType, what: str, error: CellError) -> Numbers:
    """Makes an array of integers, or refuses the first that does not fit."""
    limits = np.iinfo(dtype.numpy)
    fits = range(limits.min, limits.max + 1)
    if min(numbers, default=0) not in fits or max(numbers, default=0) not in fits:
        position = next(n for n, number in enumerate(numbers) if number not in fits)
        raise error(f"the {what} {quoted(numbers[position])} does not fit in {dtype}", position)
    return np.array(numbers, dtype.numpy)


def rounded(wide: Numbers, dtype: DType) -> Numbers:
    with np.errstate(all="ignore"):
        return wide.astype(dtype.numpy, copy=False)
