"""Sending the modules' gradients as one step, from one process or from every rank."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensortable import Batch
from tensortable.adapters import batch_for, finish_before_close, last_seen, run_as_rank, spec_of
from tensortable.torch import _in_flight
from tensortable.torch._gradients import Gradient, summed
from tensortable.torch._modules import RemoteModule
from tensortable.torch._ranks import Ranks, together
from tensortable.torch._resources import identities
from tensortable_core.arrays import Numbers
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.parameters import NOT_NEGATIVE, checked_number

# The ids under which the ranks meet at the server, for batches that begin with this gradient.
_meetings: WeakKeyDictionary[Gradient, tuple[str, Iterator[int]]] = WeakKeyDictionary()


class _Step(NamedTuple):
    """One resource's step, with the gradients of all its modules."""

    # That of its first module.
    gradient: Gradient
    keys: Numbers
    rows: Numbers
    lr: float | None
    # False if no backward pass has reached it on this rank.
    is_due: bool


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
    with together(ranks) as reports:
        settle(modules)
        check()
        _check_clipped_with(ranks, rates)
        steps = _steps(rates, ranks)
        if ranks:
            reports.append(_report(ranks, rates, steps))
    sent = []
    for batch, own in _batches(_agreed(steps, reports) if ranks else steps):
        if ranks:
            name, number = reports[0]["meetings"][[it.gradient for it in steps].index(own[0])]
            group = bytes.fromhex(name)
            step = run_as_rank(batch, group=group, step=number, rank=ranks.own, ranks=ranks.count)
        elif blocking:
            batch.run()
            continue
        else:
            step = batch.submit()
        _in_flight.add(step, (gradient.resource for gradient in own))
        finish_before_close(own[0].resource, step)
        sent.append(step)
    if blocking:
        _in_flight.finish(sent, is_earlier=False)


def _steps(rates: Mapping[Gradient, float | None], ranks: Ranks | None) -> list[_Step]:
    """This process's steps. In a group there is one for every resource, as others may need it."""
    for gradient in rates:
        gradient.is_stepped = True
    if any(gradient.has_overflowed for gradient in rates):
        return []
    gradients = [gradient for gradient in rates if ranks or gradient.parts]
    tied: dict[Hashable, list[Gradient]] = {}
    for identity, one in zip(identities([it.resource for it in gradients]), gradients, strict=True):
        tied.setdefault(identity, []).append(one)
    steps = []
    for own in tied.values():
        parts = [part for gradient in own for part in gradient.parts]
        keys, rows = summed(parts) if parts else own[0].whole()
        mean = rows / ranks.count if ranks else rows
        steps.append(_Step(own[0], keys, mean.cpu().numpy(), rates[own[0]], bool(parts)))
    return steps


def _batches(steps: Iterable[_Step]) -> Iterator[tuple[Batch, list[Gradient]]]:
    """One batch for each client, with the gradients of its steps."""
    by_client: dict[Hashable, list[_Step]] = {}
    for step in steps:
        by_client.setdefault(last_seen(step.gradient.resource).client, []).append(step)
    for own in by_client.values():
        batch = batch_for(own[0].gradient.resource)
        for step in own:
            batch.apply_gradients(step.gradient.resource, step.keys, step.rows, lr=step.lr)
        yield batch, [step.gradient for step in own]


def _check_clipped_with(ranks: Ranks | None, gradients: Iterable[Gradient]) -> None:
    group = ranks.group if ranks else None
    if any(it.joined and it.joined.group is not group for it in gradients):
        raise InvalidArgumentError(
            "the gradients were clipped together with other ranks than those of this step; give "
            "group= or independent= to a RemoteOptimizer, so that the clipping knows it in time",
            Reason.BAD_ARGUMENT,
        )


def _report(ranks: Ranks, gradients: Iterable[Gradient], steps: list[_Step]) -> dict[str, Any]:
    """What a rank tells the others before any sends, so that the server waits for none in vain."""
    for step in steps:
        _check_sendable(step)
    return {
        "modules": [_describe(gradient) for gradient in gradients],
        "due": [step.is_due for step in steps],
        "meetings": None if ranks.own else [_next_meeting(step.gradient) for step in steps],
    }


def _agreed(steps: list[_Step], reports: list[Any]) -> list[_Step]:
    """The steps for which any rank has a gradient."""
    for rank, theirs in enumerate(reports):
        if difference := _difference(reports[0], theirs):
            raise InvalidArgumentError(
                f"all ranks must train the same resources, but rank {rank} {difference}; for "
                "ranks that step on their own, pass independent=True",
                Reason.BAD_ARGUMENT,
            )
    return [step for at, step in enumerate(steps) if any(it["due"][at] for it in reports)]


def _check_sendable(step: _Step) -> None:
    """Raises for what this rank's client would refuse, as the others would wait for it."""
    try:
        spec_of(step.gradient.resource).check_mutable()
        if step.lr is not None:
            checked_number(step.lr, "lr", NOT_NEGATIVE)
        if not np.isfinite(step.rows).all():
            raise InvalidArgumentError("the gradients have NaN or infinity", Reason.BAD_VALUE)
    except InvalidArgumentError as error:
        raise error.about(last_seen(step.gradient.resource).label) from None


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
    if len(first["due"]) != len(other["due"]):
        return f"steps {len(other['due'])} of them, and the first {len(first['due'])}"
    return None
