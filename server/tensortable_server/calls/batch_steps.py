"""A batch's steps: resolving them at one instant, and answering those that read."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NamedTuple

from tensortable_core.arrays import Array
from tensortable_core.conflicts import check_step_count, step_label
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.reads import Cursor, locate_together
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import PART_BYTES
from tensortable_core.proto.batches_pb2 import BatchResponse
from tensortable_core.spec import Kind
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.readings import find_reading, lookup_reading, pool_reading
from tensortable_server import work
from tensortable_server.calls.answers import answer_in_parts, is_quick, quick_answer, reading_of
from tensortable_server.calls.pools import pooling
from tensortable_server.calls.routes import Responses
from tensortable_server.catalog.catalog import Catalog, Use
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.resources.resource import Resource

# Half a part, so that the client unpacks one response while the next is being read.
_RESPONSE_BYTES = PART_BYTES // 2
_RESPONSE_TENSORS = 1024
# Small steps run on the loop, and a long row of them would keep other calls waiting.
_STEPS_PER_TURN = 32
COST_PER_TURN = 2 * work.INLINE_COST


class _StepKind(NamedTuple):
    ref_field: str
    kinds: tuple[Kind, ...]
    # None for a write.
    make_reading: Callable[[RowContents, Packet[Any]], Cursor] | None


_STEP_KINDS = {
    "find": _StepKind("table", (Kind.TABLE,), find_reading),
    "lookup": _StepKind("embedding", (Kind.EMBEDDING,), lookup_reading),
    "pool": _StepKind("resource", (Kind.TABLE, Kind.EMBEDDING), pool_reading),
    "apply_gradients": _StepKind("resource", (Kind.TABLE, Kind.EMBEDDING), None),
}


@dataclass(slots=True)
class Step:
    """Entering it gives its resource, and has errors name the step and the resource."""

    number: int
    # What errors call it.
    label: int
    use: Use
    request: Packet[Any]
    make_reading: Callable[[RowContents, Packet[Any]], Cursor] | None

    def __enter__(self) -> Resource:
        try:
            return self.use.__enter__()
        except TensorTableError as error:
            raise _in_step(self.label, error) from None

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.use.__exit__(kind, error, traceback)
        if isinstance(error, TensorTableError):
            _in_step(self.label, error)

    async def take_turns(self) -> None:
        if (self.number + 1) % _STEPS_PER_TURN == 0:
            await asyncio.sleep(0)

    async def check_read(self, resource: Resource) -> Cursor:
        """All that can be known to be wrong with it before it reads."""
        if self.make_reading is pool_reading:
            async with pooling(resource, self.request) as reading:
                return reading
        assert self.make_reading
        return await reading_of(resource, self.request, self.make_reading)

    async def parts(self, resource: Resource) -> AsyncIterator[list[Array]]:
        if self.make_reading is pool_reading:
            async with pooling(resource, self.request) as reading:
                async for part in answer_in_parts(resource, reading):
                    yield part
            return
        async for part in answer_in_parts(resource, await self.check_read(resource)):
            yield part


def _in_step(number: int, error: TensorTableError) -> TensorTableError:
    return error.about(step_label(number))


def resolve_steps(catalog: Catalog, request: Packet[Any], holds: ExitStack) -> list[Step]:
    """It does not await, so it is one instant."""
    given = request.children.get("steps", [])
    check_step_count(len(given))
    steps = []
    for number, step in enumerate(given):
        label = step.head.number if step.head.HasField("number") else number
        calls = [(name, call) for name, each in step.children.items() for call in each]
        try:
            if len(calls) != 1:
                raise malformed(
                    f"a step must have one call that this server knows; got {len(calls)}"
                )
            name, call = calls[0]
            kind = _STEP_KINDS[name]
            use = catalog.using(getattr(call.head, kind.ref_field), *kind.kinds)
        except TensorTableError as error:
            raise _in_step(label, error) from None
        use.resource.begin_call()
        holds.callback(use.resource.end_call)
        steps.append(Step(number, label, use, call, kind.make_reading))
    return steps


class Answers:
    """Gathers the parts of steps into responses."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._tensors: list[Array] = []
        self._nbytes = 0

    async def of(self, reads: Sequence[Step]) -> Responses[BatchResponse]:
        """The responses that these fill. What is left over is in rest()."""
        done = 0
        while done < len(reads):
            if self._is_full:
                yield self.rest()
            if taken := self._take_quick(reads[done : done + _STEPS_PER_TURN]):
                done += taken
            else:
                step, done = reads[done], done + 1
                with step as resource:
                    async for arrays in step.parts(resource):
                        if self._is_full:
                            yield self.rest()
                        self._add(step, arrays)
            if done < len(reads):
                await asyncio.sleep(0)

    def _take_quick(self, steps: Sequence[Step]) -> int:
        """Answers as many of the first steps as can be done in one go, and returns how many."""
        quick: list[tuple[Step, Cursor]] = []
        cost = tensors = 0
        for step in steps:
            nbytes = sum(a.nbytes for arrays in step.request.arrays.values() for a in arrays)
            if step.make_reading is pool_reading or nbytes > UNCOUNTED_TRANSIT_BYTES:
                break
            assert step.make_reading
            with step as resource:
                reading = step.make_reading(resource.rows(), step.request)
            cost += reading.count * reading.row_cost
            if (quick and cost > COST_PER_TURN) or not is_quick(resource, reading):
                break
            quick.append((step, reading))
            if (tensors := tensors + len(resource.spec.fields)) > _RESPONSE_TENSORS:
                break
        locate_together([reading for _, reading in quick])
        for step, reading in quick:
            with step as resource:
                self._add(step, quick_answer(resource, reading))
        return len(quick)

    @property
    def _is_full(self) -> bool:
        return self._nbytes > _RESPONSE_BYTES or len(self._tensors) > _RESPONSE_TENSORS

    def _add(self, step: Step, arrays: list[Array]) -> None:
        self._numbers.append(step.number)
        self._tensors += arrays
        self._nbytes += sum(array.nbytes for array in arrays)

    def rest(self) -> Packet[BatchResponse]:
        response = Packet(BatchResponse(steps=self._numbers), tensors=self._tensors)
        self._numbers, self._tensors, self._nbytes = [], [], 0
        return response
