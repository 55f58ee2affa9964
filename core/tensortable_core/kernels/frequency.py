"""How often a table's rows were written lately, for evict="least_frequent".

Each write adds 1 to a row's count, and all counts fade as the table is written. Taking 2**23 from
the bits of a float32 halves it. So a row stores a *score*, which is the bits of its count plus the
table's *age* at the time. Fading then only raises the age, and leaves the scores in their order.
"""

from __future__ import annotations

import numpy as np

from tensortable_core.arrays import Indices
from tensortable_core.kernels.columns import NumberColumn
from tensortable_core.kernels.recency import NO_ROWS, without

_HALVING = 1 << 23
# Counts halve each time that this many times max_rows rows have been written.
_HALF_LIFE = 4
# The bits of the counts 1 and 2**24, past which adding 1 changes no float32.
_ONE, _MOST = 127 * _HALVING, 151 * _HALVING
# A merge holds the old entries, the new ones, their scores and their order.
_MERGE_BYTES = 48


def first_score(age: int) -> int:
    """The score that a row's first write gives it. No write gives less."""
    return _ONE + age


def raised(scores: Indices, age: int) -> Indices:
    """The scores after one more write. A row that is new has the score 0."""
    counts = (scores - age).clip(0, _MOST).astype(np.int32).view(np.float32)
    return (counts + np.float32(1)).view(np.int32).astype(np.int64) + age


def aged(age: int, rows: int, max_rows: int) -> int:
    """The age after a write of this many rows. It rounds up, or a vast table would never age."""
    return age - (-_HALVING * min(rows, max_rows) // (_HALF_LIFE * max_rows))


class _Run:
    """Entries of (row, write time), by score and then by time. A later write makes one stale."""

    def __init__(self, rows: Indices, written: NumberColumn) -> None:
        self.rows, self._times, self._written = rows, written.take(rows), written
        self._head = 0

    def first(self, count: int) -> Indices:
        """The first rows that are not stale. It drops the stale ones, so as to meet each once."""
        width = count
        while True:
            stop = min(self._head + width, len(self.rows))
            rows, times = self.rows[self._head : stop], self._times[self._head : stop]
            if not (is_current := self._written.take(rows) == times).all():
                rows, times = rows[is_current], times[is_current]
                self._head = stop - len(rows)
                self.rows[self._head : stop], self._times[self._head : stop] = rows, times
            if len(rows) >= count or stop == len(self.rows):
                return rows[:count]
            width *= 2


class Frequency:
    """A priority queue of the live rows, as sorted runs that are merged as in an LSM tree.

    The runs are in the order of their writes, so a stable sort by score puts older rows first.
    Only the table's writer uses it, so it may be tidied while readers go on.
    """

    def __init__(self, scores: NumberColumn, written: NumberColumn, live_rows: Indices) -> None:
        self._scores, self._written = scores, written
        self._runs: list[_Run] = []
        self.record(live_rows.take(written.take(live_rows).argsort()))

    @staticmethod
    def bytes_for(rows: int) -> int:
        return 16 * rows

    @property
    def nbytes(self) -> int:
        return self.bytes_for(sum(len(run.rows) for run in self._runs))

    def _by_score(self, rows: Indices) -> Indices:
        return rows.take(self._scores.take(rows).argsort(kind="stable"))

    def record(self, rows: Indices) -> None:
        """Queues rows that have just been written, in this order."""
        self._runs.append(_Run(self._by_score(rows), self._written))

    def least(self, count: int, spared: Indices) -> Indices:
        """Up to `count` rows that are not spared, the least frequent first."""
        rows, width = NO_ROWS, count + count // 4 + 16
        while len(rows) < count:
            fronts = self._by_score(np.concatenate([run.first(width) for run in self._runs]))
            rows = without(fronts[:width], spared)[:count]
            if len(fronts) < width:
                break
            width *= 2
        return rows

    def _due_for_merging(self) -> list[_Run]:
        """The last runs. Each run before them is over twice as long as all that follow it."""
        start, later = len(self._runs), 0
        for number in reversed(range(len(self._runs))):
            if later and len(self._runs[number].rows) <= 2 * later:
                start = number
            later += len(self._runs[number].rows)
        return self._runs[start:]

    def growth(self, incoming: int) -> int:
        """The most bytes that merge() and then record() add."""
        merged = sum(len(run.rows) for run in self._due_for_merging())
        return _MERGE_BYTES * merged + self.bytes_for(incoming)

    def merge(self) -> None:
        """Keeps the runs few, and drops their stale entries."""
        if runs := self._due_for_merging():
            rows = self._by_score(np.concatenate([run.first(len(run.rows)) for run in runs]))
            self._runs[-len(runs) :] = [_Run(rows, self._written)]
