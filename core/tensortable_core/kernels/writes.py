"""Plans a group of writes: the change that each one journals, and one edit that applies them all.

The results are those of making the writes one after another. The keys of the whole group are
probed once, and each write works on copies of the rows as the earlier writes have left them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tensortable_core.arrays import Array, Mask, Numbers, show_element, zeros
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.kernels import rules
from tensortable_core.kernels.admission import Admission
from tensortable_core.kernels.changes import Change, Edit
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.deltas import Deltas, check_finite, first_row, is_rounded_add
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.pending import GroupConflictError, PendingRows, joined
from tensortable_core.kernels.recency import NO_ROWS
from tensortable_core.kernels.rounding import rounded_stochastically
from tensortable_core.kernels.rows import KEY_COST, Places, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents, keys_of, no_such_key
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import KIB
from tensortable_core.packed_tensors import selected
from tensortable_core.settings import Settings
from tensortable_core.spec import Spec

# However few its keys, a step takes as long as working through this many bytes.
_STEP_COST = 64 * KIB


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
    """Stores a map's entries or, with no values, erases them, as if one after another."""

    def __init__(
        self, given: Change, *, keep_existing: bool = False, missing_ok: bool = False
    ) -> None:
        super().__init__(given)
        self._keep_existing, self._missing_ok = keep_existing, missing_ok
        # Once it is planned, if it stores: whether each key was stored.
        self.is_stored: list[bool] = []

    def working_bytes(self, contents: Contents) -> int:
        is_copied = self._keep_existing and self.given.is_packed
        return super().working_bytes(contents) + is_copied * self.given.nbytes

    def plan(self, contents: MapContents, pending: dict[bytes, bool]) -> Change | None:
        """Notes in `pending` whether each of its keys is there, as the earlier writes have."""
        given, keys = self.given, keys_of(self.given)
        if not given.values:
            for key in () if self._missing_ok else keys:
                if not pending.get(key, key in contents):
                    raise no_such_key(key)
            pending.update((key, False) for key in keys)
            return given
        is_stored = self.is_stored = []
        for key in keys:
            is_stored.append(not (self._keep_existing and pending.get(key, key in contents)))
            pending[key] = True
        if all(is_stored):
            return given
        if not given.is_packed:
            return None
        # Even with no entry left it gets a record, which keeps its reply through a restart.
        kept_keys, values = (selected(each, is_stored) for each in (given.keys, *given.values))
        return Change(kept_keys, [values], is_packed=True)


class RowWrite(Write):
    """A write to a table or an embedding."""

    @abstractmethod
    def plan(self, pending: PendingRows, start: int) -> Change:
        """Updates the pending rows. Its keys begin at `start` among those of the group."""

    def values(self, spec: Spec) -> list[Array]:
        """A row of each field for each of its keys, in a group that does no arithmetic."""
        return self.given.values

    def admitted(self, admission: Admission) -> RowWrite:
        """The write without the keys that have to wait for admission."""
        admission.note(self.given.keys, have_rows=bool(self.given.values))
        return self


class Store(RowWrite):
    """Stores rows. A row that is overwritten keeps its optimizer state."""

    def plan(self, pending: PendingRows, start: int) -> Change:
        keys, values = self.given.keys, self.given.values
        if not pending.arrays and pending.scores is None:
            return Change(keys, values, pending.write_times(start, len(keys), None))
        places = pending.places_of(start, keys)
        if not pending.arrays:
            return pending.change(start, places, places.pick(values), [])
        [rows] = places.pick(values)
        assert isinstance(rows, np.ndarray)
        arrays = [rows, *pending.take(places, first_column=1)]
        pending.put(places, arrays)
        return pending.change(start, places, arrays[:1], arrays[1:])


class Remove(RowWrite):
    """Removes keys from a table."""

    def __init__(self, keys: Array) -> None:
        super().__init__(Change(keys, []))

    def plan(self, pending: PendingRows, start: int) -> Change:
        pending.forget(start, self.given.keys)
        return self.given

    def values(self, spec: Spec) -> list[Array]:
        return _zero_rows(spec, len(self.given.keys))


