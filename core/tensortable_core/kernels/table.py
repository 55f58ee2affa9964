"""A table's contents: one index from key to row, and a column for the keys and for each field."""

from __future__ import annotations

import secrets
from typing import Self

import numpy as np

from tensortable_core.arrays import Array, Indices, row_spans, show_element
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, columns_nbytes, rows_within, typical_row_bytes
from tensortable_core.kernels.contents import Change, Edit
from tensortable_core.kernels.hashing import Tags
from tensortable_core.kernels.index import BLOCK, Index
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.words import rows_equal, take_rows
from tensortable_core.limits import MIB
from tensortable_core.spec import Spec


class TableContents(RowContents):
    def __init__(
        self, spec: Spec, columns: list[Column], index: Index, seed: int, is_live: Buffer, size: int
    ) -> None:
        self.spec = spec
        self.columns = columns
        self._keys, *self.values = columns
        self.index = index
        # Random for each table, so that no pattern in the keys can make them collide.
        self.seed = np.uint64(seed)
        self.is_live = is_live
        self.size = size
        self.end = len(is_live.array)
        # A stack of the rows below `end` that are not live.
        self._free = Buffer.zeros(np.int64)

    @classmethod
    def empty(cls, spec: Spec) -> Self:
        columns = ColumnsBuilder(spec.stored_fields, Workspace()).finish()
        return cls.from_columns(spec, columns, 0, Workspace())

    @classmethod
    def from_columns(
        cls,
        spec: Spec,
        columns: list[Column],
        rows: int,
        space: Workspace,
        duplicates: Duplicates | None = None,
    ) -> Self:
        """Without `duplicates`, the last of a key wins, and a static table's must all agree."""
        space.reserve(Index.bytes_for(rows) + rows)
        index, is_live = Index.with_room_for(rows), Buffer.zeros(np.bool_, (), rows)
        table = cls(spec, columns, index, secrets.randbits(64), is_live, 0)
        # The winners come first, so that a key that is already in the index stays there.
        left = (
            range(rows) if duplicates in (Duplicates.ERROR, Duplicates.FIRST) else range(rows)[::-1]
        )
        while left:
            block = np.arange(left.start, left[:BLOCK].stop, left.step)
            count = rows_within(4 * MIB, columns[:1], block)
            table._index_rows(block[:count][::-1].copy(), duplicates)
            left = left[count:]
        if spec.mutable and table.size < table.end:
            table._free = Buffer((~is_live.array).nonzero()[0].copy())
        return table

    def _index_rows(self, rows: Indices, duplicates: Duplicates | None) -> None:
        batch = KeyBatch(self._keys.take(rows), self.seed)
        known, last = batch.rows_in(self.index, self._keys), batch.last_occurrences()
        winners = np.where(known >= 0, known, rows if last is None else rows.take(last))
        wins = winners == rows
        if duplicates is Duplicates.ERROR and not wins.all():
            raise self._duplicate(int(winners[~wins][-1]), int(rows[~wins][-1]))
        self.index.add(batch.tags[wins], rows[wins])
        self.is_live.array[rows] = wins
        self.size += int(np.count_nonzero(wins))
        if self.spec.mutable:
            for column in self.columns:
                column.clear(rows[~wins])
        elif duplicates is None:
            self._check_agreement(rows[~wins], winners[~wins])

    def _duplicate(self, first: int, second: int) -> InvalidArgumentError:
        key = show_element(self._keys.take(np.array([first])), 0)
        error = InvalidArgumentError(
            f"the key {key} is given twice, at positions {first} and {second} (counting from 0)",
            Reason.DUPLICATE_KEY,
        )
        error._positions = (first, second)
        return error

    def _check_agreement(self, rows: Indices, later_rows: Indices) -> None:
        step = max(4 * MIB // typical_row_bytes(self.values, self.end), 1)
        for start in range(0, len(rows), step):
            first, second = rows[start : start + step], later_rows[start : start + step]
            for column in self.values:
                agree = rows_equal(column.take(first), column.take(second))
                if not agree.all():
                    at = int(agree.argmin())
                    key = show_element(self._keys.take(first[at : at + 1]), 0)
                    raise FailedPreconditionError(
                        f"the key {key} has two different values, at positions {first[at]} and "
                        f"{second[at]} (counting from 0)",
                        Reason.CONFLICTING_VALUES,
                    )

    @property
    def nbytes(self) -> int:
        bookkeeping = self.index.slots.nbytes + self.is_live.nbytes + self._free.nbytes
        return columns_nbytes(self.columns) + bookkeeping

    def locate(self, keys: Array) -> Indices:
        if keys.nbytes <= 8 * BLOCK:
            return KeyBatch(keys, self.seed).rows_in(self.index, self._keys)
        rows = np.empty(len(keys), np.int64)
        for span in row_spans([keys], 8 * BLOCK):
            rows[span] = KeyBatch(keys[span], self.seed).rows_in(self.index, self._keys)
        return rows

    def _live_rows(self, start: int, stop: int) -> Indices:
        return self.is_live.array[start:stop].nonzero()[0] + start

    def _keys_of(self, rows: Indices) -> Array:
        return self._keys.take(rows)

    def plan(self, change: Change) -> Edit:
        batch = KeyBatch(change.keys, self.seed)
        rows, tags = batch.rows_in(self.index, self._keys), batch.tags
        if not change.values:
            rows, first = np.unique(rows, return_index=True)
            return Edit(lambda: self._remove(tags.take(first)[rows >= 0], rows[rows >= 0]))
        arrays = [change.keys, *change.values]
        if (distinct := batch.distinct()) is not None:
            arrays = [take_rows(array, distinct) for array in arrays]
            rows, tags = rows.take(distinct), tags.take(distinct)
        new = (rows < 0).nonzero()[0]
        arrays[0] = take_rows(arrays[0], new)
        size = self.size + len(new)
        end = max(self.end, size)
        incoming = list(zip(self.columns, arrays, strict=True))
        outgrows_index = size > self.index.room

        def prepare() -> None:
            if outgrows_index:
                self.index = self.index.resized(size)

        def grow() -> None:
            self.is_live.grow(end)
            for column, array in incoming:
                column.grow(end, array)

        def apply() -> None:
            if len(new):
                rows[new] = new_rows = self._claim_rows(len(new))
                self._keys.put(new_rows, arrays[0])
                self.index.add(tags.take(new), new_rows)
            for column, array in incoming[1:]:
                column.put(rows, array)

        extra_bytes = self.is_live.growth(end) + outgrows_index * Index.bytes_for(size)
        extra_bytes += sum(column.growth(end, array) for column, array in incoming)
        return Edit(apply, extra_bytes, prepare, grow)

    def _claim_rows(self, count: int) -> Indices:
        free = self.end - self.size
        reused = self._free.array[max(free - count, 0) : free]
        rows = np.concatenate([reused, np.arange(self.end, self.end + count - len(reused))])
        self.is_live.array[rows] = True
        self.size += count
        self.end += count - len(reused)
        return rows

    def _remove(self, tags: Tags, rows: Indices) -> None:
        free = self.end - self.size
        self._free.grow(free + len(rows))
        self._free.array[free : free + len(rows)] = rows
        self.index.remove(tags, rows)
        for column in self.columns:
            column.clear(rows)
        self.is_live.array[rows] = False
        self.size -= len(rows)
