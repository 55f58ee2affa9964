"""What tables and matrices share: columns of rows that never move."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import chain
from typing import Self

import numpy as np

from tensortable_core.arrays import Array, Indices, row_spans, run_bytes
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.kernels.columns import (
    Column,
    NumberColumn,
    Readable,
    StringColumn,
    rows_within,
    typical_row_bytes,
)
from tensortable_core.kernels.index import BLOCK, Tags
from tensortable_core.kernels.overlay import Overlay
from tensortable_core.kernels.recency import NO_ROWS, Clock
from tensortable_core.kernels.waiting import WaitingKeys
from tensortable_core.kernels.words import rows_equal, take_rows
from tensortable_core.limits import KIB, MIB
from tensortable_core.optimizers import initial_state
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

# Finding a key costs about as much as copying this many bytes.
KEY_COST = 128
_TOLERATED_WASTE = 64 * KIB
_STEP_BYTES = 4 * MIB


class Duplicates(Enum):
    """What becomes of a repeated key. Its value is its number in tables.proto."""

    ERROR = 0
    FIRST = 1
    LAST = 2


@dataclass(slots=True)
class Places:
    """Where the keys of a write are: each key once, in the order of their last occurrences."""

    keys: Array
    tags: Tags
    # -1 for a key that needs a new row. An expired row is still its key's place.
    rows: Indices
    # For each key as given, the position of its last occurrence. None if no key is repeated.
    last: Indices | None = None
    # The positions of `keys` among those given.
    distinct: Indices | None = None

    @staticmethod
    def of(keys: Array, tags: Tags, rows: Indices, last: Indices | None) -> Places:
        """Makes Places from arrays that have an entry for each key as given, repeats included."""
        if last is None:
            return Places(keys, tags, rows)
        kept = (last == np.arange(len(last))).nonzero()[0]
        return Places(take_rows(keys, kept), tags.take(kept), rows.take(kept), last, kept)

    def positions(self) -> Indices:
        """For each key as given, its position among the distinct keys."""
        if self.distinct is None or self.last is None:
            return np.arange(len(self.rows))
        return self.distinct.searchsorted(self.last)

    def pick(self, arrays: Sequence[Array]) -> list[Array]:
        """The row of each key's last occurrence."""
        kept = self.distinct
        return [array if kept is None else take_rows(array, kept) for array in arrays]


def step_spans(arrays: Sequence[Array]) -> Iterator[slice]:
    """Cuts arrays of one length into the runs of rows that the steps of an edit store."""
    count, max_bytes = len(arrays[0]), run_bytes(_STEP_BYTES, len(arrays))
    for start in range(0, count, BLOCK):
        block = arrays if count <= BLOCK else [a[start : min(start + BLOCK, count)] for a in arrays]
        for span in row_spans(block, max_bytes):
            yield slice(start + span.start, start + span.stop)


