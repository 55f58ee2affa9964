"""Decides the dtype of a column of text from the spellings of all its cells."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays.arrow_arrays import ArrowArray, arrow_type, flat_arrow, numbers_of
from tensortable._files.tabular import spellings
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame, integer_dtype
from tensortable._files.tabular.spellings import ABSENT, Spelling, first_bytes, matches
from tensortable_core.arrays import Mask, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

# By decimal mark: the spellings that show it, and the one in which it may separate thousands.
_SHOWN = {
    ".": (Spelling.POINT, Spelling.GROUPED_POINT),
    ",": (Spelling.COMMA, Spelling.GROUPED_COMMA),
}
_DOUBTFUL = {".": Spelling.POINT_OR_THOUSANDS, ",": Spelling.COMMA_OR_THOUSANDS}
_GROUPED, _WHOLE = (Spelling.GROUPED, Spelling.SPACED), (Spelling.INTEGER, Spelling.PADDED)
_FRACTIONS = set(Spelling) - {*_WHOLE, *ABSENT, Spelling.BOOL, Spelling.LIST}
_THOUSANDS, _FRACTION = ("int64", "thousands"), ("float64", "a fraction")
# pandas writes integers in this way once their column has had a gap.
_WHOLE_FLOAT = r"-?[0-9]+\.0+|-?[0-9]\.[0-9]+[eE]\+[0-9]+"


class Survey:
    """Counts a column's cells by spelling, where None is ordinary text."""

    def __init__(self, frame: Frame, choice: Choice) -> None:
        self._frame, self.choice = frame, choice
        self._counts: Counter[Spelling | None] = Counter()
        # The row and the text of the first cell of each spelling.
        self._firsts: dict[Spelling | None, tuple[int, str]] = {}
        self._rows = self._least = self._most = self._whole_floats = 0
        self._is_settled = bool(choice.dtype and (choice.is_key or choice.dtype.is_string))

    def add(self, cells: ArrowArray, wanted: DType | None = None) -> ArrowArray:
        """Counts a batch. It returns the cells, parsed if counting has made `wanted` of them."""
        if self._is_settled:
            return cells
        firsts = first_bytes(cells)
        numbers = self._add_plain_numbers(cells, firsts)
        if numbers is None:
            self._add_any(cells, spellings.MAY_START_NUMBER[firsts])
        self._rows += len(cells)
        is_wanted = numbers is not None and wanted and numbers.type == arrow_type(wanted)
        return numbers if is_wanted else cells

    def _add_plain_numbers(self, cells: ArrowArray, firsts: Numbers) -> ArrowArray | None:
        """Counts and parses a batch if one cast shows that it is all integers, or all floats."""
        head = list(map(Spelling.of, cells[:8].to_pylist()))
        is_float = Spelling.POINT in head or self.count(Spelling.POINT)
        is_filled = (lengths := numbers_of(pc.binary_length(cells))) > 0
        if None in head or (is_float and self.choice.is_key) or not is_filled.any():
            return None
        mask = flat_arrow(is_filled)
        filled = cells if is_filled.all() else pc.if_else(mask, cells, None)
        try:
            numbers = filled.cast(pa.float64() if is_float else pa.int64())
        except pa.ArrowInvalid:
            return None
        least, most = pc.min_max(numbers).as_py().values()
        if is_float and (pc.is_nan(numbers).true_count or max(-least, most) >= EXACT_IN_FLOAT64):
            return None
        if not is_float:
            # Arrow also takes "007", "-0" and "0x10", which would not be written back so.
            leading = first_bytes(cells, firsts == ord("-")) if ord("-") in firsts else firsts
            if ((leading <= ord("0")) & (lengths > 1)).any():
                return None
            self._least, self._most = min(self._least, least), max(self._most, most)
        spelling, count = Spelling.POINT if is_float else Spelling.INTEGER, mask.true_count
        first = head.index(spelling) if spelling in head else is_filled.argmax()
        self._note(spelling, cells, first, count)
        self._note(Spelling.EMPTY, cells, is_filled.argmin(), len(cells) - count)
        return numbers

    def _add_any(self, batch: ArrowArray, may_be_number: Mask) -> None:
        """Counts a batch by one pattern after another, each over the cells that are left."""
        cells, rows = batch, np.arange(len(batch))

        def take(spelling: Spelling | None, is_taken: Mask) -> None:
            nonlocal cells, rows
            if is_taken.any():
                self._note(spelling, batch, rows[is_taken.argmax()], int(is_taken.sum()))
                cells, rows = cells.filter(flat_arrow(~is_taken)), rows[~is_taken]

        def mask(pattern: str) -> Mask:
            return numbers_of(matches(cells, pattern)) if len(cells) else np.zeros(0, bool)

        take(None, ~may_be_number)
        take(None, ~mask(spellings.NOT_TEXT))
        if self.choice.is_key:
            self._whole_floats += int(mask(_WHOLE_FLOAT).sum())
        else:
            cells = spellings.trimmed(cells)
        for spelling in Spelling:
            is_taken = mask(spelling)
            if spelling is Spelling.INTEGER and is_taken.any():
                least, most = _range_of(cells.filter(flat_arrow(is_taken)))
                self._least, self._most = min(self._least, least), max(self._most, most)
            take(spelling, is_taken)
        take(None, np.ones(len(cells), bool))

    def _note(self, spelling: Spelling | None, cells: ArrowArray, first: Any, count: int) -> None:
        if count:
            self._counts[spelling] += count
            place = (self._rows + int(first), cells[int(first)].as_py())
            self._firsts[spelling] = min(self._firsts.get(spelling, place), place)

    def count(self, *kinds: Spelling | None) -> int:
        return sum(self._counts.get(spelling, 0) for spelling in kinds)

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that it has beyond doubt, if it is a column of numbers."""
        return {mark for mark in _SHOWN if self.count(*_SHOWN[mark]) and not self.count(None)}

    def key_content(self, has_empty_quotes: Callable[[int, int], bool]) -> Content:
        """Makes the keys integers only if every one would be written back as it is."""
        if self.choice.dtype:
            return Content(self.choice.dtype)
        empty = self._firsts.get(Spelling.EMPTY)
        if empty and not has_empty_quotes(self.choice.index, empty[0]):
            raise self._ambiguous([Spelling.EMPTY], "which may be a missing key")
        integers = self.count(Spelling.INTEGER)
        if self._whole_floats and self._whole_floats + integers == self._rows:
            why = "which may be an integer that was written as a float"
            raise self._ambiguous(_FRACTIONS, why, ("int64", "integers"))
        dtype = integer_dtype(self._least, self._most) if integers == self._rows else None
        return Content(dtype or DType.STR)

    def value_content(self, delimiter: str, file_marks: set[str]) -> Content:
        """Decides a value column. `file_marks` are the decimal marks that any column shows."""
        choice, asked = self.choice, self.choice.dtype
        present, whole = self._rows - self.count(*ABSENT), self.count(*_WHOLE)
        numbers, largest = whole + self.count(*_FRACTIONS), max(self._most, -self._least)
        if asked and asked.is_string:
            return Content(asked)
        if not present:
            is_text = self.count(Spelling.NULL) and choice.fill is None and not asked
            return Content(DType.STR if is_text else choice.null_dtype)
        if self.count(Spelling.BOOL) == present:
            return Content(DType.BOOL)
        if self.count(Spelling.LIST) == present and (asked or choice.is_stacked):
            lists = spellings.split_lists(pa.array([self._firsts[Spelling.LIST][1]]))
            return Content(asked or DType.FLOAT64, (len(lists[0]),))
        if numbers < present:
            # A few words among numbers are more likely slips than a sign that all is text.
            if asked or 2 * numbers >= present:
                why = "which is not a number" if asked else "but most of it is numbers"
                raise self._ambiguous([None, Spelling.BOOL, Spelling.LIST], why)
            return Content(DType.STR)
        gaps = self.count(Spelling.NAN) if whole and choice.takes_nan_as_null(largest) else 0
        if whole + gaps == present:
            # Padded digits are a code, unless some are below zero, which only a quantity is.
            is_code = self.count(Spelling.PADDED) and not asked and self._least >= 0
            dtype = None if is_code else integer_dtype(self._least, self._most)
            return Content(dtype or asked or DType.STR)
        if not asked and largest > EXACT_IN_FLOAT64:
            raise self._frame.error(
                f"{choice} has fractions, and integers too large for a float to keep; "
                f"give {choice.dtype_option(self._frame.origin, 'float64')} to round them",
                self._first_of(_FRACTIONS)[0],
            )
        mark = self._decimal_mark(delimiter, file_marks)
        is_plain = mark == "." and not self.count(*_GROUPED, _SHOWN["."][1], _DOUBTFUL[","])
        return Content(DType.FLOAT64, decimal_mark=None if is_plain else mark)

    def _decimal_mark(self, delimiter: str, file_marks: set[str]) -> str:
        """Returns the mark that starts a fraction, or refuses if that is in doubt."""
        asked, own = self.choice.dtype, self.decimal_marks
        if len(own) > 1:
            later = max(_SHOWN.values(), key=self._first_of)
            raise self._ambiguous(later, "but earlier rows have the other decimal mark")
        if own == {","} and delimiter == "," and not asked:
            raise self._ambiguous(_SHOWN[","], "which may be a fraction or a list", _FRACTION)
        # A lone 1.200 among 0,5s may be from a writer of the other kind.
        other, grouped = "." if own == {","} else ",", self.count(*_GROUPED)
        if own and self.count(_DOUBTFUL[other]) and not grouped + self.count(_SHOWN[min(own)][1]):
            raise self._ambiguous([_DOUBTFUL[other]], "but other rows have the other decimal mark")
        marks = {mark for mark, spelling in _DOUBTFUL.items() if self.count(spelling)}
        if own or not (marks or self.count(Spelling.GROUPED)):
            # A gap starts no fraction, but telephone numbers have gaps too.
            if grouped and not (own or asked):
                raise self._ambiguous(_GROUPED, "which may be a number or a code", _THOUSANDS)
            return min(own, default=".")
        # A comma that delimits is not the file's decimal mark, whatever stands in quotes.
        expected = {"."} if delimiter == "," else file_marks or set("." * (delimiter != ";"))
        may_be_fraction = len(marks) == 1 and not grouped
        if may_be_fraction and (marks <= expected or (not expected and asked and asked.is_float)):
            return min(marks)
        may_be_whole = len(expected) == 1 and not marks & expected
        if may_be_whole and asked and asked.is_integer:
            return min(expected)
        fraction = _FRACTION if may_be_fraction and not expected else None
        why = "where the mark may start a fraction or separate thousands"
        kinds = [*_DOUBTFUL.values(), *_GROUPED]
        raise self._ambiguous(kinds, why, _THOUSANDS if may_be_whole else fraction)

    def _first_of(self, kinds: Iterable[Spelling | None]) -> tuple[int, str]:
        return min(self._firsts[each] for each in kinds if each in self._firsts)

    def _ambiguous(
        self, kinds: Iterable[Spelling | None], why: str, number: tuple[str, str] | None = None
    ) -> Exception:
        """Refuses the first cell of some spellings. `number` is a dtype and what it would mean."""
        choice, origin, (row, text) = self.choice, self._frame.origin, self._first_of(kinds)
        readings = filter(None, [number, ("str", "text")])
        options = " or ".join(f"{choice.dtype_option(origin, a)} for {b}" for a, b in readings)
        cell = quoted(text) if text else "an empty cell"
        return self._frame.error(f"{choice} has {cell}, {why}; correct it, or give {options}", row)


def _range_of(integers: ArrowArray) -> tuple[int, int]:
    """Returns the least and the greatest, or a range that no dtype holds."""
    for kind in (pa.int64(), pa.uint64()):
        with contextlib.suppress(pa.ArrowInvalid):
            return tuple(pc.min_max(integers.cast(kind)).as_py().values())
    return 0, 1 << 64
