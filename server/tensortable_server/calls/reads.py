"""The handler of find, contains, lookup and pool, alone or as the steps of a batch.

A request is split into its arrays and its shape, which is all its other fields. A shape is decoded
and prepared once, and kept for later calls. A single read is served as a batch of one step.
"""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from types import TracebackType
from typing import Any, NamedTuple

from tensortable_core.answer_limits import check_pool_size
from tensortable_core.arrays import Array, Shape
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.links import (
    LINKED_KEY_BYTES,
    Link,
    check_earlier,
    check_linked_size,
    keys_of_a_write,
)
from tensortable_core.kernels.reads import Cursor, Read, locate_together
from tensortable_core.limits import (
    ATOMIC_BYTES,
    KIB,
    MAX_BATCH_STEPS,
    MAX_MESSAGE_FIELDS,
    MIB,
    PART_BYTES,
)
from tensortable_core.names import label
from tensortable_core.proto import batches_pb2 as pb
from tensortable_core.shared_errors import check_step_count, in_step
from tensortable_core.spec import ROW_KINDS, Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, parse, tag_of
from tensortable_core.wire.fields import (
    Pieces,
    malformed,
    split_fields,
    split_tensors,
    tensor_field,
    too_many_fields,
)
from tensortable_core.wire.reads import POOL, READ_OPERATIONS, ReadOperation
from tensortable_server import work
from tensortable_server.calls import large_reads
from tensortable_server.calls.large_reads import SINGLE_PART_BYTES
from tensortable_server.calls.routes import Call, Route
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.resources.resource import Resource

_MAX_SHAPE_BYTES = 32 * KIB
_MAX_STEP_HEAD_BYTES = 256
_MAX_CACHED_SHAPES = 4096
_MAX_CACHED_BYTES = 8 * MIB
# What a prepared read keeps for each field of its resource, whose specification it may outlive.
_BYTES_PER_FIELD = 512
# A pool keeps a few 8-byte numbers for each key, however narrow the keys are.
_POOL_BYTES_PER_KEY = 32

# The small steps of a batch run on the loop, and other calls get a turn after this much work.
_STEPS_PER_TURN = 128
_COST_PER_TURN = 2 * work.INLINE_COST
# A batch's response is sent once it is this large, so that the client unpacks it during the next.
_RESPONSE_BYTES = PART_BYTES // 2
_RESPONSE_TENSORS = 1024

_STEPS_TAG = tag_of(pb.BatchRequest, "steps")
_TENSORS_TAG = tag_of(pb.BatchResponse, "tensors")
_CALL_TAGS = {tag_of(pb.Step, field) for field in methods.STEPS}
_OPERATION_OF_TAG = {each.step_tag: each for each in READ_OPERATIONS if each.step_tag}


