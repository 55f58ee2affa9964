"""Reads of rows: prepared for the router, and its answers cut into the messages of one server."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensortable._cluster.resolver import ShardMap
from tensortable._forwarding.memory import Memory
from tensortable._forwarding.requests import Target
from tensortable._transport.calls import Call
from tensortable_core.answer_limits import check_answer_size, check_pool_size, needs_a_stream
from tensortable_core.arrays import Array, Shape, check_shape, concatenate, flatten, row_spans
from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_core.kernels.links import LINKED_KEY_BYTES, Link, check_earlier, check_linked_size
from tensortable_core.kernels.reads import KeyRead, Read
from tensortable_core.limits import ATOMIC_BYTES, PART_BYTES
from tensortable_core.proto.batches_pb2 import BatchResponse
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import READ_OPERATIONS

OPERATIONS = {
    method: each for each in READ_OPERATIONS for method in (each.method, each.unary_method)
}
# A response of two such parts stays under the 4 MiB that gRPC's libraries take by default.
_PART_BYTES = 3 * PART_BYTES
_RESPONSE_TENSORS = 1024
# An answer that is too large to be atomic is fetched in runs of this size.
_RUN_BYTES = ATOMIC_BYTES // 4


class PlainRead:
    """One read, or one step of a batch, checked against the layout that it is to run on."""

    def __init__(
        self, target: Target, shard_map: ShardMap, earlier: Sequence[PlainRead | None]
    ) -> None:
        """`earlier` has the steps before it, with None for those that write."""
        self._target, self._shard_map = target, shard_map
        self._operation = operation = OPERATIONS[target.method]
        self._is_unary = target.method is operation.unary_method
        self.read: Read = operation.prepare(shard_map.spec, target.packet)
        self._keys = keys = self._keys_or_stand_in(earlier)
        self._shape: Shape = keys.shape
        if isinstance(self.read, KeyRead):
            if not target.keys_from:
                self.read.check(keys, shard_map.description.size)
            self._row_bytes = self.read.row_bytes
        else:
            check_pool_size(shard_map.spec, keys)
            offsets = target.packet.optional("offsets")
            self._shape = keys.shape[:-1] if offsets is None else (max(offsets.size - 1, 0),)
            self._row_bytes = shard_map.spec.fields[0].row_bytes
        # Strings may add any amount to this.
        self.least_bytes = math.prod(self._shape) * self._row_bytes
        self._check_size(self.least_bytes)

    def _keys_or_stand_in(self, earlier: Sequence[PlainRead | None]) -> Array:
        """Its keys or, if an earlier step is yet to give them, zeros of their shape."""
        if (given := self._target.keys_from) is None:
            return self._target.packet.required(self._operation.array_fields[0])
        check_earlier(given.step, len(earlier))
        source = earlier[given.step]
        link = Link(given.step, source.read if source else None, given.field, self.read.spec)
        assert source
        shape = source._keys.shape + link.field.shape
        check_linked_size(math.prod(shape) * LINKED_KEY_BYTES)
        check_shape(shape, f"the result of step {given.step}")
        return np.broadcast_to(np.int64(0), shape)

    def _check_size(self, nbytes: int) -> None:
        if self._is_unary and nbytes > ATOMIC_BYTES and math.prod(self._shape) > 1:
            raise needs_a_stream(self._operation.method.name)
        check_answer_size(nbytes)

    def run(self, make: Callable[[Call[Any]], Any], memory: Memory) -> Iterator[Packet[Any]]:
        """Makes the read's first call, and gives its responses."""
        request = self._target.packet
        is_sharded = len(self._shard_map.shards) > 1
        if is_sharded and self.least_bytes > ATOMIC_BYTES and self._can_be_cut():
            memory.for_answer(max(_RUN_BYTES, self._row_bytes))
            return self._streamed(self._in_runs(make))
        if is_sharded or self._is_unary:
            memory.for_answer(self.least_bytes)
        parts = self._parts(make, request)
        return iter([self._whole(parts, memory)]) if self._is_unary else self._streamed(parts)

    def _can_be_cut(self) -> bool:
        """Whether each key's row depends on nothing else in the request."""
        if self._is_unary or not isinstance(self.read, KeyRead):
            return False
        return not (self.read.needs_positions and self._target.packet.repeated("defaults"))

    def _parts(
        self, make: Callable[[Call[Any]], Any], request: Packet[Any]
    ) -> Iterator[list[Array]]:
        responses = make(Call(self._operation.method, [request].copy, None, reads=(self.read,)))
        # The router gives all its arrays as "rows", and a lone shard in the response's own fields.
        names = ("rows", "values", "found")
        return ([array for name in names for array in each.repeated(name)] for each in responses)

    def _in_runs(self, make: Callable[[Call[Any]], Any]) -> Iterator[list[Array]]:
        """The first run checks the name. The others go to its resource, whatever the name means."""
        keys, step = flatten(self._keys), max(_RUN_BYTES // self._row_bytes, 1)
        found, field = self._shard_map.description, self._operation.array_fields[0]
        request = self._target.packet.with_new_head()
        ref = self._operation.method.ref_in(request.head)
        ref.uid = found.uid

        def run_from(start: int) -> Iterator[list[Array]]:
            request.arrays = {**request.arrays, field: [keys[start : start + step]]}
            return self._parts(make, request)

        def runs(first: Iterator[list[Array]]) -> Iterator[list[Array]]:
            yield from first
            ref.CopyFrom(Ref(container=found.container, uid=found.uid, spec_id=found.spec_id))
            for start in range(step, len(keys), step):
                try:
                    yield from run_from(start)
                except TensorTableError as error:
                    if error.reason not in (Reason.RESOURCE_NOT_FOUND, Reason.NAME_MOVED):
                        raise error.about(f"after {start:,} keys") from None
                    message = f"{self._shard_map.label} was freed or changed during the read"
                    raise UnavailableError(message, Reason.CATCHING_UP) from None

        return runs(run_from(0))

    def _whole(self, parts: Iterable[list[Array]], memory: Memory) -> Packet[Any]:
        """The one response of a unary read, in the shape of its keys or bags."""
        kept, nbytes, width = [], 0, len(self.read.fields) or 1
        for arrays in parts:
            kept.append(arrays)
            # As on one server, a mask and each array's extra offset do not count.
            nbytes += sum(each.nbytes - 8 * hasattr(each, "offsets") for each in arrays[:width])
            self._check_size(nbytes)
            memory.for_answer(nbytes)
        arrays = kept[0] if len(kept) == 1 else [*map(concatenate, zip(*kept, strict=True))]
        return self._response([each.reshape(self._shape + each.shape[1:]) for each in arrays])

    def _streamed(self, parts: Iterable[list[Array]]) -> Iterator[Packet[Any]]:
        return (self._response(part) for arrays in parts for part in _cut(arrays))

    def _response(self, arrays: list[Array]) -> Packet[Any]:
        operation = self._operation
        response = Packet(operation.method.response())
        width = (len(self.read.fields) or 1) if operation.values_tag else 0
        by_tag = {operation.values_tag: arrays[:width], operation.mask_tag: arrays[width:]}
        response.arrays = {operation.answer_tags[tag]: own for tag, own in by_tag.items() if own}
        return response


def batch_responses(parts: Iterable[Packet[BatchResponse]]) -> Iterator[Packet[BatchResponse]]:
    """Cuts the large answers of a batch's steps, and joins the small ones. It gives one or more."""
    steps: list[int] = []
    tensors: list[Array] = []
    nbytes = 0
    for whole in parts:
        for arrays in _cut(whole.repeated("tensors")):
            if nbytes > _PART_BYTES // 2 or len(tensors) > _RESPONSE_TENSORS:
                yield Packet(BatchResponse(steps=steps), tensors=tensors)
                steps, tensors, nbytes = [], [], 0
            steps += whole.head.steps
            tensors += arrays
            nbytes += sum(array.nbytes for array in arrays)
    yield Packet(BatchResponse(steps=steps), tensors=tensors)


def _cut(arrays: list[Array]) -> Iterator[list[Array]]:
    return ([array[span] for array in arrays] for span in row_spans(arrays, _PART_BYTES))
