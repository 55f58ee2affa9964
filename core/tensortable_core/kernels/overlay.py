"""What readers see while a long write is applied in steps: its results, over the other rows.

The overlay is built beside the contents and shown at one instant. It answers for every key that the
write stores or removes, so readers cannot tell how far the steps have come.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, concatenate, dtype_of
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, NumberColumn, Readable
from tensortable_core.kernels.index import Index, Tags
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import take_rows

# The overlay's rows are numbered from here, which is past any row of the contents.
_FIRST_ROW = 1 << 48


class Overlay:
    """The rows that a write stores under distinct keys, whose tags were made with `seed`."""

    def __init__(
        self,
        columns: Sequence[Column],
        arrays: Sequence[Array],
        keys: Array,
        tags: Tags,
        seed: np.uint64,
        is_untouched: Mask | None = None,
    ) -> None:
        self.size, self._seed = len(keys), seed
        # For a table: which of its rows are in use, and are neither stored nor removed.
        self.is_untouched = is_untouched
        self._keys = _column_of(Field("", dtype_of(keys)), keys)
        self._index = Index.with_room_for(self.size)
        self._index.add(tags, np.arange(self.size))
        self.values: list[Readable] = [
            _OverlaidColumn(column, _column_of(column.field, array))
            for column, array in zip(columns, arrays, strict=False)
        ]

    def locate(self, keys: Array, rows: Indices) -> Indices:
        """The rows of these keys in `values`, given their rows in the contents."""
        if self.is_untouched is not None:
            rows = np.where(self.is_untouched.take(rows, mode="clip"), rows, -1)
        own = KeyBatch(keys, self._seed).rows_in(self._index, self._keys)
        return np.where(own < 0, rows, own + _FIRST_ROW)


class _OverlaidColumn:
    """A column of the contents, together with the overlay's rows of its field."""

    def __init__(self, under: Column, over: Column) -> None:
        self._under, self._over = under, over
        self.field = under.field
        self.heap_bytes = under.heap_bytes + over.heap_bytes
        self.garbage_bytes = under.garbage_bytes

    def take(self, rows: Indices) -> Array:
        return take_either([self._under], rows, [self._over], rows - _FIRST_ROW)[0]

    def lengths(self, rows: Indices) -> Indices:
        own = rows - _FIRST_ROW
        return np.where(own < 0, self._under.lengths(rows), self._over.lengths(own))


def take_either(
    first: Sequence[Column], rows: Indices, second: Sequence[Column], second_rows: Indices
) -> list[Array]:
    """Takes each row from the second columns or, where its row there is negative, the first."""
    is_second = second_rows >= 0
    if not is_second.any():
        return [column.take(rows) for column in first]
    rows, second_rows = rows[~is_second], second_rows[is_second]
    seconds_so_far = is_second.cumsum()
    firsts_before = np.arange(len(is_second)) - seconds_so_far
    order = np.where(is_second, len(rows) + seconds_so_far - 1, firsts_before)
    return [
        take_rows(concatenate([one.take(rows), other.take(second_rows)]), order)
        for one, other in zip(first, second, strict=True)
    ]


def _column_of(field: Field, array: Array) -> Column:
    """A column with these rows. Plain numbers are not copied."""
    if isinstance(array, np.ndarray) and array.flags.aligned:
        return NumberColumn(field, Buffer(array))
    builder = ColumnsBuilder([field], Workspace())
    builder.append([array])
    return builder.finish()[0]
