"""Takes the gradients of keys that are not admitted yet out of a group's steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensortable_core.arrays import Array, Numbers
from tensortable_core.kernels.deltas import Deltas, check_finite
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.waiting import PendingCounts
from tensortable_core.kernels.words import take_rows


class Admission:
    """Follows which of a group's keys have rows. Tell it of all the keys, in their order."""

    def __init__(
        self, table: RowContents, keys: Array, admit_after: int, *, has_removal: bool
    ) -> None:
        places = table.places(keys)
        self._admit_after, self._positions, self._start = admit_after, places.positions(), 0
        self._has_row = table.unexpired(places.rows) >= 0
        # The distinct keys that may have to be counted.
        self._counted = np.flatnonzero(~self._has_row | has_removal)
        self._counts = PendingCounts(table.waiting, take_rows(places.keys, self._counted))
        self._changes: list[Numbers] = []

    def _next(self, keys: Array) -> Numbers:
        start, self._start = self._start, self._start + len(keys)
        return self._positions[start : self._start]

    def note(self, keys: Array, *, have_rows: bool) -> None:
        """Notes a write that stores or removes all its keys."""
        self._has_row[self._next(keys)] = have_rows

    def admitted(self, step: Deltas) -> Deltas:
        """Counts the step's keys that have no rows, and gives it without those that still wait."""
        positions = self._next(step.keys)
        if not len(absent := np.unique(positions[~self._has_row.take(positions)])):
            return step
        # Nothing else would look at the gradients that are dropped.
        check_finite(step, "gradients")
        keys = self._counted.searchsorted(absent)
        self._has_row[absent], change = self._counts.count(keys, self._admit_after)
        self._changes.append(change)
        kept = np.flatnonzero(self._has_row.take(positions))
        return replace(step, keys=take_rows(step.keys, kept), rows=step.rows.take(kept, axis=0))

    def take_change(self) -> Numbers | None:
        """The change to the counts since the last call, if there is one."""
        changes, self._changes = self._changes, []
        return np.concatenate(changes) if changes else None
