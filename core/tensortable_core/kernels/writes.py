"""Writes: what a call asks for, and how that turns into results to journal and an edit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensortable_core.arrays import (
    Array,
    Indices,
    Mask,
    Numbers,
    concatenate,
    show_element,
    zeros,
)
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.kernels import rules
from tensortable_core.kernels.contents import Change, Contents, Edit
from tensortable_core.kernels.deltas import Deltas, check_finite, first_row
from tensortable_core.kernels.initial_rows import initial_rows
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.rows import KEY_COST, Places, RowContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import KIB
from tensortable_core.optimizers import Optimizer, initial_state
from tensortable_core.settings import Settings
from tensortable_core.spec import Spec

# However few its keys, a step takes as long as working through this many bytes.
_STEP_COST = 128 * KIB


class Write(ABC):
    def __init__(self, given: Change) -> None:
        # The arrays that the call brought.
        self.given = given

    @abstractmethod
    def plan(self, contents: Contents) -> tuple[Change, Edit]:
        """Raises if the write is to be refused. It changes nothing."""

    def cost(self, contents: Contents) -> int:
        """Roughly the bytes that planning works through, and applying again."""
        expiry = contents.expiry_cost if isinstance(contents, RowContents) else 0
        return contents.planning_cost(self.given) + expiry

    def working_bytes(self, contents: Contents) -> int:
        state = contents.state if isinstance(contents, RowContents) and self.given.values else []
        state_bytes = sum(len(self.given.keys) * column.field.row_bytes for column in state)
        return contents.working_bytes(self.given) + state_bytes


class Store(Write):
    """Stores or removes. A row that is overwritten keeps its optimizer state."""

    def plan(self, contents: Contents) -> tuple[Change, Edit]:
        change = self.given
        if not (isinstance(contents, RowContents) and contents.state and change.values):
            return change, contents.plan(change)
        places = contents.places(change.keys)
        state = _state_of(contents, contents.unexpired(places.rows))
        return contents.plan_at(places, [*places.pick(change.values), *state], contents.progress)


class Configure(Write):
    """Changes to settings that need the same columns of state."""

    def __init__(self, spec: Spec, settings: Settings) -> None:
        values = [zeros(field.dtype, (0, *field.shape)) for field in spec.fields]
        super().__init__(Change(zeros(spec.key_dtype, (0,)), values))
        self._settings = settings

    def cost(self, contents: Contents) -> int:
        return 2 * KEY_COST * contents.size

    def plan(self, contents: Contents) -> tuple[Change, Edit]:
        assert isinstance(contents, RowContents)
        places = contents.places(self.given.keys)
        arrays = [*self.given.values, *_state_of(contents, places.rows)]
        return contents.plan_at(places, arrays, replace(contents.progress, settings=self._settings))


class _Arithmetic(Write):
    def __init__(self, parts: Sequence[Deltas], what: str) -> None:
        keys = concatenate([part.keys for part in parts]) if len(parts) > 1 else parts[0].keys
        super().__init__(Change(keys, [part.rows for part in parts]))
        self._parts, self._what = parts, what

    def working_bytes(self, contents: Contents) -> int:
        return super().working_bytes(contents) + 3 * self.given.nbytes

    def _rounded(self, spec: Spec, keys: Array, rows: Numbers, state: list[Numbers]) -> Numbers:
        """The rows in their own dtype, once they and their state are known to be finite."""
        rows = rows.astype(spec.fields[0].dtype.numpy, copy=False)
        for array in (rows, *state):
            if not (is_finite := np.isfinite(array)).all():
                # Bad input always makes a bad result, so it is only looked for now.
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
    def __init__(self, deltas: Deltas) -> None:
        super().__init__([deltas], "deltas")

    def plan(self, contents: Contents) -> tuple[Change, Edit]:
        assert isinstance(contents, RowContents)
        spec, deltas = contents.spec, self._parts[0].rows
        places = contents.places(self.given.keys)
        rows, state = _gathered(contents, places)
        with np.errstate(all="ignore"):
            if spec.is_plain_floats:
                rows += rules.summed(deltas, places.last, rows.dtype)
                rows = self._rounded(spec, places.keys, rows, [])
            elif (overflows := rules.add_integers(rows, deltas, places.last)).any():
                raise self._refusal(places.keys, overflows, "row", f"not fit in {rows.dtype}")
        return contents.plan_at(places, [rows, *state], contents.progress)


class Steps(_Arithmetic):
    """One or more steps of the optimizer, in order, as one change."""

    def __init__(self, steps: Sequence[Deltas]) -> None:
        super().__init__(steps, "gradients")

    def cost(self, contents: Contents) -> int:
        return super().cost(contents) + _STEP_COST * (len(self._parts) - 1)

    def plan(self, contents: Contents) -> tuple[Change, Edit]:
        assert isinstance(contents, RowContents)
        progress = contents.progress
        if (optimizer := progress.settings.optimizer) is None:
            raise FailedPreconditionError(
                "it has no optimizer; create it with one, or call configure", Reason.NO_OPTIMIZER
            )
        places = contents.places(self.given.keys)
        rows, state = _gathered(contents, places)
        with np.errstate(all="ignore"):
            if len(self._parts) == 1:
                _step(optimizer, progress.steps + 1, self._parts[0], places.last, rows, state)
            else:
                self._step_in_turn(contents, optimizer, places, [rows, *state])
            rows = self._rounded(contents.spec, places.keys, rows, state)
        progress = replace(progress, steps=progress.steps + len(self._parts))
        return contents.plan_at(places, [rows, *state], progress)

    def _step_in_turn(
        self, contents: RowContents, optimizer: Optimizer, places: Places, arrays: list[Numbers]
    ) -> None:
        positions = np.arange(len(self.given.keys))
        if places.distinct is not None and places.last is not None:
            positions = places.distinct.searchsorted(places.last)
        for number, part in enumerate(self._parts, contents.progress.steps + 1):
            own, positions = np.split(positions, [len(part.keys)])
            batch = KeyBatch(own, np.uint64(0))
            among = Places.of(own, batch.tags, own, batch.last_occurrences())
            rows, *state = (array.take(among.rows, axis=0) for array in arrays)
            _step(optimizer, number, part, among.last, rows, state)
            rows = self._rounded(contents.spec, take_rows(places.keys, among.rows), rows, state)
            for array, result in zip(arrays, (rows, *state), strict=True):
                array[among.rows] = result


def _step(
    optimizer: Optimizer,
    number: int,
    deltas: Deltas,
    last: Indices | None,
    rows: Numbers,
    state: list[Numbers],
) -> None:
    lr = optimizer.lr if deltas.lr is None else replace(optimizer, lr=deltas.lr).lr
    rules.step(optimizer, lr, number, rows, state, rules.summed(deltas.rows, last, rows.dtype))


def _gathered(contents: RowContents, places: Places) -> tuple[Numbers, list[Numbers]]:
    """Copies of the rows, in the working dtype, and of their state. Missing keys start afresh."""
    rows = contents.unexpired(places.rows)
    values, missing = contents.values[0].take(rows), (rows < 0).nonzero()[0]
    assert isinstance(values, np.ndarray)
    if len(missing):
        values[missing] = initial_rows(contents.spec, take_rows(places.keys, missing))
    return values.astype(contents.spec.working_dtype.numpy, copy=False), _state_of(contents, rows)


def _state_of(contents: RowContents, rows: Indices) -> list[Numbers]:
    initial = initial_state(contents.progress.settings.optimizer).values()
    state = [column.take(rows) for column in contents.state[: len(initial)]]
    if state and len(missing := (rows < 0).nonzero()[0]):
        for array, value in zip(state, initial, strict=True):
            array[missing] = value
    return state
