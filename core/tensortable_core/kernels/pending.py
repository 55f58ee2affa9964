"""Copies of the rows that a group of writes names, on which the writes are planned in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from tensortable_core.arrays import Array, Indices, Numbers, concatenate
from tensortable_core.kernels import frequency
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.initial_rows import initial_rows
from tensortable_core.kernels.recency import NO_ROWS
from tensortable_core.kernels.rows import Places, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.optimizers import initial_state


class GroupConflictError(Exception):
    """The writes of a group affect each other's outcomes, so they must be planned apart."""


class PendingRows:
    """The rows of a group's distinct keys, and the progress, as its writes have left them."""

    def __init__(
        self, contents: RowContents, given: Sequence[Change], *, has_arithmetic: bool
    ) -> None:
        self.contents, self.progress = contents, contents.progress
        # Where each write's keys begin among those of the group, and then where the last ends.
        self.starts = list(accumulate((len(each.keys) for each in given), initial=0))
        self.places = places = contents.places(joined([each.keys for each in given]))
        self.has_removal = not all(each.values for each in given)
        self._first_time = contents.next_write_time()
        # The rows, and then their optimizer state. It is empty if no write needs either.
        self.arrays: list[Numbers] = []
        if has_arithmetic:
            self.arrays = _rows_and_state(contents, places.keys, contents.unexpired(places.rows))
        elif initial_state(self.progress.settings.optimizer):
            field = contents.spec.fields[0]
            unread = np.empty((len(places.rows), *field.shape), field.dtype.numpy)
            self.arrays = [unread, *_state_of(contents, contents.unexpired(places.rows))]
        # The rows' scores, if max_rows evicts by frequency.
        self.scores: Indices | None = None
        if self.progress.settings.is_scored:
            rows = contents.unexpired(places.rows)
            self.scores = np.where(rows < 0, 0, contents.state[-2].take(rows))

    @cached_property
    def _positions(self) -> Indices:
        return self.places.positions()

    @cached_property
    def _latest(self) -> Indices:
        """Scratch room for places_of(), with an entry for each distinct key."""
        return np.empty(len(self.places.rows), np.int64)

    def places_of(self, start: int, keys: Array) -> Places:
        """Where in `arrays` these keys are, which begin at `start` among those of the group."""
        if len(keys) == self.starts[-1]:
            return self.places
        positions, last = self._positions[start : start + len(keys)], None
        if self.places.last is not None:
            # Of the numbers that are assigned to one position, the last stays.
            self._latest[positions] = numbers = np.arange(len(keys))
            if len(((latest := self._latest.take(positions)) != numbers).nonzero()[0]):
                last = latest
        return Places.of(keys, positions.view(np.uint64), positions, last)

    def take(self, places: Places, first_column: int = 0) -> list[Numbers]:
        """Gives the pending rows at these places: copies, unless they are the whole group's."""
        arrays = self.arrays[first_column:]
        return arrays if places is self.places else [a.take(places.rows, axis=0) for a in arrays]

    def put(self, places: Places, arrays: list[Numbers]) -> None:
        if places is self.places:
            self.arrays = arrays
        elif len(places.rows):
            for pending, array in zip(self.arrays, arrays, strict=True):
                pending[places.rows] = array

    def forget(self, start: int, keys: Array) -> None:
        """Makes the rows of these keys those of new keys."""
        if self.scores is not None:
            self.scores[self._positions[start : start + len(keys)]] = 0
        if self.arrays:
            places = self.places_of(start, keys)
            absent = np.full(len(places.keys), -1)
            self.put(places, _rows_and_state(self.contents, places.keys, absent))

    def change(
        self, start: int, places: Places, values: Sequence[Array], state: Sequence[Array]
    ) -> Change:
        """The change that stores these rows and their state. It counts as a write of each."""
        times = self.write_times(start, len(places.keys), places.distinct)
        return Change(places.keys, [*values], [*state, *self._raise_scores(places), *times])

    def _raise_scores(self, places: Places) -> list[Array]:
        """Counts a write of these rows, and gives the column of their scores, if there is one."""
        if self.scores is None:
            return []
        at = slice(None) if places is self.places else places.rows
        age, most = self.progress.age, self.progress.max_rows or 1
        self.scores[at] = scores = frequency.raised(self.scores[at], age)
        if len(scores):
            self.progress = replace(self.progress, age=frequency.aged(age, len(scores), most))
        return [scores]

    def write_times(self, start: int, count: int, offsets: Indices | None) -> list[Array]:
        """The column of write times, if there is one. Each key as given is a nanosecond later."""
        if self._first_time is None:
            return []
        return [(np.arange(count) if offsets is None else offsets) + (self._first_time + start)]

    def evictions(self) -> list[Indices]:
        """The rows that `max_rows` evicts at each write of a group of several.

        Each record needs its own, because a crash may keep only the group's first records.
        """
        table, rows, ends = self.contents, self.places.rows, self.starts[1:]
        most = self.progress.max_rows
        if not most or len(ends) == 1 or (surplus := table.size + (rows < 0).sum() - most) <= 0:
            return [NO_ROWS] * len(ends)
        assert isinstance(table, TableContents)
        evicted = table.next_evicted(int(surplus))
        if self.has_removal or len(evicted) < surplus or np.isin(rows, evicted).any():
            raise GroupConflictError
        first_occurrences = np.unique(self._positions, return_index=True)[1]
        sizes = table.size + np.sort(first_occurrences[rows < 0]).searchsorted(ends)
        return np.split(evicted, np.maximum(sizes[:-1] - most, 0))

    def with_eviction(self, change: Change, rows: Indices) -> Change:
        """Records that a write evicts these rows: by their keys, or else in the horizon."""
        if self.scores is not None:
            return replace(change, evicted=self.contents.columns[0].take(rows))
        time = int(self.contents.state[-1].take(rows[-1:])[0])
        self.progress = replace(self.progress, horizon=max(self.progress.horizon, time))
        return change


def joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else concatenate(arrays)


def _rows_and_state(contents: RowContents, keys: Array, rows: Indices) -> list[Numbers]:
    """Copies of the rows and of their optimizer state. Row -1 gets its key's initial values."""
    values, missing = contents.values[0].take(rows), (rows < 0).nonzero()[0]
    assert isinstance(values, np.ndarray)
    if len(missing):
        values[missing] = initial_rows(contents.spec, take_rows(keys, missing))
    return [values, *_state_of(contents, rows)]


def _state_of(contents: RowContents, rows: Indices) -> list[Numbers]:
    """Copies of the rows' optimizer state. Row -1 gets the initial state."""
    initial = initial_state(contents.progress.settings.optimizer).values()
    state = [column.take(rows) for column in contents.state[: len(initial)]]
    if state and len(missing := (rows < 0).nonzero()[0]):
        for array, value in zip(state, initial, strict=True):
            array[missing] = value
    return state