class Configure(Store):
    """Changes settings without changing the columns of state. It is always planned alone."""

    def __init__(self, spec: Spec, settings: Settings, **progress: Any) -> None:
        """`progress` has any other fields of Progress to change."""
        super().__init__(Change(zeros(spec.key_dtype, (0,)), _zero_rows(spec, 0)))
        self._progress = {**progress, "settings": settings}

    def cost(self, contents: Contents) -> int:
        return 2 * KEY_COST * contents.size

    def plan(self, pending: PendingRows, start: int) -> Change:
        pending.progress = replace(pending.progress, **self._progress)
        return super().plan(pending, start)


class Transfer(Write):
    """Stores rows of distinct keys with the state that they had elsewhere. It is planned alone."""

    def plan_alone(self, contents: RowContents) -> Plan:
        given, progress, buckets = self.given, contents.progress, None
        places = contents.places(given.keys)
        arrays: list[Any] = places.pick(given.values + given.state)
        if (free := contents.free_write_times()) and len(times := arrays[-1]):
            # The queue of write times needs each to be later than all before it.
            steps = np.arange(len(times))
            arrays[-1] = np.maximum.accumulate(times.clip(*free) - steps) + steps
        if progress.settings.is_scored:
            arrays[-2] = arrays[-2] + progress.age
        if theirs := given.progress:
            progress = replace(progress, steps=theirs.steps, rounded_adds=theirs.rounded_adds)
            if progress.settings.admit_after:
                buckets = contents.waiting.change_to(theirs.waiting)
        change, edit = contents.plan_at(places, arrays, progress)
        if buckets is None or not len(buckets):
            return Plan([change], edit)
        return Plan([replace(change, buckets=buckets)], contents.waiting.extended(edit, buckets))


