"""Many reads as one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensortable._plans.call import Call, Plan, T, perform
from tensortable._plans.reads import AnswerReader, Read
from tensortable._plans.target import PIN_ENDINGS, Context, Reach, Target
from tensortable_core.arrays import Numbers
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# A target, and how to make the read for whatever it turns out to be.
BatchStep: TypeAlias = tuple[Target, Callable[[Reach], Read]]

_STEP_FIELDS = {
    methods.STREAM_FIND.path: "find",
    methods.STREAM_EMBEDDING_LOOKUP.path: "lookup",
    methods.STREAM_POOL.path: "pool",
}


def run(context: Context, steps: Sequence[BatchStep]) -> Plan[list[list[Numbers]]]:
    """The arrays of each step's answer."""
    while True:
        reads = []
        for number, (target, prepare) in enumerate(steps):
            reads.append((yield from _as_step(number, target.prepared(context, prepare)))[0])
        try:
            return (yield from _send(reads))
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
        raise error.about(f"step {number} of the batch") from None


def _send(reads: list[Read]) -> Plan[list[list[Numbers]]]:
    steps = [
        Packet(Step()).holding(_STEP_FIELDS[read.method.path], [read.request]) for read in reads
    ]
    requests = [Packet(BatchRequest()).holding("steps", steps)]
    return perform(Call(methods.RUN_BATCH, lambda: requests, lambda: _BatchReader(reads)))


class _BatchReader:
    def __init__(self, reads: list[Read]) -> None:
        self._readers = [AnswerReader(read) for read in reads]

    def add(self, response: Packet[BatchResponse]) -> None:
        tensors, start = response.repeated("tensors"), 0
        for number in response.head.steps:
            reader = self._readers[number]
            reader.add_arrays(tensors[start : start + reader.width])
            start += reader.width

    def result(self) -> list[list[Numbers]]:
        return [reader.result() for reader in self._readers]
