"""Many steps as one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensortable._plans.call import Call, Plan, T, perform
from tensortable._plans.reads import AnswerReader, Read
from tensortable._plans.target import PIN_ENDINGS, Context, Reach, Target
from tensortable_core.arrays import Numbers
from tensortable_core.conflicts import step_label
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step, WriteBatchRequest
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.proto.rows_pb2 import ApplyGradientsRequest
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

Prepared: TypeAlias = Read | Packet[ApplyGradientsRequest]
# A target, and how to make the step for whatever it turns out to be.
BatchStep: TypeAlias = tuple[Target, Callable[[Reach], Prepared]]


def run(context: Context, steps: Sequence[BatchStep], *, writes: bool) -> Plan[list[list[Numbers]]]:
    """The arrays of each step's answer."""
    if not writes:
        return (yield from _run(context, steps, None))
    # A restart that cuts the writes short also ends the pins, and the call that follows the new
    # pins has a new write id. This one stays the same.
    batch_id = context.batch_ids.borrow()
    try:
        return (yield from _run(context, steps, batch_id))
    finally:
        context.batch_ids.give_back(batch_id)


def _run(
    context: Context, steps: Sequence[BatchStep], batch_id: WriteId | None
) -> Plan[list[list[Numbers]]]:
    while True:
        prepared = []
        for number, (target, prepare) in enumerate(steps):
            prepared.append((yield from _as_step(number, target.prepared(context, prepare)))[0])
        try:
            return (yield from _send(prepared, batch_id))
        except TensorTableError as error:
            if error.reason != Reason.NAME_MOVED and error.reason not in PIN_ENDINGS:
                raise
        # Each finds what its name means now, pins again, or says why it cannot.
        first_steps = {target: number for number, (target, _) in reversed(list(enumerate(steps)))}
        for target, number in first_steps.items():
            yield from _as_step(number, target.describe(context))


def _as_step(number: int, plan: Plan[T]) -> Plan[T]:
    try:
        return (yield from plan)
    except TensorTableError as error:
        raise error.about(step_label(number)) from None


def _send(prepared: list[Prepared], batch_id: WriteId | None) -> Plan[list[list[Numbers]]]:
    steps = [
        Packet(Step()).holding(methods.STEP_FIELDS[step.method], [step.request])
        if isinstance(step, Read)
        else Packet(Step()).holding("apply_gradients", [step])
        for step in prepared
    ]
    head = WriteBatchRequest(batch_id=batch_id) if batch_id else BatchRequest()
    requests: list[Packet[Any]] = [Packet(head).holding("steps", steps)]
    method = methods.RUN_WRITE_BATCH if batch_id else methods.RUN_BATCH
    return perform(
        Call(method, lambda: requests, lambda: _BatchReader(prepared), is_bound=bool(batch_id))
    )


class _BatchReader:
    def __init__(self, steps: list[Prepared]) -> None:
        self._readers = [AnswerReader(step) if isinstance(step, Read) else None for step in steps]

    def add(self, response: Packet[BatchResponse]) -> None:
        tensors, start = response.repeated("tensors"), 0
        for number in response.head.steps:
            reader = self._readers[number]
            assert reader
            reader.add_arrays(tensors[start : start + reader.width])
            start += reader.width

    def result(self) -> list[list[Numbers]]:
        return [reader.result() if reader else [] for reader in self._readers]
