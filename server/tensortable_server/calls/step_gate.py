"""Pauses a node's steps while a client finds out which ones the other nodes have taken."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.kernels.deltas import Deltas
from tensortable_core.kernels.writes import Steps
from tensortable_core.limits import MAX_WRITER_BYTES, WRITE_MEMORY_SECONDS
from tensortable_core.proto.instants_pb2 import TakenSteps
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_server.receipts import Receipt
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.writer import Transaction, commit

_PAUSE_SECONDS = 2.0
# A live client tries a step again at least once a second.
_CATCH_UP_SECONDS = 3.0
_POLL_SECONDS = 0.005
_MAX_GIVEN_UP = 4096
# With this in front, a writer is unlike that of any call or batch.
_COUNTED = b"\2" * MAX_WRITER_BYTES


@dataclass(eq=False)
class _Pause:
    resources: set[Resource]
    timer: asyncio.TimerHandle
    # By writer, the sequence number of the step that may pass.
    admitted: dict[bytes, int] = field(default_factory=dict)
    # The steps that other shards have taken, and that did not come to these in time.
    missed: dict[Resource, list[tuple[bytes, int]]] = field(default_factory=dict)

    def holds(self, step: _Step) -> bool:
        is_admitted = self.admitted.get(step.receipt.writer, -1) >= step.receipt.sequence
        return not (is_admitted or self.resources.isdisjoint(step.resources))


@dataclass(eq=False)
class _Step:
    """A batch that has reached the gate. Its receipt's reply is a TakenSteps.Taken."""

    resources: Collection[Resource]
    receipt: Receipt
    has_passed: bool = False


class StepGate:
    """Every step of a cluster's client passes it. See Instants.PauseSteps."""

    def __init__(self) -> None:
        self._pauses: dict[bytes, _Pause] = {}
        self._steps: set[_Step] = set()
        self._changed = asyncio.Event()
        # By writer, a step that was refused here or has lost its client. No pause waits for it.
        self._given_up: dict[bytes, int] = {}

    def give_up_on(self, steps: Iterable[tuple[bytes, int]]) -> None:
        if len(self._given_up) > _MAX_GIVEN_UP:
            self._given_up = {}
        self._given_up.update(steps)
        self._notify()

    async def commit(
        self, transaction: Transaction, steps: Mapping[Resource, list[Deltas]]
    ) -> None:
        """Commits the transaction of these steps, once no pause holds it."""
        receipt = transaction.receipt
        assert receipt
        self._steps.add(step := _Step(steps, receipt))
        try:
            while self._pauses and any(pause.holds(step) for pause in self._pauses.values()):
                await self._changed.wait()
            step.has_passed, counted = True, counted_receipt(receipt.writer, receipt.sequence)
            for resource, own in steps.items():
                if resource.receipts.has(counted):
                    transaction.writes[resource] = Steps(
                        [replace(it, is_counted=True) for it in own]
                    )
            await commit(transaction)
        finally:
            self._steps.remove(step)
            if self._pauses:
                self._notify()

    def pause(self, instant: bytes, resources: set[Resource]) -> TakenSteps:
        """Holds later steps of the resources, and gives those that they have taken or begun."""
        self._resume(instant)
        self._pauses[instant] = _Pause(resources, self._timer_for(instant))
        return self.taken_by(resources)

    def taken_by(self, resources: set[Resource]) -> TakenSteps:
        """The steps that the resources have taken or begun."""
        begun = (
            it for it in self._steps if it.has_passed and not resources.isdisjoint(it.resources)
        )
        return _taken_by(resources, [step.receipt for step in begun])

    async def has_missed(self, taken: TakenSteps, tags: Mapping[Resource, int]) -> bool:
        """Waits for these steps, with no pause. Says if one neither came nor has been counted."""

        def uncounted() -> set[tuple[bytes, int]]:
            return {
                step
                for resource, tag in tags.items()
                for step in _lacking(taken, {resource: tag})
                if not resource.receipts.has(counted_receipt(*step))
            }

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while any(map(self._may_come, uncounted())):
                    await asyncio.sleep(_POLL_SECONDS)
        if missed := [step for step in uncounted() if not self._is_here(step)]:
            # The pause that follows need not wait for them again.
            self.give_up_on(missed)
        return bool(missed)

    @contextlib.asynccontextmanager
    async def caught_up(
        self, instant: bytes, taken: TakenSteps, tags: Mapping[Resource, int], *, ends: bool = True
    ) -> AsyncIterator[Mapping[Resource, list[tuple[bytes, int]]]]:
        """Enters once the resources have taken these steps and no other. Gives any they missed.

        `tags` has the number by which batches name each resource. With `ends`, the pause ends with
        the block, and otherwise it starts its time again.
        """
        if (pause := self._pauses.get(instant)) is None:
            raise instant_ended()
        pause.timer.cancel()
        try:
            for step in taken.steps:
                known = pause.admitted.get(step.id.writer, 0)
                pause.admitted[step.id.writer] = max(known, step.id.sequence)
            self._notify()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    while any(map(self._may_come, _lacking(taken, tags))):
                        await self._changed.wait()
            # A step that is here, but slow or held by another pause, has not lost its client.
            lacking = set(_lacking(taken, tags))
            if self._pauses.get(instant) is not pause or any(map(self._is_here, lacking)):
                raise instant_ended()
            self.give_up_on(lacking)
            for writer, _ in lacking:
                # If it comes after all, it must wait until the counts have been raised.
                pause.admitted.pop(writer, None)
            for resource, tag in tags.items() if lacking else ():
                pause.missed[resource] = [*_lacking(taken, {resource: tag})]
            yield pause.missed
        finally:
            if self._pauses.get(instant) is pause and ends:
                self._resume(instant)
            elif self._pauses.get(instant) is pause:
                pause.timer = self._timer_for(instant)

    def _is_here(self, step: tuple[bytes, int]) -> bool:
        return any((it.receipt.writer, it.receipt.sequence) == step for it in self._steps)

    def _may_come(self, step: tuple[bytes, int]) -> bool:
        return self._given_up.get(step[0]) != step[1] or self._is_here(step)

    def _timer_for(self, instant: bytes) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._resume, instant)

    def _resume(self, instant: bytes) -> None:
        if pause := self._pauses.pop(instant, None):
            pause.timer.cancel()
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


