"""The Batches service."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.kernels.readings import Reading
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MAX_BATCH_STEPS, PART_BYTES
from tensortable_core.proto import batches_pb2 as pb
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.readings import find_reading, lookup_reading
from tensortable_server.catalog.catalog import Catalog, Use
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.answers import answer_at_once, answer_in_parts, reading_of
from tensortable_server.rpc.pools import pooling
from tensortable_server.rpc.routes import Responses, Route, download

# Half a part, so that the client unpacks one response while the next is being read.
_RESPONSE_BYTES = PART_BYTES // 2
_RESPONSE_TENSORS = 1024
# Small steps run on the loop, and a long row of them would keep other calls waiting.
_STEPS_PER_TURN = 32

_MakeReading: TypeAlias = Callable[[RowContents, Packet[Any]], Reading]
_Parts: TypeAlias = AsyncIterator[list[Array]]


async def _rows(make_reading: _MakeReading, resource: Resource, request: Packet[Any]) -> _Parts:
    reading = await reading_of(resource, request, make_reading)
    if (arrays := answer_at_once(resource, reading)) is not None:
        yield arrays
        return
    async for part in answer_in_parts(resource, reading):
        yield part


async def _pool(resource: Resource, request: Packet[Any]) -> _Parts:
    async with pooling(resource, request) as reading:
        async for part in answer_in_parts(resource, reading):
            yield part


class _StepKind(NamedTuple):
    ref_field: str
    kinds: tuple[Kind, ...]
    answer: Callable[[Resource, Packet[Any]], _Parts]


_STEP_KINDS = {
    "find": _StepKind("table", (Kind.TABLE,), partial(_rows, find_reading)),
    "lookup": _StepKind("embedding", (Kind.EMBEDDING,), partial(_rows, lookup_reading)),
    "pool": _StepKind("resource", (Kind.TABLE, Kind.EMBEDDING), _pool),
}


class BatchCalls:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [download(methods.RUN_BATCH, self.run)]

    async def run(self, request: Packet[pb.BatchRequest]) -> Responses[pb.BatchResponse]:
        steps = request.children.get("steps", [])
        if len(steps) > MAX_BATCH_STEPS:
            raise InvalidArgumentError(
                f"a batch has at most {MAX_BATCH_STEPS:,} steps; got {len(steps):,}",
                Reason.OVER_LIMIT,
            )
        numbers: list[int] = []
        tensors: list[Array] = []
        number = nbytes = 0
        with ExitStack() as holds:
            try:
                # With no await in it, this loop is one instant.
                resolved = []
                for number, step in enumerate(steps):  # noqa: B007
                    resolved.append(self._resolve(step, holds))
                for number, (use, call, kind) in enumerate(resolved):
                    with use as resource:
                        async for arrays in kind.answer(resource, call):
                            if nbytes > _RESPONSE_BYTES or len(tensors) > _RESPONSE_TENSORS:
                                yield Packet(pb.BatchResponse(steps=numbers), tensors=tensors)
                                numbers, tensors, nbytes = [], [], 0
                            numbers.append(number)
                            tensors += arrays
                            nbytes += sum(array.nbytes for array in arrays)
                    if (number + 1) % _STEPS_PER_TURN == 0:
                        await asyncio.sleep(0)
            except TensorTableError as error:
                raise error.about(f"step {number} of the batch") from None
        yield Packet(pb.BatchResponse(steps=numbers), tensors=tensors)

    def _resolve(self, step: Packet[Any], holds: ExitStack) -> tuple[Use, Packet[Any], _StepKind]:
        calls = [(name, call) for name, given in step.children.items() for call in given]
        if len(calls) != 1:
            raise malformed(f"a step must have one call that this server knows; got {len(calls)}")
        name, call = calls[0]
        kind = _STEP_KINDS[name]
        use = self._catalog.using(getattr(call.head, kind.ref_field), *kind.kinds)
        use.resource.begin_call()
        holds.callback(use.resource.end_call)
        return use, call, kind