class ReadCalls:
    """The routes of the read methods and of RunBatch."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._cache = _ShapeCache()
        decode_batch = partial(self.decode_batch, pb.BatchRequest)
        self.routes = [Route(methods.RUN_BATCH, self._serve, decode_batch, streams_responses=True)]
        for operation in READ_OPERATIONS:
            decoder = partial(ReadStep, self._cache, operation)
            unary = partial(self._serve, is_unary=True)
            self.routes += [
                Route(operation.method, self._serve, decoder, streams_responses=True),
                Route(operation.unary_method, unary, decoder),
            ]

    async def _serve(self, call: Call, request: ReadStep | Batch, is_unary: bool = False) -> Pieces:
        is_batch = isinstance(request, Batch)
        steps: Any = request.children["steps"] if is_batch else (request,)
        self.resolve(steps)
        answer = Answer(call, is_batch, is_unary)
        await answer.read(steps)
        return answer.take()

    def resolve(self, steps: Sequence[Step], may_write: bool = False) -> None:
        """Finds each step's resource. It does not await, so it sees the names of one instant."""
        for step in steps:
            try:
                step.resource = self._catalog.resolve(getattr(step.head, step.ref_field))
                step.spec = step.resource.spec
            except TensorTableError as error:
                raise in_step(step.label, error) from None
            if not (may_write or isinstance(step, ReadStep)):
                raise malformed("a step that writes needs RunWriteBatch")
            if step.keys_from is not None:
                step.link_to(steps[step.keys_from.step])

    def decode_batch(self, request_type: type[Any], message: memoryview) -> Batch:
        """Decodes a BatchRequest or a WriteBatchRequest."""
        encoded, others = split_fields(message, (_STEPS_TAG,))
        if len(encoded) > MAX_BATCH_STEPS:
            check_step_count(len(encoded))
        steps: list[Step] = []
        field_count = len(encoded) + len(others)
        for number, (_, value) in enumerate(encoded):
            steps.append(step := self._decode_step(value, number))
            if (field_count := field_count + step.field_count) > MAX_MESSAGE_FIELDS:
                raise too_many_fields()
        return Batch(parse(request_type, b"".join(others)) if others else request_type(), steps)

    def _decode_step(self, message: memoryview, number: int) -> Step:
        calls, others = split_fields(message, _CALL_TAGS)
        shown: int | None = number
        keys_from = None
        if others:
            encoded = b"".join(others)
            parser = _kept_step_head if len(encoded) <= _MAX_STEP_HEAD_BYTES else _step_head
            shown, keys_from = parser(encoded, number)
        if len(calls) != 1:
            problem = f"a step must have one call that this server knows; got {len(calls)}"
            raise in_step(shown, malformed(problem))
        [(call_tag, call)] = calls
        operation = _OPERATION_OF_TAG.get(call_tag)
        step = ReadStep(self._cache, operation, call) if operation else GradientStep(call)
        step.number, step.label, step.keys_from = number, shown, keys_from
        step.field_count += 1 + len(others)
        return step


class _KeysFrom(NamedTuple):
    step: int
    field: str


def _step_head(encoded: bytes, number: int) -> tuple[int | None, _KeysFrom | None]:
    """The label of a batch's step and the source of its keys, from its fields but the call."""
    head = parse(pb.Step, encoded)
    shown = head.number if head.HasField("number") else None if head.is_alone else number
    if not head.HasField("keys_from"):
        return shown, None
    try:
        check_earlier(head.keys_from.step, number)
    except TensorTableError as error:
        raise in_step(shown, error) from None
    return shown, _KeysFrom(head.keys_from.step, head.keys_from.field)


_kept_step_head = lru_cache(maxsize=1024)(_step_head)


@lru_cache(maxsize=64)
def _response_head(steps: tuple[int, ...]) -> bytes:
    return pb.BatchResponse(steps=steps).SerializeToString()


class Batch(Packet[Any]):
    """The request of a batch."""

    def __init__(self, head: Any, steps: list[Step]) -> None:
        self.head, self.steps = head, steps
        self.arrays, self.children = {}, {"steps": steps}


class Step(Packet[Any]):
    """The request of a single read, or of one step of a batch.

    Entering it checks its resource and returns that. Errors in the block then name both.
    """

    # The method that it stands for, the field of its Ref, and the kinds of resource that suit it.
    method: methods.Method[Any, Any]
    ref_field: str
    kinds: tuple[Kind, ...]
    # How many protobuf fields were decoded for it, which a batch limits.
    field_count: int
    # Its place in its batch, and the number by which errors name it. A single read has no label.
    number = 0
    label: int | None = None
    keys_from: _KeysFrom | None = None
    # ReadCalls.resolve() sets these. The step does not see fields that are added afterwards.
    resource: Resource
    spec: Spec

    def __enter__(self) -> Resource:
        try:
            self.check_resource()
        except TensorTableError as error:
            raise self.name_in(error) from None
        return self.resource

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, TensorTableError):
            self.name_in(error)

    def check_resource(self) -> None:
        self.resource.spec.check_kind(*self.kinds)
        self.resource.check_usable()

    def name_in(self, error: TensorTableError) -> TensorTableError:
        """Puts the step and its resource in front of the error's message."""
        resource, ref = self.resource, getattr(self.head, self.ref_field)
        suits = resource.spec.kind in self.kinds and not resource.unusable
        error.about(
            label(resource.spec.kind if suits else "resource", resource.container, ref.name)
        )
        return in_step(self.label, error)

    def link_to(self, source: Step) -> None:
        """Has an earlier step hand over its result, as this one's keys."""
        raise self.name_in(keys_of_a_write())

    async def take_turns(self) -> None:
        """Lets other calls run now and then, in a loop over a batch's steps."""
        if (self.number + 1) % 32 == 0:
            await asyncio.sleep(0)