class _Arithmetic(RowWrite):
    """A write whose results depend on the rows that are there."""

    def __init__(self, parts: Sequence[Deltas], what: str) -> None:
        super().__init__(Change(joined([part.keys for part in parts]), [p.rows for p in parts]))
        self._parts, self._what = parts, what

    def cost(self, contents: Contents) -> int:
        return super().cost(contents) + _STEP_COST * len(self._parts)

    def working_bytes(self, contents: Contents) -> int:
        return super().working_bytes(contents) + 3 * self.given.nbytes

    def plan(self, pending: PendingRows, start: int) -> Change:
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
        return pending.change(start, places, arrays[:1], arrays[1:])

    @abstractmethod
    def _compute(
        self, pending: PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        """Gives the new rows in their stored dtype. It changes `rows` and `state` in place."""

    def _rounded(
        self, pending: PendingRows, keys: Array, rows: Numbers, state: list[Numbers]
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
        self, pending: PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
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

    def admitted(self, admission: Admission) -> RowWrite:
        return Steps(list(map(admission.admitted, self._parts)))

    def _compute(
        self, pending: PendingRows, deltas: Deltas, at: Places, rows: Numbers, state: list[Numbers]
    ) -> Numbers:
        if (optimizer := pending.progress.settings.optimizer) is None:
            raise FailedPreconditionError(
                "it has no optimizer; create it with one, or call configure", Reason.NO_OPTIMIZER
            )
        if not (deltas.is_counted and pending.progress.steps):
            pending.progress = replace(pending.progress, steps=pending.progress.steps + 1)
        lr = optimizer.lr if deltas.lr is None else replace(optimizer, lr=deltas.lr).lr
        gradients = rules.summed(deltas.rows, at.last, rows.dtype)
        rules.step(optimizer, lr, pending.progress.steps, rows, state, gradients)
        return self._rounded(pending, at.keys, rows, state)


def plan_writes(contents: Contents, writes: Sequence[Write]) -> Plan:
    """Plans the writes in order, and changes nothing. It raises if any of them is refused."""
    if isinstance(contents, MapContents):
        return _plan_entries(contents, [w for w in writes if isinstance(w, EntryWrite)])
    if isinstance(writes[0], Transfer):
        return writes[0].plan_alone(contents)
    if len(writes) > 1 and any(write.reads_rows for write in writes):
        _check_share_no_key(writes)
        _check_evicts_none_read(contents, writes)
    writes = [write.resolved(contents) for write in writes]
    if not any(write.given.values for write in writes):
        removal = Change(joined([write.given.keys for write in writes]), [])
        return Plan([write.given for write in writes], contents.plan(removal))
    # Results are checked to be finite, so numpy need not warn.
    with np.errstate(all="ignore"):
        row_writes = cast("list[RowWrite]", writes)
        admit_after = contents.progress.settings.admit_after
        if admit_after and any(isinstance(write, Steps) for write in writes):
            return _plan_admitted(contents, row_writes, admit_after)
        return _plan_rows(contents, row_writes)


def _check_share_no_key(writes: Sequence[Write]) -> None:
    keys = [write.given.keys for write in writes]
    last = KeyBatch(joined(keys), np.uint64(0)).last_occurrences()
    owners = np.arange(len(keys)).repeat(list(map(len, keys)))
    if last is not None and (owners.take(last) != owners).any():
        raise GroupConflictError


def _check_evicts_none_read(table: Contents, writes: Sequence[Write]) -> None:
    """Parts a group in which a write may read a row that an earlier one evicts."""
    assert isinstance(table, TableContents)
    most, readers = table.progress.settings.max_rows, [w for w in writes[1:] if w.reads_rows]
    surplus = table.size + sum(len(write.given.keys) for write in writes[:-1]) - (most or 0)
    if most and readers and surplus > 0:
        rows = table.locate(joined([write.given.keys for write in readers]))
        evicted = table.next_evicted(surplus)
        if len(evicted) < surplus or np.isin(rows, evicted).any():
            raise GroupConflictError


def _plan_entries(contents: MapContents, writes: Sequence[EntryWrite]) -> Plan:
    """Plans a map's writes, each of which sees the keys that the earlier ones leave."""
    pending: dict[bytes, bool] = {}
    changes = [write.plan(contents, pending) for write in writes]
    return Plan(changes, contents.plan(*filter(None, changes)))


def _plan_admitted(table: RowContents, writes: Sequence[RowWrite], admit_after: int) -> Plan:
    """Plans the writes without the keys that have to wait, and adds the counts of those."""
    keys = joined([write.given.keys for write in writes])
    has_removal = not all(write.given.values for write in writes)
    admission = Admission(table, keys, admit_after, has_removal=has_removal)
    admitted, counts = zip(
        *((write.admitted(admission), admission.take_change()) for write in writes), strict=True
    )
    plan = _plan_rows(table, admitted)
    if not (changed := [buckets for buckets in counts if buckets is not None]):
        return plan
    pairs = zip(plan.changes, counts, strict=True)
    changes = [change and replace(change, buckets=buckets) for change, buckets in pairs]
    return Plan(changes, table.waiting.extended(plan.edit, np.concatenate(changed)))


def _plan_rows(contents: RowContents, writes: Sequence[RowWrite]) -> Plan:
    """Plans writes of rows, of which at least one is not a removal."""
    has_arithmetic = any(isinstance(write, _Arithmetic) for write in writes)
    pending = PendingRows(contents, [w.given for w in writes], has_arithmetic=has_arithmetic)
    places, changes, evictions = pending.places, [], pending.evictions()
    for write, start, evicted in zip(writes, pending.starts, evictions, strict=False):
        before = pending.progress
        change = write.plan(pending, start)
        if len(evicted):
            change = pending.with_eviction(change, evicted)
        # The record of a lone write is the merged change, which has the progress.
        if pending.progress is not before and len(writes) > 1:
            change = replace(change, progress=pending.progress)
        changes.append(change)
    columns = zip(*(write.values(contents.spec) for write in writes), strict=True)
    arrays: list[Array] = [*(pending.arrays or places.pick(list(map(joined, columns))))]
    removed = NO_ROWS
    if pending.scores is not None:
        arrays.append(pending.scores)
        # The edit must free just the rows that the records name, whatever has expired meanwhile.
        removed = np.concatenate(evictions)
    arrays += pending.write_times(0, len(places.keys), places.distinct)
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


def _zero_rows(spec: Spec, count: int) -> list[Array]:
    return [zeros(field.dtype, (count, *field.shape)) for field in spec.fields]
