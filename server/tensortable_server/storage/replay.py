"""Applying a journal's changes to contents, in fewer and larger steps than they were made in."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile

import numpy as np

from tensortable_core.arrays import concatenate, flatten
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.matrix import checked_update
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MIB
from tensortable_core.settings import NO_SETTINGS, Settings
from tensortable_core.spec import Kind, Spec

_STEP_BYTES = 4 * MIB
_STEP_CHANGES = 1024


def replay(spec: Spec, contents: Contents, changes: Iterable[Change]) -> None:
    """Applies the changes, and raises InvalidArgumentError for one that does not fit."""
    steps = steps_of(spec, contents, changes)
    if spec.kind is Kind.MAP:
        for change in steps:
            contents.plan(change).run()
        return
    # The next step is read and verified while this one is applied.
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, steps, None)
        while step := coming.result():
            coming = reader.submit(next, steps, None)
            contents.plan(step).run()


def steps_of(spec: Spec, contents: Contents, changes: Iterable[Change]) -> Iterator[Change]:
    """Checks the changes, and gives stores and removals that have the same effect."""
    settings = contents.progress.settings if isinstance(contents, RowContents) else NO_SETTINGS
    checked = (checked_change(spec, settings, contents.size, it) for it in _unbundled(changes))
    return checked if spec.kind is Kind.MAP else _merged(checked)


def _unbundled(changes: Iterable[Change]) -> Iterator[Change]:
    """The changes, each after a removal of any keys that it expires or evicts."""
    for change in changes:
        for keys in (change.expired, change.evicted):
            if keys is not None:
                yield Change(keys, [])
        yield change


def checked_change(spec: Spec, settings: Settings, size: int, change: Change) -> Change:
    """Checks a journaled change against the resource, as a call's arguments are checked."""
    is_removal = not change.values and spec.kind is not Kind.EMBEDDING
    if 0 < (count := len(change.values)) < len(spec.fields):
        # The table has gained fields since, if those that the change lacks can be null.
        added = takewhile(spec.may_be_null, spec.fields[count:])
        nulls = [field.zeros(change.keys.shape) for field in added]
        change = replace(change, values=change.values + nulls)
    if not is_removal and len(change.values) != max(len(spec.fields), 1):
        raise InvalidArgumentError(f"a change has {len(change.values)} fields", Reason.BAD_MESSAGE)
    if spec.kind is Kind.MAP:
        return change
    if is_removal:
        spec.check_keys(change.keys)
        return Change(flatten(change.keys), [])
    if spec.kind is Kind.EMBEDDING:
        rows = checked_update(spec, size, change.keys, change.values[0])
    else:
        rows = Change(*spec.checked_entries(change.keys, change.values))
    if change.progress:
        spec.check_settings(change.progress.settings)
        if spec.state_fields(change.progress.settings) != spec.state_fields(settings):
            raise InvalidArgumentError("a change needs other columns of state", Reason.BAD_MESSAGE)
    state = spec.checked_state(settings, change.state, len(rows.keys))
    if change.buckets is not None and spec.kind is not Kind.TABLE:
        raise InvalidArgumentError("a change has counts for admission", Reason.BAD_MESSAGE)
    return Change(rows.keys, rows.values, state, change.progress, buckets=change.buckets)


def _merged(changes: Iterable[Change]) -> Iterator[Change]:
    """Joins runs of stores, and runs of removals, which gives the same contents sooner."""
    run: list[Change] = []
    nbytes = 0
    for change in changes:
        is_full = nbytes + change.nbytes > _STEP_BYTES or len(run) == _STEP_CHANGES
        if run and (is_full or len(change.values) != len(run[0].values)):
            yield _joined(run)
            run, nbytes = [], 0
        run.append(change)
        nbytes += change.nbytes
    if run:
        yield _joined(run)


def _joined(run: list[Change]) -> Change:
    if len(run) == 1:
        return run[0]
    columns = zip(*([change.keys, *change.values, *change.state] for change in run), strict=True)
    keys, *arrays = map(concatenate, columns)
    progress = next((change.progress for change in reversed(run) if change.progress), None)
    width = len(run[0].values)
    counts = [change.buckets for change in run if change.buckets is not None]
    buckets = np.concatenate(counts) if counts else None
    return Change(keys, arrays[:width], arrays[width:], progress, buckets=buckets)