class GradientStep(Step):
    """A step that applies gradients."""

    method, ref_field, kinds = methods.APPLY_GRADIENTS, "resource", ROW_KINDS

    def __init__(self, message: memoryview) -> None:
        request = decode(self.method.request, message)
        self.head, self.arrays, self.children = request.head, request.arrays, request.children
        self.field_count = len(split_fields(message, ())[1])


class ReadStep(Step):
    """A step that reads. Calls share its head, so an interceptor replaces it to change it."""

    # The later steps that take its result as their keys, and how many they take from each row.
    takers: tuple[tuple[ReadStep, Link], ...] = ()
    keys_given_per_row = 0
    # If it is such a step: its link, the parts handed over so far, and their shape.
    link: Link | None = None
    parts: list[Array]
    source_shape: Shape

    def __init__(self, cache: _ShapeCache, operation: ReadOperation, message: memoryview) -> None:
        fields, names, arrays = split_tensors(message, operation.array_tags)
        self._cache, self.operation, self.nbytes = cache, operation, len(message)
        self.method, self.kinds = operation.method, operation.kinds
        self.ref_field, self.field_count = operation.ref_field, len(fields) + len(arrays)
        if self.nbytes > _MAX_SHAPE_BYTES and sum(map(len, fields)) > _MAX_SHAPE_BYTES:
            # Such a shape has a default for each key, which is neither copied nor kept.
            shape = _Shape(decode(self.method.request, message, skip=operation.array_tags), None)
        elif kept := cache.shapes.get(key := (operation, b"".join(fields))):
            shape = kept
        else:
            # Its defaults are views of the key, so keeping it does not keep the message.
            shape = _Shape(decode(self.method.request, key[1]), key)
        self._shape, self.head, self.children = shape, shape.request.head, shape.request.children
        self.arrays = {}
        for name, array in zip(names, arrays, strict=True):
            self.arrays.setdefault(name, []).append(array)

    def link_to(self, source: Step) -> None:
        step = source
        try:
            read = source.prepared() if isinstance(source, ReadStep) else None
            step = self
            if (name := self.operation.array_fields[0]) in self.arrays:
                raise malformed(f"a step has both keys_from and the tensor {name}")
            self.spec.check_kind(*self.kinds)
            assert self.keys_from is not None
            self.link = Link(source.number, read, self.keys_from.field, self.spec)
        except TensorTableError as error:
            raise step.name_in(error) from None
        assert isinstance(source, ReadStep)
        self.parts = []
        source.takers += ((self, self.link),)
        source.keys_given_per_row += self.link.field.width

    def keys(self) -> Array:
        """Its own keys, or those that its source has handed over. It may run in a thread."""
        name = self.operation.array_fields[0]
        if self.link and self.parts:
            keys = self.link.keys(self.parts, self.source_shape)
            self.arrays[name], self.parts = [keys], []
            return keys
        return self.required(name)

    def prepared(self) -> Read:
        """The step's Read, which is prepared now unless the cached one still suits."""
        read = self._shape.read
        if read is None or read.spec is not self.spec or self.head is not self._shape.request.head:
            self.check_resource()
            return self._prepare()
        return read

    def open(self) -> Cursor:
        """Checks the step against its resource, and reads nothing yet. It may run in a thread."""
        resource, operation = self.resource, self.operation
        contents: Any = resource.contents
        if contents is None or resource.unusable:
            self.check_resource()
            contents = resource.rows()
        read = self.prepared()
        given = self.arrays.get(operation.array_fields[0])
        keys = given[0] if given and len(given) == 1 else self.keys()
        if operation is not POOL:
            return read.open(contents, keys)
        check_pool_size(resource.spec, keys)
        return read.open(contents, keys, self.optional("offsets"), self.optional("weights"))

    def _prepare(self) -> Read:
        """Prepares the step's Read, and caches it unless an interceptor changed the request."""
        shape, request = self._shape, Packet(self.head)
        request.arrays = shape.request.arrays
        read = self.operation.prepare(self.spec, request)
        if shape.key and self.head is shape.request.head:
            # The head may hold the key's bytes a second time.
            nbytes = 2 * len(shape.key[1]) + _BYTES_PER_FIELD * len(read.spec.fields)
            self._shape = _Shape(shape.request, shape.key, read, nbytes)
            self._cache.keep(self._shape)
        return read

    def cursor_memory(self) -> AbstractContextManager[None]:
        """Counts the memory that the step's cursor takes, for as long as it is entered."""
        if self.operation is not POOL:
            return nullcontext()
        check_pool_size(self.resource.spec, keys := self.required("keys"))
        return self.resource.budget.transit(keys.size * _POOL_BYTES_PER_KEY, is_essential=True)


