"""A table's contents: one index from key to row, and a column for the keys and for each field."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Self

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers, row_spans, zeros
from tensortable_core.fields import WRITTEN, Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace, null_column
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.kernels.columns import Column, columns_nbytes, rows_within, typical_row_bytes
from tensortable_core.kernels.frequency import Frequency, first_score
from tensortable_core.kernels.index import BLOCK, Index, find_in_each, hash_integers
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.overlay import Overlay
from tensortable_core.kernels.recency import NO_ROWS, Eviction, Recency
from tensortable_core.kernels.rows import KEY_COST, Duplicates, Places, RowContents, step_spans
from tensortable_core.kernels.words import rows_equal, take_rows
from tensortable_core.limits import MIB
from tensortable_core.settings import SCORE, Progress
from tensortable_core.shared_errors import conflicting_values, duplicate_key
from tensortable_core.spec import Spec

_MAX_REMEMBERED_STARTS = 16
_ROWS_FREED_IN_A_STEP = BLOCK // 2


class TableContents(RowContents):
    """A table's rows, found by key."""

    def __init__(
        self, spec: Spec, columns: list[Column], index: Index, seed: int, is_live: Buffer, size: int
    ) -> None:
        super().__init__()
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
        # With a ttl or max_rows, after start_expiry().
        self._recency: Recency | None = None
        # As that, if max_rows evicts by frequency.
        self._frequency: Frequency | None = None
        self._least_values: dict[int, int | None] = {}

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
        """Makes a table by indexing finished columns.

        Without `duplicates`, a repeated key keeps its last row, and in a static table its rows must
        agree.
        """
        space.reserve(Index.bytes_for(rows) + rows)
        index, is_live = Index.with_room_for(rows, space.zeros), space.zeros(np.bool_, (), rows)
        table = cls(spec, columns, index, secrets.randbits(64), is_live, 0)
        if spec.event_time:
            space.reserve(32 * rows)
            _index_newest_rows(table)
        else:
            _index_rows(table, duplicates)
        if spec.mutable and table.size < table.end:
            table._free = Buffer.copy_of((~is_live.array).nonzero()[0])
        return table

    @property
    def nbytes(self) -> int:
        bookkeeping = self.index.slots.nbytes + self.is_live.nbytes + self._free.nbytes
        bookkeeping += self._recency.nbytes if self._recency else 0
        bookkeeping += self._frequency.nbytes if self._frequency else 0
        return columns_nbytes(self.stored_columns) + bookkeeping + self.waiting.nbytes

    def new_columns(self, spec: Spec, space: Workspace) -> list[Column]:
        """A column of nulls for each field that a later specification has added."""
        return [null_column(field, self.end, space) for field in spec.fields[len(self.values) :]]

    def add_columns(self, spec: Spec, columns: list[Column]) -> None:
        """Takes on that specification. Reads and scans that have begun keep their own columns."""
        self.columns = [*self.columns, *columns]
        self.spec, self.values = spec, self.columns[1:]

    def locate(self, keys: Array) -> Indices:
        if keys.nbytes > 16 * BLOCK:
            rows = np.empty(len(keys), np.int64)
            for span in row_spans([keys], 8 * BLOCK):
                rows[span] = self._locate_block(keys[span])
            return rows
        return self._locate_block(keys)

    def _locate_block(self, keys: Array) -> Indices:
        rows = self.rows_of(keys)
        if self._recency:
            rows = self.unexpired(rows)
        return self.overlay.locate(keys, rows) if self.overlay else rows

    def rows_of(self, keys: Array) -> Indices:
        """As locate(), but an expired row is found too."""
        if isinstance(keys, np.ndarray):
            return self.index.find(hash_integers(keys, self.seed), None)
        return KeyBatch(keys, self.seed).rows_in(self.index, self._keys)

    def live_rows(self, start: int, stop: int, horizon: int) -> Indices:
        rows = self.is_live.array[start:stop].nonzero()[0] + start
        return rows[self._recency.is_after(horizon, rows)] if self._recency else rows

    def least_value_from(self, start: int) -> int | None:
        """The least value that is `start` or more, in a static table of scalar integers."""
        known = self._least_values
        if start not in known:
            least = []
            for first in range(0, self.end, BLOCK):
                values: Any = self.values[0].take(self.live_rows(first, first + BLOCK, 0))
                if len(values := values[values >= start]):
                    least.append(int(values.min()))
            # Callers choose the starts, so only a few are kept.
            kept = known if len(known) < _MAX_REMEMBERED_STARTS else {}
            known = self._least_values = {**kept, start: min(least, default=None)}
        return known[start]

    def unexpired(self, rows: Indices) -> Indices:
        if self._recency is None or self.progress.settings.ttl is None:
            return rows
        return np.where(self._recency.is_after(self.horizon, rows), rows, -1)

    def written_between(self, after: int, until: int) -> Indices:
        """The rows whose last write was after one time, and at or before another."""
        return self._recency.rows_between(after, until) if self._recency else NO_ROWS

    def count(self) -> int:
        if overlay := self.overlay:
            assert overlay.is_untouched is not None
            return overlay.size + self._count_unexpired(overlay.is_untouched)
        return self.size - (self._recency.count_until(self.horizon) if self._recency else 0)

    def _count_unexpired(self, is_wanted: Mask) -> int:
        if self.progress.settings.ttl is None:
            return int(np.count_nonzero(is_wanted))
        starts = range(0, len(is_wanted), BLOCK)
        blocks = (is_wanted[start : start + BLOCK].nonzero()[0] + start for start in starts)
        return sum(int(np.count_nonzero(self.unexpired(rows) >= 0)) for rows in blocks)

    @property
    def expiry_cost(self) -> int:
        if self.overlay:
            return 16 * self.end
        return KEY_COST * self._recency.backlog(self.horizon) if self._recency else 0

    def _initial_value(self, field: Field) -> float:
        if field is SCORE:
            return first_score(self.progress.age)
        # Recency adds a nanosecond for each row, which must not take the times into the future.
        return self.clock.now() - self.end if field is WRITTEN else super()._initial_value(field)

    def start_expiry(self, space: Workspace) -> None:
        for _ in self._free_rows(self._start_timing(space).rows):
            pass

    def stop_expiry(self) -> None:
        self._recency = self._frequency = None

    def _start_timing(self, space: Workspace) -> Eviction:
        """Advances the horizon as the ttl and max_rows demand, and gives the rows to evict."""
        settings = self.progress.settings
        if not settings.is_scored:
            self._frequency = None
        if not settings.is_timed:
            self._recency = None
            return Eviction(NO_ROWS, 0)
        if self._recency is None:
            space.reserve(Recency.bytes_for(self.size))
            self._recency = Recency(self.state[-1], self.live_rows(0, self.end, 0))
        if settings.is_scored and self._frequency is None:
            space.reserve(Frequency.bytes_for(self.size))
            self._frequency = Frequency(
                self.state[-2], self.state[-1], self.live_rows(0, self.end, 0)
            )
        eviction = self._eviction(self._recency, self.progress, self.size)
        self.progress = replace(self.progress, horizon=eviction.horizon)
        return eviction

    def reconfigured(self, progress: Progress, state: Sequence[Column], space: Workspace) -> Self:
        view = super().reconfigured(progress, state, space)
        if len(rows := view._start_timing(space).least_frequent):
            # No horizon keeps these rows out of the view's snapshot.
            view.is_live = Buffer.copy_of(self.is_live.array)
            view.is_live.array[rows] = False
        return view

    def take_over(self, view: Self) -> Edit:
        recency = view._recency
        evicted = recency.eviction(view.progress.horizon, 0).rows if recency else NO_ROWS
        evicted = np.append(evicted, np.flatnonzero(view.is_live.array != self.is_live.array))

        def steps() -> Steps:
            self.progress, self.state, self._recency = view.progress, view.state, recency
            self._frequency, self.waiting = view._frequency, view.waiting
            yield from self._free_rows(evicted)

        return self._removal(evicted, steps)

    def _eviction(
        self, recency: Recency, progress: Progress, size: int, spared: Indices = NO_ROWS
    ) -> Eviction:
        """The rows to evict from a table that would otherwise have `size` rows."""
        horizon = max(self.horizon, self.clock.horizon(progress))
        surplus = size - (progress.max_rows or size)
        if self._frequency is None:
            return recency.eviction(horizon, surplus, spared)
        expired = recency.eviction(horizon, 0, spared).rows
        rows = self._frequency.least(surplus - len(expired), np.concatenate([spared, expired]))
        return Eviction(np.concatenate([expired, rows]), horizon, rows)

    def next_evicted(self, count: int) -> Indices:
        """Up to `count` rows, in order, that max_rows evicts before any that is written later."""
        assert self._recency
        if self._frequency is None:
            return self._recency.eviction(0, count).rows
        size = (self.progress.max_rows or 0) + count
        eviction = self._eviction(self._recency, self.progress, size)
        scores = self.state[-2].take(eviction.least_frequent)
        above_new_rows = int(np.count_nonzero(scores > first_score(self.progress.age)))
        return eviction.rows[: min(count, len(eviction.rows) - above_new_rows)]

    def next_write_time(self) -> int | None:
        if self._recency is None:
            return None
        return max(self.clock.now(), self._recency.latest + 1, self.progress.horizon + 1)

    def free_write_times(self) -> tuple[int, int] | None:
        if self._recency is None:
            return None
        earliest = max(self._recency.latest, self.horizon) + 1
        return earliest, max(self.clock.now(), earliest)

    def places(self, keys: Array) -> Places:
        batch = KeyBatch(keys, self.seed)
        rows = batch.rows_in(self.index, self._keys)
        return Places.of(keys, batch.tags, rows, batch.last_occurrences())

    def plan(self, change: Change) -> Edit:
        if change.values:
            return super().plan(change)
        rows = np.sort(self.rows_of(change.keys))
        rows = rows[np.diff(rows, prepend=-1) != 0]
        return self._removal(rows, lambda: self._free_rows(rows))

    def _removal(self, rows: Indices, steps: Callable[[], Steps]) -> Edit:
        """The edit whose steps free these rows, and store none."""

        def overlaid_steps() -> Steps:
            keys, *arrays = (zeros(f.dtype, (0, *f.shape)) for f in self.spec.stored_fields)
            return self._behind(self._overlay(self.places(keys), arrays, rows), steps())

        return Edit(steps, overlaid_steps=overlaid_steps)

    def plan_at(
        self, places: Places, arrays: list[Array], progress: Progress, removed: Indices = NO_ROWS
    ) -> tuple[Change, Edit]:
        freed, width, evicted = removed, len(self.values), None
        if recency := self._recency:
            if (most := progress.max_rows) and len(places.rows) > most:
                kept = slice(len(places.rows) - most, None)
                places = Places(places.keys[kept], places.tags[kept], places.rows[kept])
                arrays = [array[kept] for array in arrays]
            spared = np.concatenate([places.rows[places.rows >= 0], removed])
            size = self.size + len(places.rows) - len(spared)
            eviction = self._eviction(recency, progress, size, spared)
            freed = np.concatenate([removed, eviction.rows])
            progress = replace(progress, horizon=eviction.horizon)
            if len(eviction.least_frequent):
                evicted = self._keys.take(eviction.least_frequent)
        new_progress = None if progress == self.progress else progress
        change = Change(places.keys, arrays[:width], arrays[width:], new_progress, evicted)
        return change, self._edit(places, arrays, progress, freed)

    def _edit(
        self, places: Places, arrays: list[Array], progress: Progress, freed: Indices
    ) -> Edit:
        """The edit that frees these rows, and then stores the arrays at the places."""
        rows, recency, frequency = places.rows, self._recency, self._frequency
        new = (rows < 0).nonzero()[0]
        size = self.size + len(new) - len(freed)
        end = max(self.end, size)
        new_keys = places.keys if len(new) == len(rows) else take_rows(places.keys, new)
        incoming = list(zip(self.stored_columns, [new_keys, *arrays], strict=True))
        outgrows_index = size > self.index.room

        def prepare() -> None:
            if outgrows_index:
                self.index = self.index.resized(size)
            if frequency:
                frequency.merge()

        def grow() -> None:
            self.is_live.grow(end)
            for column, array in incoming:
                column.grow(end, array)
            if recency:
                recency.grow(size, len(rows))

        def steps() -> Steps:
            self.progress = progress
            yield from self._free_rows(freed)
            if recency:
                yield from recency.make_room(len(rows), progress.horizon)
            for span in step_spans([places.keys, *arrays]):
                self._store(places, span, arrays)
                yield

        def overlaid_steps() -> Steps:
            return self._behind(self._overlay(places, arrays, freed), steps())

        extra_bytes = self.is_live.growth(end) + outgrows_index * Index.bytes_for(size)
        extra_bytes += sum(column.growth(end, array) for column, array in incoming)
        extra_cost = 2 * KEY_COST * len(freed)
        if recency:
            extra_bytes += recency.growth(size, len(rows))
            extra_cost += recency.packing_cost(len(rows))
        if frequency:
            extra_bytes += frequency.growth(len(rows))
        return Edit(steps, extra_bytes, prepare, grow, extra_cost, overlaid_steps)

    def _overlay(self, places: Places, arrays: list[Array], freed: Indices) -> Overlay:
        # The extra entry stands for all the rows that are yet to be added.
        is_untouched = np.append(self.is_live.array[: self.end], False)
        is_untouched[freed] = is_untouched[places.rows] = False
        return Overlay(self.columns[1:], arrays, places.keys, places.tags, self.seed, is_untouched)

    def _store(self, places: Places, span: slice, arrays: list[Array]) -> None:
        """Stores a run of the arrays' rows at their places, for which there is room."""
        rows, end = places.rows[span], self.end
        self._before_changing(rows)
        if len(new := (rows < 0).nonzero()[0]):
            rows[new] = new_rows = self._claim_rows(len(new))
            self._keys.put(new_rows, take_rows(places.keys[span], new))
            self.index.add(places.tags[span].take(new), new_rows)
        for column, array in zip(self.stored_columns[1:], arrays, strict=True):
            column.put(rows, array[span], end)
        if self._recency:
            self._recency.record(rows)
        if self._frequency:
            self._frequency.record(rows)

    def _free_rows(self, rows: Indices) -> Steps:
        """Frees distinct rows that are in use."""
        for start in range(0, len(rows), _ROWS_FREED_IN_A_STEP):
            self._remove(rows[start : start + _ROWS_FREED_IN_A_STEP])
            yield

    def _claim_rows(self, count: int) -> Indices:
        """Takes rows for new keys, freed ones first."""
        free = self.end - self.size
        reused = self._free.array[max(free - count, 0) : free]
        rows = np.concatenate([reused, np.arange(self.end, self.end + count - len(reused))])
        self.is_live.array[rows] = True
        self.size += count
        self.end += count - len(reused)
        return rows

    def _remove(self, rows: Indices) -> None:
        self._before_changing(rows)
        if self._recency:
            self._recency.forget(rows)
        free = self.end - self.size
        self._free.grow(free + len(rows))
        self._free.array[free : free + len(rows)] = rows
        self.index.remove(KeyBatch(self._keys.take(rows), self.seed).tags, rows)
        for column in self.columns:
            column.clear(rows)
        self.is_live.array[rows] = False
        self.size -= len(rows)


