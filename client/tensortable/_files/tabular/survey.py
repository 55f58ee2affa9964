"""The dtype of a column of text, decided by all its cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._files.arrow_arrays import ArrowArray, from_arrow
from tensortable._files.tabular.arrow_types import dtype_of_fill
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame
from tensortable._files.tabular.spellings import NOT_TEXT, Spelling, matches, trimmed
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, quoted

_WHOLE = (Spelling.INTEGER, Spelling.PADDED)
# By decimal mark: the spellings that show it, and the one in which it may separate thousands.
_SHOWN = {
    ".": (Spelling.POINT, Spelling.GROUPED_POINT),
    ",": (Spelling.COMMA, Spelling.GROUPED_COMMA),
}
_DOUBTFUL = {".": Spelling.POINT_OR_THOUSANDS, ",": Spelling.COMMA_OR_THOUSANDS}
_FRACTIONS = (
    *_SHOWN["."],
    *_SHOWN[","],
    *_DOUBTFUL.values(),
    Spelling.GROUPED,
    Spelling.POWER_OF_TEN,
)
_NUMBERS = (*_WHOLE, *_FRACTIONS, Spelling.NOT_FINITE)
_ABSENT = (Spelling.EMPTY, Spelling.NULL)


class Survey:
    """Counts a column's cells by spelling, where None is ordinary text."""

    def __init__(self, frame: Frame, choice: Choice) -> None:
        self._frame, self._choice = frame, choice
        self._counts: Counter[Spelling | None] = Counter()
        # The row and the text of the first of each.
        self._firsts: dict[Spelling | None, tuple[int, str]] = {}
        self._least = self._most = 0
        # Whether a point or comma, and not only gaps, stands in a number that is just grouped.
        self._has_marked_groups = False
        self.last = ""

    def add(self, cells: ArrowArray) -> None:
        self.last = cells[-1].as_py()
        rows = np.arange(len(cells)) + self._counts.total()
        if not self._choice.is_key:
            cells = trimmed(cells)
        for spelling in Spelling:
            if spelling is Spelling.EMPTY:
                # The usual numbers are gone, and this spares text the remaining patterns.
                cells, rows = self._take(None, cells, rows, pc.invert(matches(cells, NOT_TEXT)))
            if not len(cells):
                return
            cells, rows = self._take(spelling, cells, rows, matches(cells, spelling.value))
        self._take(None, cells, rows, cells.is_valid())

    def _take(
        self, spelling: Spelling | None, cells: ArrowArray, rows: ArrowArray, mask: ArrowArray
    ) -> tuple[ArrowArray, ArrowArray]:
        """Counts the cells under the mask, and gives the rest."""
        if not (count := mask.true_count):
            return cells, rows
        is_taken = np.asarray(from_arrow(mask))
        first = int(is_taken.argmax())
        self._counts[spelling] += count
        self._firsts.setdefault(spelling, (int(rows[first]), cells[first].as_py()))
        if spelling is Spelling.INTEGER:
            least, most = _range_of(cells.filter(mask))
            self._least, self._most = min(self._least, least), max(self._most, most)
        if spelling is Spelling.GROUPED:
            self._has_marked_groups |= bool(matches(cells.filter(mask), ".*[.,].*").true_count)
        return cells.filter(pc.invert(mask)), rows[~is_taken]

    def count(self, *spellings: Spelling | None) -> int:
        return sum(self._counts[spelling] for spelling in spellings)

    @property
    def decimal_marks(self) -> set[str]:
        """Those that it has beyond doubt, if it is a column of numbers."""
        return {mark for mark in _SHOWN if self.count(*_SHOWN[mark]) and not self.count(None)}

    def key_content(self, has_empty_quotes: Callable[[int], bool]) -> Content:
        """Integers only if every key would be written back as it is."""
        if self.count(Spelling.EMPTY) and not has_empty_quotes(self._firsts[Spelling.EMPTY][0]):
            raise self._ambiguous([Spelling.EMPTY], "which may be a missing key")
        if self.count(Spelling.INTEGER) < self._counts.total():
            return Content(DType.STR)
        return Content(self._integer_dtype() or DType.STR)

    def value_content(self, delimiter: str, file_marks: set[str]) -> Content:
        """`file_marks` are the decimal marks that any of the file's columns shows."""
        asked, numbers = self._choice.dtype, self.count(*_NUMBERS)
        present = self._counts.total() - self.count(*_ABSENT)
        if not present:
            is_text = self.count(Spelling.NULL) and self._choice.fill is None
            return Content(asked or (DType.STR if is_text else dtype_of_fill(self._choice.fill)))
        if self.count(Spelling.BOOL) == present:
            return Content(DType.BOOL)
        if numbers < present:
            # A few words among numbers are more likely slips than a sign that all is text.
            if asked or 2 * numbers >= present:
                why = "which is not a number" if asked else "but most of it is numbers"
                raise self._ambiguous([None, Spelling.BOOL], why)
            return Content(DType.STR)
        if self.count(*_WHOLE) == present:
            return Content(self._whole_dtype())
        if not asked and max(self._most, -self._least) > EXACT_IN_FLOAT64:
            option = self._choice.dtype_option(self._frame.origin, "float64")
            raise self._frame.error(
                f"{self._choice} has fractions, and integers too large for a float to keep; "
                f"give {option} to round them",
                self._first_of([*_FRACTIONS, Spelling.NOT_FINITE])[0],
            )
        mark = self._decimal_mark(delimiter, file_marks)
        is_plain = mark == "." and not self.count(
            Spelling.GROUPED, Spelling.GROUPED_POINT, Spelling.COMMA_OR_THOUSANDS
        )
        return Content(DType.FLOAT64, decimal_mark=None if is_plain else mark)

    def _whole_dtype(self) -> DType:
        asked = self._choice.dtype
        # Nothing but a quantity is below zero.
        if self.count(Spelling.PADDED) and not asked and self._least >= 0:
            return DType.STR
        return self._integer_dtype() or asked or DType.STR

    def _integer_dtype(self) -> DType | None:
        for dtype in (DType.INT64, DType.UINT64):
            limits = np.iinfo(dtype.numpy)
            if limits.min <= self._least and self._most <= limits.max:
                return dtype
        return None

    def _decimal_mark(self, delimiter: str, file_marks: set[str]) -> str:
        asked, own = self._choice.dtype, self.decimal_marks
        if len(own) > 1:
            later = max(_SHOWN.values(), key=self._first_of)
            raise self._ambiguous(later, "but earlier rows have the other decimal mark")
        if own == {","} and delimiter == "," and not asked:
            raise self._ambiguous(_SHOWN[","], "which may be a fraction or a list", "float64")
        # A lone 1.200 among 0,5s may be from a writer of the other kind.
        other = "." if own == {","} else ","
        if (
            own
            and self.count(_DOUBTFUL[other])
            and not self.count(Spelling.GROUPED, _SHOWN[min(own)][1])
        ):
            raise self._ambiguous([_DOUBTFUL[other]], "but other rows have the other decimal mark")
        if own:
            return min(own)
        marks = {mark for mark, spelling in _DOUBTFUL.items() if self.count(spelling)}
        if not marks and not self._has_marked_groups:
            # A gap starts no fraction, but telephone numbers have gaps too.
            if self.count(Spelling.GROUPED) and not asked:
                raise self._ambiguous(
                    [Spelling.GROUPED], "which may be a number or a code", "int64"
                )
            return "."
        # A comma that delimits is not the file's decimal mark, whatever stands in quotes.
        usual = {"."} if delimiter == "," else file_marks or set("." * (delimiter != ";"))
        could_be_fraction = len(marks) == 1 and not self.count(Spelling.GROUPED)
        if could_be_fraction and (marks <= usual or (not usual and asked and asked.is_float)):
            return min(marks)
        could_be_whole = len(usual) == 1 and not marks & usual
        if could_be_whole and asked and asked.is_integer:
            return min(usual)
        settling = (
            "int64" if could_be_whole else "float64" if could_be_fraction and not usual else None
        )
        why = "where the mark may start a fraction or separate thousands"
        raise self._ambiguous([*_DOUBTFUL.values(), Spelling.GROUPED], why, settling)

    def _first_of(self, spellings: Iterable[Spelling | None]) -> tuple[int, str]:
        return min(self._firsts[each] for each in spellings if each in self._firsts)

    def _ambiguous(
        self, spellings: Sequence[Spelling | None], why: str, number: str | None = None
    ) -> InvalidArgumentError:
        """`number` is a dtype that would settle it."""
        choice, origin = self._choice, self._frame.origin
        row, text = self._first_of(spellings)
        options = [f"{choice.dtype_option(origin, 'str')} for text"]
        if number:
            meaning = "thousands" if number == "int64" else "a fraction"
            options.insert(0, f"{choice.dtype_option(origin, number)} for {meaning}")
        return self._frame.error(
            f"{choice} has {quoted(text) if text else 'an empty cell'}, {why}; "
            f"correct the file, or give {' or '.join(options)}",
            row,
        )


def _range_of(integers: ArrowArray) -> tuple[int, int]:
    for kind in (pa.int64(), pa.uint64()):
        try:
            extremes = pc.min_max(integers.cast(kind)).as_py()
        except pa.ArrowInvalid:
            continue
        return extremes["min"], extremes["max"]
    return 0, 1 << 64
