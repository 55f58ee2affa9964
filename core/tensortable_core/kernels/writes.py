"""Plans a group of writes: the change that each one journals, and one edit that applies them all.

The results are those of making the writes one after another. The keys of the whole group are
probed once, and each write works on copies of the rows as the earlier writes have left them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import cast

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers, concatenate, show_element, zeros
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.kernels import rules
from tensortable_core.kernels.changes import Change, Edit
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.deltas import Deltas, check_finite, first_row, is_rounded_add
from tensortable_core.kernels.initial_rows import initial_rows
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.recency import NO_ROWS
from tensortable_core.kernels.rounding import rounded_stochastically
from tensortable_core.kernels.rows import KEY_COST, Places, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import Identity, MapContents, identity_of, no_such_key
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import KIB
from tensortable_core.optimizers import initial_state
from tensortable_core.settings import Settings
from tensortable_core.spec import Spec

# However few its keys, a step takes as long as working through this many bytes.
_STEP_COST = 64 * KIB


class GroupConflictError(Exception):
    """The writes of a group affect each other's outcomes, so they must be planned apart."""


@dataclass(frozen=True, slots=True)
class Plan:
    """What a group of writes will do."""

    # One for each write, or None for a write that changes nothing.
    changes: Sequence[Change | None]
    edit: Edit


class Write:
    """What one call asks of one resource."""

    # Whether resolved() reads the rows of its keys.
    reads_rows = False

    def __init__(self, given: Change) -> None:
        # The arrays that the call brought. A removal has no values.
        self.given = given

    def cost(self, contents: Contents) -> int:
        """Roughly the bytes that planning works through, and applying again."""
        return contents.planning_cost(self.given)

    def working_bytes(self, contents: Contents) -> int:
        """Roughly the most temporary memory that planning and applying take."""
        return contents.working_bytes(self.given)

    def resolved(self, contents: Contents) -> Write:
        """The write that this one comes to on the contents as they are, before its group."""
        return self


class EntryWrite(Write):
    """Stores a map's entry or, with no value, erases it."""

    def __init__(self, key: Array, value: Array | None, *, keep_existing: bool = False) -> None:
        super().__init__(Change(key, [] if value is None else [value]))
        self.keep_existing = keep_existing


class RowWrite(Write):
    """A write to a table or an embedding."""

    @abstractmethod
    def plan(self, pending: _PendingRows, start: int) -> Change:
        """Updates the pending rows. Its keys begin at `start` among those of the group."""

    def values(self, spec: Spec) -> list[Array]:
        """A row of each field for each of its keys, in a group that does no arithmetic."""
        return self.given.values


class Store(RowWrite):
    """Stores rows. A row that is overwritten keeps its optimizer state."""

    def plan(self, pending: _PendingRows, start: int) -> Change:
        keys, values = self.given.keys, self.given.values
        if not pending.arrays:
            return Change(keys, values, pending.write_times(start, len(keys), None))
        places = pending.places_of(start, keys)
        [rows] = places.pick(values)
        assert isinstance(rows, np.ndarray)
        arrays = [rows, *pending.take(places, first_column=1)]
        pending.put(places, arrays)
        return pending.change(start, places, arrays)


class Remove(RowWrite):
    """Removes keys from a table."""

    def __init__(self, keys: Array) -> None:
        super().__init__(Change(keys, []))

    def plan(self, pending: _PendingRows, start: int) -> Change:
        if pending.arrays:
            places = pending.places_of(start, self.given.keys)
            absent = np.full(len(places.keys), -1)
            pending.put(places, _rows_and_state(pending.contents, places.keys, absent))
        return self.given

    def values(self, spec: Spec) -> list[Array]:
        return _zero_rows(spec, len(self.given.keys))


class Configure(Store):
    """Changes settings without changing the columns of state. It is always planned alone."""

    def __init__(self, spec: Spec, settings: Settings) -> None:
        super().__init__(Change(zeros(spec.key_dtype, (0,)), _zero_rows(spec, 0)))
        self._settings = settings

    def cost(self, contents: Contents) -> int:
        return 2 * KEY_COST * contents.size

    def plan(self, pending: _PendingRows, start: int) -> Change:
        pending.progress = replace(pending.progress, settings=self._settings)
        return super().plan(pending, start)