def locate_in_each(tables: Sequence[TableContents], keys: Sequence[Numbers]) -> list[Indices]:
    """Finds the rows of each table's flat integer keys in one pass. None may have no keys."""
    if len(tables) < 2 or any(table.overlay for table in tables):
        return [table.locate(each) for table, each in zip(tables, keys, strict=True)]
    counts = [len(each) for each in keys]
    joined = np.concatenate(keys, dtype=np.uint64, casting="unsafe")
    tags = hash_integers(joined, np.array([table.seed for table in tables]).repeat(counts))
    rows = find_in_each([table.index for table in tables], tags, counts)
    return [
        table.unexpired(rows[stop - count : stop])
        for table, count, stop in zip(tables, counts, accumulate(counts), strict=True)
    ]


def _index_rows(table: TableContents, duplicates: Duplicates | None) -> None:
    """Fills the index of a table whose columns came whole, and may repeat keys."""
    # The row that a repeated key keeps is indexed first, so that no entry is ever replaced.
    first_wins = duplicates in (Duplicates.ERROR, Duplicates.FIRST)
    left = range(table.end) if first_wins else range(table.end)[::-1]
    while left:
        block = np.arange(left.start, left[:BLOCK].stop, left.step)
        count = rows_within(4 * MIB, table.columns[:1], block)
        _index_block(table, block[:count][::-1].copy(), duplicates)
        left = left[count:]