@dataclass(slots=True)
class _Shape:
    """A request without its arrays, and the Read that was prepared from it, if any."""

    request: Packet[Any]
    # Its operation and its bytes, or None if it is too large to keep.
    key: tuple[ReadOperation, bytes] | None
    read: Read | None = None
    nbytes: int = 0


class _ShapeCache:
    """Prepared shapes, by their operation and bytes. When it is full, the oldest are dropped."""

    def __init__(self) -> None:
        self.shapes: OrderedDict[Any, _Shape] = OrderedDict()
        self.nbytes = 0
        # A large request is prepared in a thread. Lookups need no lock.
        self._lock = threading.Lock()

    def keep(self, shape: _Shape) -> None:
        with self._lock:
            if replaced := self.shapes.pop(shape.key, None):
                self.nbytes -= replaced.nbytes
            self.shapes[shape.key] = shape
            self.nbytes += shape.nbytes
            while len(self.shapes) > _MAX_CACHED_SHAPES or self.nbytes > _MAX_CACHED_BYTES:
                self.nbytes -= self.shapes.popitem(last=False)[1].nbytes


@contextmanager
def holding(steps: Sequence[Step]) -> Iterator[None]:
    """Keeps the steps' resources from being freed while their call awaits."""
    with ExitStack() as holds:
        for resource in {step.resource for step in steps}:
            holds.enter_context(resource.held())
        yield