class _Arithmetic(RowWrite):
    """A write whose results depend on the rows that are there."""

    def __init__(self, parts: Sequence[Deltas], what: str) -> None:
        super().__init__(Change(_joined([part.keys for part in parts]), [p.rows for p in parts]))
        self._parts, self._what = parts, what

    def cost(self, contents: Contents) -> int:
        return super().cost(contents) + _STEP_COST * len(self._parts)

    def working_bytes(self, contents: Contents) -> int:
        return super().working_bytes(contents) + 3 * self.given.nbytes

    def plan(self, pending: _PendingRows, start: int) -> Change:
        spec, position = pending.contents.spec, start
        for deltas in self._parts:
            places = pending.places_of(position, deltas.keys)
            stored, *state = pending.take(places)
            rows = stored.astype(spec.working_dtype.numpy, copy=False)
            arrays = [self._compute(pending, deltas, places, rows, state), *state]
            pending.put(places, arrays)
            position += len(deltas.keys)
        if len(self._parts) > 1:
            places = pending.places_of(start, self.given.keys)
            arrays = pending.take(places)
        return pending.change(start, places, arrays)

    @abstractmethod
    def _compute(
        self, pending: _PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        """Gives the new rows in their stored dtype. It changes `rows` and `state` in place."""

    def _rounded(
        self, pending: _PendingRows, keys: Array, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        """The rows in their own dtype, once they and their state are known to be finite."""
        dtype, progress = pending.contents.spec.fields[0].dtype, pending.progress
        if rows.dtype != dtype.numpy:
            seed = optimizer.seed if (optimizer := progress.settings.optimizer) else 0
            seeds = seed, progress.steps, progress.rounded_adds
            rows = rounded_stochastically(rows, dtype, seeds)
        for array in (rows, *state):
            if not (is_finite := np.isfinite(array)).all():
                # Input that is not finite makes such a result, so it need only be checked here.
                for part in self._parts:
                    check_finite(part, self._what)
                where = "row" if array is rows else "optimizer state"
                raise self._refusal(keys, ~is_finite, where, f"not be finite in {array.dtype}")
        return rows

    def _refusal(self, keys: Array, wrong: Mask, where: str, problem: str) -> InvalidArgumentError:
        key = show_element(keys, first_row(wrong))
        return InvalidArgumentError(
            f"with these {self._what}, the {where} of the key {key} would {problem}",
            Reason.BAD_VALUE,
        )


class Add(_Arithmetic):
    """Adds deltas to rows."""

    def __init__(self, deltas: Deltas) -> None:
        super().__init__([deltas], "deltas")

    def _compute(
        self, pending: _PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        spec = pending.contents.spec
        if spec.is_plain_floats:
            rows += rules.summed(deltas.rows, at.last, rows.dtype)
            if is_rounded_add(spec, deltas.rows):
                count = pending.progress.rounded_adds + 1
                pending.progress = replace(pending.progress, rounded_adds=count)
            else:
                rows = rows.astype(spec.fields[0].dtype.numpy, copy=False)
            return self._rounded(pending, at.keys, rows, [])
        if (overflows := rules.add_integers(rows, deltas.rows, at.last)).any():
            raise self._refusal(at.keys, overflows, "row", f"not fit in {rows.dtype}")
        return rows


class Steps(_Arithmetic):
    """One or more steps of the optimizer, in order, as one change."""

    def __init__(self, steps: Sequence[Deltas]) -> None:
        super().__init__(steps, "gradients")

    def _compute(
        self, pending: _PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        if (optimizer := pending.progress.settings.optimizer) is None:
            raise FailedPreconditionError(
                "it has no optimizer; create it with one, or call configure", Reason.NO_OPTIMIZER
            )
        pending.progress = replace(pending.progress, steps=pending.progress.steps + 1)
        lr = optimizer.lr if deltas.lr is None else replace(optimizer, lr=deltas.lr).lr
        gradients = rules.summed(deltas.rows, at.last, rows.dtype)
        rules.step(optimizer, lr, pending.progress.steps, rows, state, gradients)
        return self._rounded(pending, at.keys, rows, state)


def plan_writes(contents: Contents, writes: Sequence[Write]) -> Plan:
    """Plans the writes in order, and changes nothing. It raises if any of them is refused."""
    if isinstance(contents, MapContents):
        return _plan_entries(contents, [w for w in writes if isinstance(w, EntryWrite)])
    if len(writes) > 1 and any(write.reads_rows for write in writes):
        _check_share_no_key(writes)
    writes = [write.resolved(contents) for write in writes]
    if not any(write.given.values for write in writes):
        removal = Change(_joined([write.given.keys for write in writes]), [])
        return Plan([write.given for write in writes], contents.plan(removal))
    # Results are checked to be finite, so numpy need not warn.
    with np.errstate(all="ignore"):
        return _plan_rows(contents, cast("list[RowWrite]", writes))


def _check_share_no_key(writes: Sequence[Write]) -> None:
    keys = [write.given.keys for write in writes]
    last = KeyBatch(_joined(keys), np.uint64(0)).last_occurrences()
    owners = np.arange(len(keys)).repeat(list(map(len, keys)))
    if last is not None and (owners.take(last) != owners).any():
        raise GroupConflictError


def _plan_entries(contents: MapContents, writes: Sequence[EntryWrite]) -> Plan:
    """Plans a map's writes, each of which sees the keys that the earlier ones leave."""
    changes: list[Change | None] = []
    pending_presence: dict[Identity, bool] = {}
    for write in writes:
        key, stores = write.given.keys, bool(write.given.values)
        identity = identity_of(key)
        is_present = pending_presence.get(identity, identity in contents)
        if not (stores or is_present):
            raise no_such_key(key)
        changes.append(None if is_present and write.keep_existing else write.given)
        pending_presence[identity] = stores
    return Plan(changes, contents.plan(*filter(None, changes)))


def _plan_rows(contents: RowContents, writes: Sequence[RowWrite]) -> Plan:
    """Plans writes of rows, of which at least one is not a removal."""
    pending = _PendingRows(contents, writes)
    places, changes = pending.places, []
    for write, start, horizon in zip(writes, pending.starts, pending.horizons(), strict=False):
        before = pending.progress
        if horizon > before.horizon:
            pending.progress = replace(before, horizon=horizon)
        change = write.plan(pending, start)
        changes.append(
            change if pending.progress is before else replace(change, progress=pending.progress)
        )
    columns = zip(*(write.values(contents.spec) for write in writes), strict=True)
    arrays: list[Array] = [*(pending.arrays or places.pick(list(map(_joined, columns))))]
    arrays += pending.write_times(0, len(places.keys), places.distinct)
    removed = NO_ROWS
    if pending.has_removal:
        is_removal = np.repeat([not w.given.values for w in writes], np.diff(pending.starts))
        is_removed = is_removal if places.distinct is None else is_removal[places.distinct]
        removed, stored = places.rows[is_removed & (places.rows >= 0)], (~is_removed).nonzero()[0]
        places = Places(take_rows(places.keys, stored), places.tags[stored], places.rows[stored])
        arrays = [take_rows(array, stored) for array in arrays]
    merged, edit = contents.plan_at(places, arrays, pending.progress, removed)
    if len(writes) == 1:
        return Plan([merged], edit)
    if merged.progress:
        # Expiry may have moved the horizon, and the record of a removal cannot hold that.
        last = max(number for number, change in enumerate(changes) if change.values)
        changes[last] = replace(changes[last], progress=merged.progress)
    return Plan(changes, edit)


class _PendingRows:
    """The rows of a group's distinct keys, and the progress, as its writes have left them."""

    def __init__(self, contents: RowContents, writes: Sequence[RowWrite]) -> None:
        self.contents, self.progress = contents, contents.progress
        # Where each write's keys begin among those of the group, and then where the last ends.
        self.starts = list(accumulate((len(write.given.keys) for write in writes), initial=0))
        self.places = places = contents.places(_joined([write.given.keys for write in writes]))
        self.has_removal = not all(write.given.values for write in writes)
        self._first_time = contents.next_write_time()
        # The rows, and then their optimizer state. It is empty if no write needs either.
        self.arrays: list[Numbers] = []
        if any(isinstance(write, _Arithmetic) for write in writes):
            self.arrays = _rows_and_state(contents, places.keys, contents.unexpired(places.rows))
        elif initial_state(self.progress.settings.optimizer):
            field = contents.spec.fields[0]
            unread = np.empty((len(places.rows), *field.shape), field.dtype.numpy)
            self.arrays = [unread, *_state_of(contents, contents.unexpired(places.rows))]

    @cached_property
    def _positions(self) -> Indices:
        """For each key as given, its position among the distinct keys."""
        distinct, last = self.places.distinct, self.places.last
        if distinct is None or last is None:
            return np.arange(self.starts[-1])
        return distinct.searchsorted(last)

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

    def change(self, start: int, places: Places, arrays: list[Numbers]) -> Change:
        """The change that stores these rows and their state."""
        times = self.write_times(start, len(places.keys), places.distinct)
        return Change(places.keys, [arrays[0]], [*arrays[1:], *times])

    def write_times(self, start: int, count: int, offsets: Indices | None) -> list[Array]:
        """The column of write times, if there is one. Each key as given is a nanosecond later."""
        if self._first_time is None:
            return []
        return [(np.arange(count) if offsets is None else offsets) + (self._first_time + start)]

    def horizons(self) -> list[int]:
        """How far `max_rows` moves the horizon by the end of each write in a group of several.

        Each record needs its own, because a crash may keep only the group's first records.
        """
        table, rows, ends = self.contents, self.places.rows, self.starts[1:]
        most = self.progress.settings.max_rows
        if not most or len(ends) == 1 or (surplus := table.size + (rows < 0).sum() - most) <= 0:
            return [0] * len(ends)
        assert isinstance(table, TableContents)
        oldest = table.oldest_rows(int(surplus))
        if self.has_removal or len(oldest) < surplus or np.isin(rows, oldest).any():
            raise GroupConflictError
        first_occurrences = np.unique(self._positions, return_index=True)[1]
        sizes = table.size + np.sort(first_occurrences[rows < 0]).searchsorted(ends)
        times = table.state[-1].take(oldest)
        return [int(times[size - most - 1]) if size > most else 0 for size in sizes]


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else concatenate(arrays)


def _zero_rows(spec: Spec, count: int) -> list[Array]:
    return [zeros(field.dtype, (count, *field.shape)) for field in spec.fields]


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
