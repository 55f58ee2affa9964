"""The order in which a table's rows were last written, for its ttl and max_rows.

No two rows have the same write time. So the rows that have expired or been evicted by age are just
those written at or before one time, the horizon, and that number is all that has to be stored.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from time import time_ns

import numpy as np

from tensortable_core.arrays import Indices, Mask
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.changes import Steps
from tensortable_core.kernels.columns import NumberColumn
from tensortable_core.settings import Progress

_BLOCK = 1 << 16
# This time is in 2116, which leaves room for later times without overflowing.
_LAST_TIME = 1 << 62
NO_ROWS = np.zeros(0, np.int64)


class Clock:
    """The wall clock in nanoseconds, but it never goes back, which would revive expired rows."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._latest = 0

    def now(self) -> int:
        if not self.is_stopped:
            self._latest = max(time_ns(), self._latest)
        return self._latest

    def advance_to(self, time: int) -> None:
        self._latest = max(time, self._latest)

    def horizon(self, progress: Progress) -> int:
        """The horizon as the ttl has moved it by now."""
        if (ttl := progress.settings.ttl) is None:
            return progress.horizon
        return max(progress.horizon, self.now() - int(min(ttl * 1e9, 2.0**63)))


@dataclass(frozen=True)
class Eviction:
    """Rows to remove, and the horizon that records their removal."""

    rows: Indices
    horizon: int
    # The last of the rows, if they go by frequency. The horizon does not record these.
    least_frequent: Indices = field(default_factory=lambda: NO_ROWS)


class Recency:
    """A queue of (row, write time), oldest first. A row's earlier entries are left to go stale."""

    def __init__(self, written: NumberColumn, live_rows: Indices) -> None:
        """Queues the live rows. Equal write times are first moved apart, by nanoseconds."""
        self._written = written
        times = written.take(live_rows)
        # The time 0 marks a removed row.
        if len(times) and not 0 < times.min() <= times.max() <= _LAST_TIME:
            raise InvalidArgumentError("a row's write time is out of range", Reason.BAD_VALUE)
        order, steps = times.argsort(kind="stable"), np.arange(len(times))
        rows = live_rows.take(order)
        times = np.maximum.accumulate(times.take(order) - steps) + steps
        written.put(rows, times)
        self._rows, self._times = Buffer.copy_of(rows), Buffer.copy_of(times)
        self._head, self._tail = 0, len(rows)
        self.latest = int(times[-1]) if len(times) else 0

    @staticmethod
    def bytes_for(rows: int) -> int:
        return 16 * rows

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes + self._times.nbytes

    def is_after(self, horizon: int, rows: Indices) -> Mask:
        return self._written.take(rows) > horizon

    def _position_after(self, horizon: int) -> int:
        times = self._times.array[self._head : self._tail]
        return self._head + int(times.searchsorted(horizon, "right"))

    def backlog(self, horizon: int) -> int:
        """How many entries count_until() and eviction() have to go through."""
        return self._position_after(horizon) - self._head

    def _current(self, start: int, stop: int) -> Indices:
        """The rows of the entries here that are not stale."""
        rows: Indices = self._rows.array[start:stop]
        return rows.compress(self._written.take(rows) == self._times.array[start:stop])

    def count_until(self, horizon: int) -> int:
        """How many rows were last written at or before the horizon."""
        stop = self._position_after(horizon)
        starts = range(self._head, stop, _BLOCK)
        return sum(len(self._current(start, min(start + _BLOCK, stop))) for start in starts)

    def rows_between(self, after: int, until: int) -> Indices:
        return self._current(self._position_after(after), self._position_after(until))

    def eviction(self, horizon: int, at_least: int, spared: Indices = NO_ROWS) -> Eviction:
        """The rows up to the horizon, and then the next oldest, until there are `at_least`."""
        start = self._position_after(horizon)
        rows = without(self._current(self._head, start), spared)
        found, wanted = [rows], at_least - len(rows)
        width = 2 * wanted + 256
        while wanted > 0 and start < self._tail:
            stop = min(start + width, self._tail)
            rows = without(self._current(start, stop), spared)[:wanted]
            if len(rows):
                found.append(rows)
                horizon = int(self._written.take(rows[-1:])[0])
            start, width, wanted = stop, 2 * width, wanted - len(rows)
        return Eviction(np.concatenate(found), horizon)

    def _room_for(self, size: int, incoming: int) -> int:
        """The length that the queue needs for `incoming` more entries, or 0 if they fit."""
        # The spare half means that packing comes once for each size / 2 rows that are written.
        return 0 if self._tail + incoming <= len(self._rows.array) else size * 3 // 2 + incoming

    def growth(self, size: int, incoming: int) -> int:
        """The bytes that grow() would add, for a table that will have `size` rows."""
        return 2 * self._rows.growth(self._room_for(size, incoming))

    def grow(self, size: int, incoming: int) -> None:
        room = self._room_for(size, incoming)
        self._rows.grow(room)
        self._times.grow(room)

    def packing_cost(self, incoming: int) -> int:
        """Roughly the bytes that make_room() works through."""
        return self.nbytes * 4 if self._room_for(0, incoming) else 0

    def make_room(self, incoming: int, horizon: int) -> Steps:
        """Drops the entries up to the horizon and, unless `incoming` more fit, the stale ones.

        The queue cannot be read until the last step is over.
        """
        self._head = head = self._position_after(horizon)
        if (tail := self._tail) + incoming <= len(self._rows.array):
            return
        self._head = self._tail = 0
        for start in range(head, tail, _BLOCK):
            rows = self._current(start, min(start + _BLOCK, tail))
            self._store(self._tail, rows, self._written.take(rows))
            yield

    def record(self, rows: Indices) -> None:
        """Queues one or more rows that have just been written."""
        times = self._written.take(rows)
        self._store(self._tail, rows, times)
        self.latest = int(times[-1])

    def _store(self, start: int, rows: Indices, times: Indices) -> None:
        self._tail = start + len(rows)
        self._rows.array[start : self._tail] = rows
        self._times.array[start : self._tail] = times

    def forget(self, rows: Indices) -> None:
        """Makes the entries of removed rows stale."""
        self._written.put(rows, np.zeros(len(rows), np.int64))


def shift_to_local_clock(times: Indices, now: int) -> None:
    """Shifts write times back, in place, if they come from a machine whose clock is ahead."""
    if len(times) and times.min() <= 0:
        raise InvalidArgumentError(
            f"write times must be after 1970; got {times.min()}", Reason.BAD_VALUE
        )
    if len(times) and (ahead := int(times.max()) - now) > 0:
        np.maximum(times - ahead, 1, out=times)


def without(rows: Indices, others: Indices) -> Indices:
    return rows[~np.isin(rows, others)] if len(rows) and len(others) else rows
