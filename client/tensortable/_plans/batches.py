"""Many steps as one call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensortable._plans.call import Call, Plan, T, perform
from tensortable._plans.reads import AnswerReader, Read
from tensortable._plans.repeats import Repeat, Repeats
from tensortable._plans.target import PIN_ENDINGS, Context, Reach, Target
from tensortable_core.arrays import Numbers
from tensortable_core.conflicts import step_label
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step, WriteBatchRequest
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.proto.rows_pb2 import ApplyGradientsRequest
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import Pieces, malformed

Prepared: TypeAlias = Read | Packet[ApplyGradientsRequest]


class BatchStep(NamedTuple):
    target: Target
    make: Callable[..., Prepared]
    arguments: dict[str, Any]
    # For a read that may be a repeat: its handle's repeats, its variant, and the keys.
    repeats: Repeats | None = None
    variant: Hashable = None
    keys: Any = None

    def prepare(self, reach: Reach) -> Prepared:
        """For whatever the target turns out to be."""
        step = self.make(reach, **self.arguments)
        if self.repeats and isinstance(step, Read):
            self.repeats.learn(reach, self.variant, self.keys, step)
        return step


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
        if (call := _repeated(steps)) is None:
            prepared = []
            for number, step in enumerate(steps):
                plan = step.target.prepared(context, step.prepare)
                prepared.append((yield from _as_step(number, plan))[0])
            call = _call(prepared, batch_id)
        try:
            return (yield from perform(call))
        except TensorTableError as error:
            if error.reason != Reason.NAME_MOVED and error.reason not in PIN_ENDINGS:
                raise
        # Each finds what its name means now, pins again, or says why it cannot.
        first_steps = {step.target: number for number, step in reversed(list(enumerate(steps)))}
        for target, number in first_steps.items():
            yield from _as_step(number, target.describe(context))


def _as_step(number: int, plan: Plan[T]) -> Plan[T]:
    try:
        return (yield from plan)
    except TensorTableError as error:
        raise error.about(step_label(number)) from None


def _call(prepared: list[Prepared], batch_id: WriteId | None) -> Call[list[list[Numbers]]]:
    steps = [
        Packet(Step()).holding(methods.STEP_FIELDS[step.method], [step.request])
        if isinstance(step, Read)
        else Packet(Step()).holding("apply_gradients", [step])
        for step in prepared
    ]
    head = WriteBatchRequest(batch_id=batch_id) if batch_id else BatchRequest()
    requests: list[Packet[Any]] = [Packet(head).holding("steps", steps)]
    method = methods.RUN_WRITE_BATCH if batch_id else methods.RUN_BATCH
    return Call(method, lambda: requests, lambda: _BatchReader(prepared), is_bound=bool(batch_id))


def _repeated(steps: Sequence[BatchStep]) -> Call[list[list[Numbers]]] | None:
    """The call from ready-made bytes, if there are steps and each is a repeat."""
    repeats: list[Repeat] = []
    encoded: Pieces = []
    for step in steps:
        repeat = step.repeats and step.repeats.find(step.target, step.variant, step.keys)
        if not repeat:
            return None
        repeats.append(repeat)
        encoded += repeat.step_start, step.keys.tobytes()
    if not repeats:
        return None

    def requests() -> Iterable[Packet[Any]]:
        """Only a cluster needs them, to split."""
        pairs = zip(steps, repeats, strict=True)
        return _call([step.prepare(repeat.reach) for step, repeat in pairs], None).requests()

    return Call(methods.RUN_BATCH, requests, lambda: _RepeatsReader(repeats), encoded=encoded)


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


class _RepeatsReader:
    """Each answer is small, one array of numbers, and almost always one part."""

    def __init__(self, repeats: list[Repeat]) -> None:
        self._repeats = repeats
        self._parts: list[list[Any]] = [[] for _ in repeats]

    def add(self, response: Packet[BatchResponse]) -> None:
        for number, rows in zip(response.head.steps, response.repeated("tensors"), strict=False):
            self._parts[number].append(rows.copy())

    def result(self) -> list[list[Numbers]]:
        try:
            return [
                [(parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(repeat.shape)]
                for parts, repeat in zip(self._parts, self._repeats, strict=True)
            ]
        except ValueError:
            raise malformed("the answer does not have the rows asked for") from None