async def wait_for_retries(tags: Mapping[Resource, int]) -> None:
    """Waits a while for the rest of each step that a crash left on only some of the resources."""
    taken = _taken_by(tags, [])
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CATCH_UP_SECONDS):
            while any(_lacking(taken, tags)):
                await asyncio.sleep(_POLL_SECONDS)


def _taken_by(resources: Collection[Resource], begun: list[Receipt]) -> TakenSteps:
    """The latest batch of each writer that the resources have taken, and those that have begun."""
    taken = TakenSteps()
    for receipt in {*begun, *(it for resource in resources for it in resource.receipts.all())}:
        # Only a batch's receipt has so long a writer.
        if receipt.reply and len(receipt.writer) > MAX_WRITER_BYTES:
            id_ = WriteId(writer=receipt.writer, sequence=receipt.sequence)
            taken.steps.add(id=id_).MergeFromString(receipt.reply)
    return taken


def _lacking(taken: TakenSteps, tags: Mapping[Resource, int]) -> Iterator[tuple[bytes, int]]:
    """The id of each step that one of the resources has yet to take."""
    for step in taken.steps:
        receipt, written = Receipt(step.id.writer, step.id.sequence, 0, b""), set(step.resources)
        if not all(each.receipts.has(receipt) for each, tag in tags.items() if tag in written):
            yield receipt.writer, receipt.sequence


def counted_receipt(writer: bytes, sequence: int) -> Receipt:
    """The receipt by which a shard knows that it has counted a step without its gradients."""
    return Receipt(_COUNTED + writer, sequence, time.time() + WRITE_MEMORY_SECONDS, b"")


def instant_ended() -> FailedPreconditionError:
    return FailedPreconditionError("the instant has ended; open another", Reason.INSTANT_ENDED)
