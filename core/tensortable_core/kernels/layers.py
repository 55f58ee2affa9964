"""Contents in two layers: a base that processes share, and the rows that one has written since.

A row keeps its number, but its first write moves its values to a slot past the base, in the same
arrays. So a read is still one probe and one gather, and no page of the base's values is written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, concatenate
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.kernels.columns import Column, StringColumn, typical_row_bytes
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.recency import NO_ROWS
from tensortable_core.kernels.rows import Places, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.limits import MIB

_TOLERATED_GARBAGE = 4 * MIB
# Roughly what the index and the moves take for each row.
_ROW_OVERHEAD = 48


class _Moves:
    """The slot of each row. A row moves once, and keeps its slot if it is freed and used again."""

    def __init__(self, base_rows: int) -> None:
        # The slots in use are below `end`.
        self.base_rows = self.end = base_rows
        # Each is slot - row, so untouched pages take no memory. The last is for row -1, and is 0.
        self._shifts = Buffer.zeros(np.int64, (), base_rows + 1)
        self._has_moved = Buffer.zeros(np.bool_, (), base_rows)
        # The row in each slot past the base.
        self._rows = Buffer.zeros(np.int64, (), 1)

    def slots_of(self, rows: Indices, mode: Literal["raise", "clip"] = "raise") -> Indices:
        slots: Indices = self._shifts.array.take(rows, None, None, mode)
        slots += rows
        return slots

    def rows_in(self, slots: Indices) -> Indices:
        """The row that each slot has, or had."""
        later = self._rows.array.take(slots - self.base_rows, mode="clip")
        return np.where(slots < self.base_rows, slots, later)

    def grow(self, rows: int, incoming: int) -> None:
        """Makes room for `rows` rows in all, and for `incoming` of them to move."""
        self._shifts.grow(rows + 1)
        self._has_moved.grow(rows)
        self._rows.grow(self.end + incoming - self.base_rows)

    def move(self, rows: Indices) -> Indices:
        """The slots past the base for these distinct rows."""
        if len(new := rows[~self._has_moved.array.take(rows)]):
            start, self.end = self.end, self.end + len(new)
            self._shifts.array[new] = np.arange(start, self.end) - new
            self._has_moved.array[new] = True
            self._rows.array[start - self.base_rows : self.end - self.base_rows] = new
        return self.slots_of(rows)


class _Renumbered:
    """A column that is read by other numbers than its own."""

    def __init__(self, column: Column, renumber: Callable[[Indices], Indices]) -> None:
        self.field, self.buffers = column.field, column.buffers
        self._column, self._renumber = column, renumber

    @property
    def heap_bytes(self) -> int:
        return self._column.heap_bytes

    @property
    def garbage_bytes(self) -> int:
        return self._column.garbage_bytes

    def take(self, rows: Indices) -> Array:
        return self._column.take(self._renumber(rows))

    def lengths(self, rows: Indices) -> Indices:
        return self._column.lengths(self._renumber(rows))


class _ByRow(_Renumbered):
    """A column of slots, as edits and scans use it."""

    def __init__(self, column: Column, moves: _Moves) -> None:
        super().__init__(column, moves.slots_of)
        self._moves = moves

    def growth(self, rows: int, incoming: Array) -> int:
        return self._column.growth(self._moves.end + len(incoming), incoming)

    def grow(self, rows: int, incoming: Array) -> None:
        self._moves.grow(rows, len(incoming))
        self._column.grow(self._moves.end + len(incoming), incoming)

    def put(self, rows: Indices, values: Array, end: int = 0) -> None:
        self._column.put(self._moves.move(rows), values)

    def clear(self, rows: Indices) -> None:
        slots = self._moves.slots_of(rows)
        self._column.clear(slots[slots >= self._moves.base_rows])


class _Ids:
    """The ids of an embedding's slots, as a column."""

    field = Field("", DType.INT64)
    heap_bytes = garbage_bytes = 0

    def __init__(self, moves: _Moves) -> None:
        self.take = moves.rows_in


class _BySlot(MatrixContents):
    """The keys and values in the order that they are stored, for a search to sweep in place."""

    def __init__(self, layers: _Layers, keys: Any, is_live: Buffer | None) -> None:
        super().__init__(layers.spec, layers.by_slot[0], layers.moves.end)
        self.columns, self.size = [keys, *layers.by_slot], layers.size
        self._moves, self._is_live = layers.moves, is_live

    def live_rows(self, start: int, stop: int, horizon: int) -> Indices:
        slots = np.arange(start, stop)
        rows = slots if stop <= self._moves.base_rows else self._moves.rows_in(slots)
        is_current: Mask = self._moves.slots_of(rows) == slots
        if self._is_live:
            is_current &= self._is_live.array.take(rows)
        return is_current.nonzero()[0] + start