class Answer:
    """Runs a call's read steps, and sends their rows in as few responses as their size allows."""

    def __init__(self, call: Call, is_batch: bool, is_unary: bool = False) -> None:
        self._call, self._is_batch, self._is_unary = call, is_batch, is_unary
        # The response that is being filled: its Tensor fields, and the step of each of its parts.
        self._tensors: Pieces = []
        self._numbers: list[int] = []
        self._nbytes = self._tensor_count = 0
        self._linked_bytes = 0

    async def read(self, steps: Sequence[ReadStep]) -> None:
        """Runs the steps in order. Their last response is left for take()."""
        done, cursor = self._read_small(steps, 0)
        if done == len(steps):
            return
        with holding(steps[done:]), ExitStack() as linked_memory:
            while done < len(steps):
                await self._read_large(steps[done], cursor, linked_memory)
                if (done := done + 1) < len(steps):
                    await self.send_if_full()
                    await asyncio.sleep(0)
                    done, cursor = self._read_small(steps, done)

    def _read_small(self, steps: Sequence[ReadStep], start: int) -> tuple[int, Cursor | None]:
        """Runs the next steps that need no thread, lock or counted memory, up to a turn's worth.

        It returns the number of the first step that is left, and its cursor if that was opened.
        """
        cursors: list[Cursor] = []
        cursor = None
        cost = nbytes = tensors = 0
        for step in steps[start : start + _STEPS_PER_TURN]:
            if step.link and not step.parts and cursors:
                start, cursors = self._read_opened(steps, start, cursors), []
            if step.nbytes > UNCOUNTED_TRANSIT_BYTES or tensors > _RESPONSE_TENSORS:
                break
            try:
                cursor, resource = step.open(), step.resource
            except TensorTableError as error:
                raise step.name_in(error) from None
            cost += (own_cost := cursor.count * cursor.row_cost)
            nbytes += cursor.count * cursor.row_bytes
            if own_cost > work.INLINE_COST or cost > _COST_PER_TURN:
                break
            if cursor.count * step.keys_given_per_row * LINKED_KEY_BYTES > UNCOUNTED_TRANSIT_BYTES:
                break
            # The size of an answer of strings is only a guess.
            if resource.is_being_written or cursor.has_text:
                break
            if nbytes > UNCOUNTED_TRANSIT_BYTES and (
                nbytes > SINGLE_PART_BYTES or not resource.budget.is_roomy(nbytes)
            ):
                break
            tensors += len(cursor.fields) or 1
            cursors.append(cursor)
            cursor = None
        return self._read_opened(steps, start, cursors), cursor

    def _read_opened(self, steps: Sequence[ReadStep], start: int, cursors: list[Cursor]) -> int:
        """Reads the cursors of the steps from `start`, and returns the number of the next step."""
        if len(cursors) > 1:
            locate_together(cursors)
        for cursor in cursors:
            step, start = steps[start], start + 1
            try:
                piece = cursor.piece(0, ATOMIC_BYTES)
                self._add(step, cursor, piece.arrays)
            except TensorTableError as error:
                raise step.name_in(error) from None
            step.resource.hits += piece.hits
            step.resource.misses += piece.misses
        return start

    async def _read_large(
        self, step: ReadStep, opened: Cursor | None, linked_memory: ExitStack
    ) -> None:
        """Runs a step that may need threads, its resource's lock or several parts."""

        async def add(arrays: list[Array]) -> None:
            await self.send_if_full()
            self._add(step, cursor, arrays)

        if step.link:
            with step:
                await work.run(step.nbytes, step.keys)
        with step as resource, step.cursor_memory():
            cursor = opened or await work.run(step.nbytes, step.open)
            if step.takers:
                nbytes = cursor.count * step.keys_given_per_row * LINKED_KEY_BYTES
                check_linked_size(self._linked_bytes + nbytes)
                if any(link.field.dtype.is_string for _, link in step.takers):
                    nbytes += cursor.count * (cursor.row_bytes - cursor.least_row_bytes)
                # The parts are held twice while they are joined.
                linked_memory.enter_context(resource.budget.transit(2 * nbytes, is_essential=True))
            # A pool's cost for each row is a mean, and one piece may have nearly all the keys.
            if step.operation is POOL and cursor.count * cursor.row_cost > work.INLINE_COST:
                cursor.row_cost = max(cursor.row_cost, work.INLINE_COST + 1)
            if self._is_unary:
                await add(await large_reads.read_whole(resource, cursor, step.method.name))
            else:
                await large_reads.read_in_parts(resource, cursor, add)

    def _add(self, step: ReadStep, cursor: Cursor, arrays: list[Array]) -> None:
        """Adds a part of a step's answer to the response."""
        if self._is_unary:
            arrays = [array.reshape(cursor.shape + array.shape[1:]) for array in arrays]
        if self._is_batch:
            for array in arrays:
                self._tensors += tensor_field(_TENSORS_TAG, array)
                self._nbytes += array.nbytes
            self._tensor_count += len(arrays)
            for taker, link in step.takers:
                taker.parts.append(part := arrays[link.place])
                taker.source_shape, taker.nbytes = cursor.shape, taker.nbytes + part.nbytes
                self._linked_bytes += max(part.nbytes, part.size * LINKED_KEY_BYTES)
                check_linked_size(self._linked_bytes)
        else:
            # An array for each field comes first, if the operation has values, and then any mask.
            values_tag, mask_tag = step.operation.values_tag, step.operation.mask_tag
            fields = (len(cursor.fields) or 1) if values_tag else 0
            for number, array in enumerate(arrays):
                self._tensors += tensor_field(values_tag if number < fields else mask_tag, array)
        self._numbers.append(step.number)

    async def send_if_full(self) -> None:
        """Sends the response if it is full. Call it only when more rows will follow."""
        is_large = self._nbytes > _RESPONSE_BYTES or self._tensor_count > _RESPONSE_TENSORS
        # The response of a single read has one part.
        if is_large if self._is_batch else self._numbers:
            await self._call.send(self.take())

    def take(self) -> Pieces:
        """Returns the response that is being filled, encoded, and starts another."""
        response = self._tensors
        if self._is_batch:
            response.insert(0, _response_head(tuple(self._numbers)))
        self._tensors, self._numbers = [], []
        self._nbytes = self._tensor_count = 0
        return response
