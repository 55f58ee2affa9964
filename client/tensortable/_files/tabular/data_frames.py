"""A pandas DataFrame. Only the chosen columns are converted, so the others may hold anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tensortable._files.arrow_arrays import ArrowArray, ArrowType
from tensortable._files.origin import Origin
from tensortable._files.tabular.arrow_types import TypedFrame
from tensortable._files.tabular.frame import Choice
from tensortable._files.tabular.parts import TablePart
from tensortable_core.errors import quoted


class PandasFrame(TypedFrame):
    def __init__(self, origin: Origin, frame: Any) -> None:
        self.origin = origin
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        # Unnamed integers are only the positions that the rows once had.
        index = [each for each in levels if each.name is not None or each.dtype.kind not in "iu"]
        self._columns = [*index, *(column for _, column in frame.items())]
        self.names = ["index" if each.name is None else str(each.name) for each in self._columns]
        self.has_index = bool(index)
        self.is_named = any(not isinstance(label, int) for label in frame.columns[1:].tolist())
        self._arrays: dict[int, ArrowArray] = {}

    def type_of(self, choice: Choice) -> ArrowType:
        return self._array(choice).type

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        names = list(map(str, range(len(choices))))
        part = TablePart(self.origin, pa.table(list(map(self._array, choices)), names))
        return (batch.columns for batch in part.batches(names))

    def _array(self, choice: Choice) -> ArrowArray:
        if choice.index not in self._arrays:
            column = self._columns[choice.index]
            try:
                try:
                    array = pa.array(column, from_pandas=True)
                except OverflowError:
                    array = pa.array(column, pa.uint64(), from_pandas=True)
            except (pa.ArrowException, OverflowError, UnicodeError, TypeError) as error:
                cause = quoted(str(error), 200)
                raise self.error(f"{choice} does not hold values of one type: {cause}") from None
            self._arrays[choice.index] = array
        return self._arrays[choice.index]
