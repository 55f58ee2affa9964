"""Sending the modules' gradients as one step, from one process or from every rank."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensortable import Batch
from tensortable.adapters import batch_for, last_seen, run_as_rank, spec_of
from tensortable.torch import _in_flight
from tensortable.torch._gradients import Gradient, summed
from tensortable.torch._modules import RemoteModule
from tensortable.torch._ranks import Ranks
from tensortable.torch._resources import identities
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.parameters import NOT_NEGATIVE, checked_number

# The ids under which the ranks meet at the server, for batches that begin with this gradient.
_meetings: WeakKeyDictionary[Gradient, tuple[str, Iterator[int]]] = WeakKeyDictionary()


@dataclass
class _Step:
    """One resource's step, with the gradients of all its modules."""

    lr: float | None
    gradients: list[Gradient] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.keys: Any = None
        self.rows: Any = None

    @property
    def resource(self) -> Any:
        return self.gradients[0].resource

    @property
    def has_rows(self) -> bool:
        return any(gradient.parts for gradient in self.gradients)

    def add_up(self, ranks: int) -> None:
        parts = [part for gradient in self.gradients for part in gradient.parts]
        self.keys, rows = summed(parts) if parts else self.gradients[0].whole()
        self.rows = (rows if ranks == 1 else rows / ranks).cpu().numpy()


def settle(modules: Sequence[RemoteModule]) -> None:
    """Waits for the modules' reads and steps, which would otherwise race with a write."""
    if reading := [read for module in modules for read in module._source.reading.copy()]:
        wait(reading)
    _in_flight.finish(_in_flight.steps_on(module.resource for module in modules))


def send(
    modules: Sequence[RemoteModule],
    rates: Mapping[Gradient, float | None],
    check: Callable[[], None],
    *,
    blocking: bool,
) -> None:
    """Takes one step on each resource that has a gradient, unless a scaler found an overflow.

    In a group, an error from `check` or from anything else before the sending raises on all ranks.
    """
    ranks = next(iter(rates)).ranks()
    steps: list[_Step] = []

    def prepare() -> None:
        settle(modules)
        check()
        _check_clipped_with(ranks, rates)
        for gradient in rates:
            gradient.is_stepped = True
        if not any(gradient.has_overflowed for gradient in rates):
            steps.extend(_steps({it: lr for it, lr in rates.items() if ranks or it.parts}, ranks))

    if ranks:
        _send_as_rank(ranks, prepare, steps, list(rates))
    else:
        prepare()
        for batch, own in _batches(steps):
            if blocking:
                batch.run()
            else:
                _in_flight.add(batch.submit(), (step.resource for step in own))
    if ranks and blocking:
        sent = _in_flight.steps_on(step.resource for step in steps)
        _in_flight.finish(sent, is_earlier=False)


def _steps(rates: Mapping[Gradient, float | None], ranks: Ranks | None) -> list[_Step]:
    steps: dict[Hashable, _Step] = {}
    for identity, gradient in zip(identities([it.resource for it in rates]), rates, strict=True):
        steps.setdefault(identity, _Step(rates[gradient])).gradients.append(gradient)
    for step in steps.values():
        step.add_up(ranks.count if ranks else 1)
    return list(steps.values())


def _batches(steps: Sequence[_Step]) -> Iterator[tuple[Batch, list[_Step]]]:
    """One batch for each client, with its steps."""
    by_client: dict[Hashable, list[_Step]] = {}
    for step in steps:
        by_client.setdefault(last_seen(step.resource).client, []).append(step)
    for own in by_client.values():
        batch = batch_for(own[0].resource)
        for step in own:
            batch.apply_gradients(step.resource, step.keys, step.rows, lr=step.lr)
        yield batch, own


def _check_clipped_with(ranks: Ranks | None, gradients: Mapping[Gradient, Any]) -> None:
    group = ranks.group if ranks else None
    if any(it.joined and it.joined.group is not group for it in gradients):
        raise InvalidArgumentError(
            "the gradients were clipped together with other ranks than those of this step; give "
            "group= or independent= to a RemoteOptimizer, so that the clipping knows it in time",
            Reason.BAD_ARGUMENT,
        )


def _send_as_rank(
    ranks: Ranks, prepare: Callable[[], None], steps: list[_Step], gradients: list[Gradient]
) -> None:
    """Agrees with the other ranks on what to send, so that the server waits for none in vain."""

    def report() -> dict[str, Any]:
        prepare()
        for step in steps:
            _check_sendable(step)
        return {
            "modules": [_describe(gradient) for gradient in gradients],
            "has_rows": [step.has_rows for step in steps],
            "meetings": None if ranks.own else [_next_meeting(it.gradients[0]) for it in steps],
        }

    reports = ranks.share_result(report)
    for rank, theirs in enumerate(reports):
        if difference := _difference(reports[0], theirs):
            raise InvalidArgumentError(
                f"all ranks must train the same resources, but rank {rank} {difference}; for "
                "ranks that step on their own, pass independent=True",
                Reason.BAD_ARGUMENT,
            )
    meetings = {id(step): it for step, it in zip(steps, reports[0]["meetings"], strict=True)}
    used = [step for at, step in enumerate(steps) if any(it["has_rows"][at] for it in reports)]
    for batch, own in _batches(used):
        name, number = meetings[id(own[0])]
        sent = run_as_rank(
            batch, group=bytes.fromhex(name), step=number, rank=ranks.own, ranks=ranks.count
        )
        _in_flight.add(sent, (step.resource for step in own))


def _check_sendable(step: _Step) -> None:
    """Raises for what this rank's client would refuse, as the others would wait for it."""
    try:
        spec_of(step.resource).check_mutable()
        if step.lr is not None:
            checked_number(step.lr, "lr", NOT_NEGATIVE)
        if not np.isfinite(step.rows).all():
            raise InvalidArgumentError("the gradients have NaN or infinity", Reason.BAD_VALUE)
    except InvalidArgumentError as error:
        raise error.about(last_seen(step.resource).label) from None


def _next_meeting(gradient: Gradient) -> tuple[str, int]:
    name, numbers = _meetings.setdefault(gradient, (secrets.token_hex(16), itertools.count(1)))
    return name, next(numbers)


def _describe(gradient: Gradient) -> tuple[str, Any, str]:
    handle, seen = gradient.resource, last_seen(gradient.resource)
    return seen.uid, None if seen.is_pinned else [handle.container, handle.name], seen.label


def _difference(first: Any, other: Any) -> str | None:
    """How another rank's resources differ from the first rank's, if they do."""
    ours, theirs = first["modules"], other["modules"]
    if len(ours) != len(theirs):
        return f"has {len(theirs)} remote modules, and the first has {len(ours)}"
    for (uid, name, label), (their_uid, their_name, their_label) in zip(ours, theirs, strict=True):
        if uid != their_uid and not (name and name == their_name):
            return (
                f"trains {their_label} (uid {quoted(their_uid)}) where the first trains "
                f"{label} (uid {quoted(uid)})"
            )
    if len(first["has_rows"]) != len(other["has_rows"]):
        return f"steps {len(other['has_rows'])} of them, and the first {len(first['has_rows'])}"
    return None