class _Layers(RowContents):
    """What both kinds share. locate() gives slots, by which `values` is read."""

    def _layer(self, by_slot: list[Column]) -> list[Any]:
        """Takes the base's columns of values, and gives them by row."""
        self.moves = _Moves(self.end)
        self.values = self.by_slot = by_slot
        self.base_bytes = self.nbytes
        self._base_heap_bytes = self._heap_bytes
        self.removed_count = 0
        return [_ByRow(column, self.moves) for column in by_slot]

    @property
    def _heap_bytes(self) -> int:
        return sum(column.heap_bytes for column in self.columns)

    @property
    def private_bytes(self) -> int:
        """Roughly the memory that a new base would free."""
        row_bytes = sum(column.field.row_bytes for column in self.columns) + _ROW_OVERHEAD
        moved = self.moves.end - self.moves.base_rows
        removed = self.removed_count * typical_row_bytes(self.columns, self.end)
        return moved * row_bytes + removed + self._heap_bytes - self._base_heap_bytes

    def in_slot_order(self) -> RowContents:
        """A view whose first column has the keys. It is good until the next edit."""
        return _BySlot(self, _Ids(self.moves), None)

    def plan_write(self, change: Change) -> Edit:
        """The one edit for a write from a feed, with its evictions."""
        return self.plan(change)

    def repack_strings(self) -> Steps:
        """The steps for the columns that are mostly garbage. They make those columns private."""
        wasteful = [
            column
            for column in (self.columns[0], *self.by_slot)
            if isinstance(column, StringColumn)
            and column.garbage_bytes > max(column.heap_bytes // 2, _TOLERATED_GARBAGE)
        ]
        return chain(*[column.repack() for column in wasteful])

    def differences(self, max_bytes: int) -> Iterator[Change]:
        """Changes that turn the base into these contents.

        Edits may come between two of them, and must then be applied again after the last.
        """
        start, stop = self.moves.base_rows, self.moves.end
        while start < stop:
            view = self.in_slot_order()
            slots, start = view.rows_from(start, max_bytes, view.columns)
            keys, *values = (column.take(slots) for column in view.columns)
            yield Change(keys, values)


class LayeredMatrix(_Layers, MatrixContents):
    """An embedding over a base whose buffers can grow."""

    def __init__(self, base: MatrixContents) -> None:
        super().__init__(base.spec, base.columns[0], base.size)
        self.columns = self._layer(base.columns)

    def locate(self, keys: Array) -> Indices:
        rows = MatrixContents.locate(self, keys)
        # A pool's padding may be any number.
        return rows if self.overlay else self.moves.slots_of(rows, "clip")

    def places(self, keys: Array) -> Places:
        return MatrixContents(self.spec, self.columns[0], self.size).places(keys)


class LayeredTable(_Layers, TableContents):
    """A table over a base whose buffers can grow. Its keys and its index are edited in place."""

    def __init__(self, base: TableContents) -> None:
        seed = int(base.seed)
        super().__init__(base.spec, base.columns, base.index, seed, base.is_live, base.size)
        self.columns = [self._keys, *self._layer(base.columns[1:])]
        # Whether each row of the base has lost the key that it had there.
        self._was_freed = Buffer.zeros(np.bool_, (), self.end)
        if self.size < self.end:
            self._free = Buffer.copy_of((~self.is_live.array).nonzero()[0])
            self._was_freed.array[self._free.array] = True
        (self._removed,) = ColumnsBuilder([self._keys.field], Workspace()).finish()

    def locate(self, keys: Array) -> Indices:
        rows = TableContents.locate(self, keys)
        return rows if self.overlay else self.moves.slots_of(rows)

    def in_slot_order(self) -> RowContents:
        return _BySlot(self, _Renumbered(self._keys, self.moves.rows_in), self.is_live)

    def plan_write(self, change: Change) -> Edit:
        evicted = change.evicted
        if not change.values:
            keys = change.keys if evicted is None else concatenate([evicted, change.keys])
            return self.plan(Change(keys, []))
        places, freed = self.places(change.keys), NO_ROWS
        if evicted is not None:
            freed = np.setdiff1d(self.rows_of(evicted), np.append(places.rows, -1))
        return self.plan_at(places, places.pick(change.values), self.progress, freed)[1]

    def _remove(self, rows: Indices) -> None:
        of_base = rows[rows < self.moves.base_rows]
        if len(first := of_base[~self._was_freed.array.take(of_base)]):
            keys, end = self._keys.take(first), self.removed_count + len(first)
            self._removed.grow(end, keys)
            self._removed.put(np.arange(self.removed_count, end), keys)
            self._was_freed.array[first], self.removed_count = True, end
        super()._remove(rows)

    def differences(self, max_bytes: int) -> Iterator[Change]:
        count = self.removed_count
        step = max(max_bytes // typical_row_bytes([self._removed], count), 1)
        for start in range(0, count, step):
            yield Change(self._removed.take(np.arange(start, min(start + step, count))), [])
        yield from super().differences(max_bytes)


Layered: TypeAlias = LayeredTable | LayeredMatrix


def layered(base: RowContents) -> Layered:
    if isinstance(base, TableContents):
        return LayeredTable(base)
    assert isinstance(base, MatrixContents)
    return LayeredMatrix(base)