class RowContents(ABC):
    """The contents of a table or an embedding, as columns.

    A row keeps its number while it lives, so a scan by number meets it exactly once. To free
    memory, contents are therefore never packed in place, but replaced by a compacted copy.
    """

    spec: Spec
    # The keys, if there are any, and then the values.
    columns: list[Column]
    # The columns that locate() gives rows of. An edit stores to `stored_columns`, never to these.
    values: Sequence[Readable]
    size: int
    # The row numbers in use, or freed, are below this.
    end: int

    def __init__(self) -> None:
        self.clock = Clock()
        self.progress = NO_PROGRESS
        # One for each of spec.state_fields(progress.settings).
        self.state: list[NumberColumn] = []
        # Empty except in a table with admit_after.
        self.waiting = WaitingKeys()
        self.overlay: Overlay | None = None
        # Each is told of rows just before they are changed or removed.
        self.watchers: set[Callable[[Indices], None]] = set()

    @property
    def stored_columns(self) -> list[Column]:
        return [*self.columns, *self.state]

    def saved_progress(self) -> Progress:
        """The progress with the counts of waiting keys, for resume() to take elsewhere."""
        return replace(self.progress, waiting=self.waiting.to_bytes())

    @property
    def horizon(self) -> int:
        """Rows written at or before this time have expired."""
        return self.clock.horizon(self.progress)

    @abstractmethod
    def places(self, keys: Array) -> Places:
        """Probes for flat, checked keys, and finds which of them are repeated."""

    @abstractmethod
    def plan_at(
        self, places: Places, arrays: list[Array], progress: Progress, removed: Indices = NO_ROWS
    ) -> tuple[Change, Edit]:
        """Plans to store rows at these places: an array for each field, and then the state.

        A table also frees the `removed` rows, which the change leaves out.
        """

    def _behind(self, overlay: Overlay, steps: Steps) -> Steps:
        """The steps, with the overlay shown to readers from the first until the last is over."""
        values, self.values, self.overlay = self.values, overlay.values, overlay
        try:
            yield from steps
        finally:
            self.values, self.overlay = values, None

    def plan(self, change: Change) -> Edit:
        """The edit for a journaled change, which is replayed before start_expiry()."""
        places = self.places(change.keys)
        arrays = places.pick(change.values + change.state)
        edit = self.plan_at(places, arrays, change.progress or self.progress)[1]
        return edit if change.buckets is None else self.waiting.extended(edit, change.buckets)

    def next_write_time(self) -> int | None:
        """A time later than that of any row, or None if rows have no write times."""
        return None

    def unexpired(self, rows: Indices) -> Indices:
        """The rows, with -1 for each that has expired."""
        return rows

    def count(self) -> int:
        """The size that readers see, which leaves out expired rows."""
        return self.size

    @property
    def expiry_cost(self) -> int:
        """Roughly the bytes that expired rows make count() or the next write work through."""
        return 0

    def resume(self, progress: Progress, space: Workspace, state: Sequence[Column] = ()) -> None:
        """Gives new contents their settings, and initial state where none is given."""
        given = {column.field: column for column in state if isinstance(column, NumberColumn)}
        self.progress = replace(progress, waiting=b"")
        if not progress.settings.admit_after:
            self.waiting = WaitingKeys()
        elif progress.waiting:
            self.waiting = WaitingKeys.from_bytes(progress.waiting, space)
        self.state = [
            given.get(field) or self._initial_column(field, space)
            for field in self.spec.state_fields(progress.settings)
        ]

    def _initial_column(self, field: Field, space: Workspace) -> NumberColumn:
        space.reserve(self.end * field.row_bytes)
        buffer = Buffer.zeros(field.dtype.numpy, field.shape, self.end)
        if value := self._initial_value(field):
            buffer.array[...] = value
        return NumberColumn(field, buffer)

    def _initial_value(self, field: Field) -> float:
        return initial_state(self.progress.settings.optimizer)[field.name]

    def start_expiry(self, space: Workspace) -> None:  # noqa: B027
        """Makes rows expire and be evicted from now on. Call it after resume() and any replay."""

    def stop_expiry(self) -> None:  # noqa: B027
        """Undoes start_expiry(), so that journaled changes can be replayed again."""

    def continue_expiry(self, space: Workspace) -> None:
        """As start_expiry(), but the rows that have expired since the last write await the next."""
        clock, self.clock = self.clock, Clock()
        self.clock.is_stopped = True
        try:
            self.start_expiry(space)
        finally:
            self.clock = clock

    def reconfigured(self, progress: Progress, state: Sequence[Column], space: Workspace) -> Self:
        """A view of these rows with other columns of state, to be stored before take_over()."""
        view = copy.copy(self)
        view.resume(progress, space, state)
        return view

    def take_over(self, view: Self) -> Edit:
        """Plans to take the settings and state of a reconfigured() view."""

        def steps() -> Steps:
            self.progress, self.state = view.progress, view.state
            yield

        return Edit(steps)

    def _before_changing(self, rows: Indices) -> None:
        for watcher in list(self.watchers):
            watcher(rows)

    @abstractmethod
    def locate(self, keys: Array) -> Indices:
        """The row of each of these flat, checked keys, or -1."""

    @abstractmethod
    def live_rows(self, start: int, stop: int, horizon: int) -> Indices:
        """The rows in this range that are in use, and were written after the horizon."""

    def planning_cost(self, change: Change) -> int:
        """Roughly the bytes that planning and applying the change work through."""
        return change.nbytes // 2 + (2 * KEY_COST + self._admission_bytes) * len(change.keys)

    @property
    def _admission_bytes(self) -> int:
        """Roughly the temporary memory that counting one key takes."""
        return 4 * KEY_COST if self.progress.settings.admit_after else 0

    def working_bytes(self, change: Change) -> int:
        """Roughly the most temporary memory that planning and applying the change take."""
        nbytes = (64 + self._admission_bytes * bool(change.values)) * len(change.keys)
        for array in (change.keys, *change.values):
            if isinstance(array, Strings):
                nbytes += 4 * array.nbytes
        for column in self.state if change.values else ():
            nbytes += len(change.keys) * column.field.row_bytes
        return nbytes

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    def own_bytes(self) -> int:
        """The bytes that are freed with these contents, and that no meter counts."""
        return self.nbytes

    def rows_from(
        self, start: int, max_bytes: int, columns: list[Column], *, with_expired: bool = False
    ) -> tuple[Indices, int]:
        """The next live rows that fit in `max_bytes`, and the number to go on from.

        `with_expired` adds the rows that have expired since the last write. They stay in every
        copy of the resource itself, so that the write which removes them can name them.
        """
        stop = min(start + max(max_bytes // typical_row_bytes(columns, self.size), 1), self.end)
        rows = self.live_rows(start, stop, self.progress.horizon if with_expired else self.horizon)
        count = rows_within(max_bytes, columns, rows)
        return (rows, stop) if count == len(rows) else (rows[:count], int(rows[count]))

    def _all_rows(self) -> Iterator[Indices]:
        start, columns = 0, self.stored_columns
        while start < self.end:
            max_bytes = run_bytes(MIB, len(columns))
            rows, start = self.rows_from(start, max_bytes, columns, with_expired=True)
            yield rows

    @property
    def live_bytes(self) -> int:
        """Roughly the size of the data alone, with no index or spare room."""
        row_bytes = typical_row_bytes(self.stored_columns, self.size)
        return self.size * row_bytes + self.waiting.live_bytes

    @property
    def is_wasteful(self) -> bool:
        """Whether over half of it is freed rows and replaced strings, which repays compacting."""
        columns = self.stored_columns
        waste = (self.end - self.size) * sum(column.field.row_bytes for column in columns)
        waste += sum(column.garbage_bytes for column in columns)
        return waste > _TOLERATED_WASTE and waste > self.live_bytes

    def copy_to(self, space: Workspace) -> ColumnsBuilder:
        """A builder that has been given the live rows, with their state."""
        columns = self.stored_columns
        builder = ColumnsBuilder([column.field for column in columns], space)
        for rows in self._all_rows():
            builder.append([column.take(rows) for column in columns])
        return builder

    @property
    def is_worth_repacking(self) -> bool:
        """Whether repack_strings() would free a useful share of a column."""
        return any(64 * column.garbage_bytes > column.heap_bytes for column in self.columns)

    def repack_strings(self) -> Steps:
        """Plans to free the room of replaced strings in place, when no compacted copy would fit.

        Readers may go on during the planning, and between the steps.
        """
        return chain(*[each.repack() for each in self.columns if isinstance(each, StringColumn)])

    def same_as(self, other: RowContents) -> bool:
        """Whether both have the same rows under the same keys, bit for bit and in any order."""
        if (self.spec, self.size) != (other.spec, other.size):
            return False
        for rows in self._all_rows():
            is_table = self.spec.kind is Kind.TABLE
            theirs = other.locate(self.columns[0].take(rows) if is_table else rows)
            if np.any(theirs < 0):
                return False
            for mine, others in zip(self.values, other.values, strict=True):
                if not rows_equal(mine.take(rows), others.take(theirs)).all():
                    return False
        return True