def _index_newest_rows(table: TableContents) -> None:
    """As _index_rows(), but a repeated key keeps its last row among those of the latest time."""
    spec = table.spec
    times = spec.event_times(table.values[spec.event_field_number].take(np.arange(table.end)))
    left = times.argsort(kind="stable")[::-1]
    while len(left):
        count = rows_within(4 * MIB, table.columns[:1], left[:BLOCK])
        _index_block(table, left[:count][::-1].copy(), Duplicates.LAST)
        left = left[count:]


def _index_block(table: TableContents, rows: Indices, duplicates: Duplicates | None) -> None:
    """Indexes these rows. Of those with one key, it keeps the last, unless the key is known."""
    keys = table.columns[0]
    batch = KeyBatch(keys.take(rows), table.seed)
    known, last = batch.rows_in(table.index, keys), batch.last_occurrences()
    winners = np.where(known >= 0, known, rows if last is None else rows.take(last))
    wins = winners == rows
    if duplicates is Duplicates.ERROR and not wins.all():
        key = table.spec.show_key(keys.take(rows[~wins][-1:]), 0)
        raise duplicate_key(key, int(winners[~wins][-1]), int(rows[~wins][-1]))
    table.index.add(batch.tags[wins], rows[wins])
    table.is_live.array[rows] = wins
    table.size += int(np.count_nonzero(wins))
    if table.spec.mutable:
        for column in table.columns:
            column.clear(rows[~wins])
    elif duplicates is None:
        _check_agreement(table, rows[~wins], winners[~wins])


def _check_agreement(table: TableContents, rows: Indices, later_rows: Indices) -> None:
    """Raises unless each of the rows has the same values as the later one with its key."""
    step = max(4 * MIB // typical_row_bytes(table.values, table.end), 1)
    for start in range(0, len(rows), step):
        first, second = rows[start : start + step], later_rows[start : start + step]
        for column in table.values:
            agree = rows_equal(column.take(first), column.take(second))
            if not agree.all():
                at = int(agree.argmin())
                key = table.spec.show_key(table.columns[0].take(first[at : at + 1]), 0)
                raise conflicting_values(key, int(first[at]), int(second[at]))
