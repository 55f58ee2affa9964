"""Finds, lookups and pools, alone or in a batch. A single read runs as a batch of one step.

A read's options are checked and encoded once for each handle. Each call adds only its arrays.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tensortable._arrays.inputs import to_array, to_integers, to_keys
from tensortable._arrays.keys import to_table_keys
from tensortable._arrays.outputs import MASK, Rows
from tensortable._operations.column_answers import ColumnAnswer, Conversion
from tensortable._operations.out_answers import OutAnswer
from tensortable._operations.previous import Previous
from tensortable._operations.quantized_answers import Collector, QuantizedAnswer
from tensortable._operations.read_options import request_for
from tensortable._operations.target import OUTDATED, PIN_ENDINGS, Resolved, Target
from tensortable._session import Context, needs_span
from tensortable._tracing import span_of_steps
from tensortable._transport.calls import Call
from tensortable._values import OovBuckets
from tensortable_core.arrays import Numbers, Shape
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.kernels.links import Link
from tensortable_core.kernels.quantized_reads import QuantizedRead
from tensortable_core.kernels.reads import Read
from tensortable_core.limits import KIB
from tensortable_core.proto.batches_pb2 import (
    BatchRequest,
    BatchResponse,
    KeysFrom,
    WriteBatchRequest,
)
from tensortable_core.proto.batches_pb2 import Step as StepMessage
from tensortable_core.shared_errors import in_step
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, encode, tag_of
from tensortable_core.wire.fields import (
    Pieces,
    field_header,
    malformed,
    split_tensors,
    tensor_field,
)
from tensortable_core.wire.methods import Method
from tensortable_core.wire.reads import FIND, POOL, ReadOperation

_MAX_PREPARED = 256
# A larger default is prepared for each call, and not kept.
_MAX_DEFAULT_BYTES = 4 * KIB
_PLAIN_TYPES = frozenset((type(None), bool, int, str, bytes, OovBuckets))
# After these, a read is tried again once its targets have been described afresh.
STALE_TARGET = frozenset((*OUTDATED, *PIN_ENDINGS))
_STEPS_TAG = tag_of(BatchRequest, "steps")
_BATCH_ANSWER_TAGS = {tag_of(BatchResponse, "tensors"): "tensors"}


class ReadStep(NamedTuple):
    """A read as the user gave it."""

    target: Target
    operation: ReadOperation
    # As read_options.request_for takes them.
    options: tuple[Any, ...]
    # The keys or a Previous and, for a pool, the offsets and weights.
    arrays: tuple[Any, ...]
    out: Any = None


class WriteStep(NamedTuple):
    """A batch's step that applies gradients."""

    target: Target
    make_request: Callable[[Context, Resolved], Packet[Any]]


@dataclass(slots=True)
class Prepared:
    """A read whose options have been checked, and its request without the arrays."""

    operation: ReadOperation
    read: Read
    shape: Packet[Any]
    encoded: bytes
    conversion: Conversion | None = None

    def convert(self, given: tuple[Any, ...], *, strict: bool) -> list[Any]:
        """A call's arrays in the dtypes that the read takes. One that was left out is None."""
        spec = self.read.spec
        if type(given[0]) is Previous:
            keys = None
        elif spec.key_type or (
            spec.kind is Kind.TABLE and type(given[0]) not in (np.ndarray, list)
        ):
            by_name = bool(self.conversion and self.conversion.as_arrow)
            keys = to_table_keys(given[0], spec, strict=strict, by_name=by_name)
        elif spec.kind is Kind.TABLE:
            keys = to_keys(given[0], spec.key_dtype, strict=strict)
        else:
            keys = to_integers(given[0], "ids")
        if self.operation is not POOL:
            return [keys]
        _, offsets, weights = given
        return [
            keys,
            None if offsets is None else to_integers(offsets, "offsets"),
            None if weights is None else to_array(weights, spec.working_dtype, "weights"),
        ]


def prepared(
    resolved: Resolved,
    operation: ReadOperation,
    options: tuple[Any, ...],
    *,
    strict: bool,
    is_linked: bool = False,
) -> Prepared:
    """The read with these options, from the last time if there was one."""
    key = (operation, strict, is_linked, *map(_key_of, options))
    known: Prepared | None = resolved.reads.get(key)
    if known is None:
        shape = request_for(operation, resolved.read_ref, resolved.spec, options, strict=strict)
        if is_linked and operation is FIND and resolved.spec.initializer:
            # Initial rows are made from the keys, which only the server has.
            shape.head.accepts_quantized = False
        if is_kept := None not in key:
            # The user may change the default's array afterwards.
            shape.arrays = {name: [a.copy() for a in each] for name, each in shape.arrays.items()}
        read = operation.prepare(resolved.spec, shape)
        known = Prepared(operation, read, shape, b"".join(encode(shape)))
        if operation is FIND:
            known.conversion = Conversion.of(
                read.whole if type(read) is QuantizedRead else read, *options
            )
        if is_kept:
            if len(resolved.reads) >= _MAX_PREPARED:
                resolved.reads.clear()
            resolved.reads[key] = known
    return known


def _key_of(option: Any, room: int = _MAX_DEFAULT_BYTES) -> object:
    """Returns a key that is equal only for identical options, or None if it exceeds `room`."""
    kind = type(option)
    if kind in _PLAIN_TYPES:
        return (kind, option) if kind not in (str, bytes) or len(option) <= room else None
    if kind is float:
        # As a float, -0.0 would equal 0.0.
        return struct.pack("d", option)
    if kind is np.ndarray or isinstance(option, np.number | np.bool_):
        is_kept = option.nbytes <= room and not option.dtype.hasobject
        return (kind, option.dtype, option.shape, option.tobytes()) if is_kept else None
    if kind in (list, tuple, dict) and 8 * len(option) <= room:
        items = option.items() if kind is dict else option
        keys = (kind, *[_key_of(item, room // len(option)) for item in items])
        return None if None in keys else keys
    return None


class Answer:
    """Collects the parts of one read's answer in arrays that are the caller's own."""

    __slots__ = ("_arrays", "_count", "_groups", "_read", "_shape", "array_count")

    def __init__(self, read: Read, shape: Shape, count: int) -> None:
        self._read, self._shape, self._count = read, shape, count
        # How many arrays each part has.
        self.array_count = len(read.fields) + read.has_mask
        self._arrays: list[Any] = []
        self._groups: list[Rows] = []

    def add(self, arrays: list[Any], *, is_new: bool = False) -> None:
        """Takes a part: an array for each field, and then any mask. `is_new` spares a copy."""
        read = self._read
        if read.spec.is_plain_numbers and len(arrays[0]) == self._count:
            self._arrays = arrays if is_new else list(map(np.ndarray.copy, arrays))
            return
        if not self._groups:
            groups = [read.fields] * bool(read.fields) + [MASK] * read.has_mask
            self._groups = [Rows(fields, self._count) for fields in groups]
        self._groups[0].add(arrays[: len(self._groups[0].fields)])
        if len(self._groups) > 1:
            self._groups[1].add(arrays[-1:])

    def result(self) -> list[Numbers]:
        """The values and then any mask, laid out like the keys."""
        arrays, shape = self._arrays or [rows.result() for rows in self._groups], self._shape
        if not arrays or len(arrays[0]) != self._count:
            raise malformed(f"the answer does not have the {self._count:,} rows asked for")
        return arrays if len(shape) == 1 else [a.reshape(shape + a.shape[1:]) for a in arrays]


class Bound(NamedTuple):
    """A prepared read with one call's arrays."""

    prepared: Prepared
    arrays: list[Any]
    out: Any
    # The shape of the keys, and where they come from if they are not among the arrays.
    key_shape: Shape
    link: Link | None = None

    def encoded(self) -> Pieces:
        pieces: Pieces = [self.prepared.encoded]
        for field_tag, array in zip(self.prepared.operation.array_tags, self.arrays, strict=True):
            if array is not None:
                pieces += tensor_field(field_tag, array)
        return pieces

    def packet(self) -> Packet[Any]:
        shape, names = self.prepared.shape, self.prepared.operation.array_fields
        return Packet(shape.head, **shape.arrays, **dict(zip(names, self.arrays, strict=True)))

    def as_step(self) -> Packet[StepMessage]:
        head = StepMessage.FromString(_start_of_step(self.link))
        return Packet(head).holding(self.prepared.operation.step_field or "", [self.packet()])

    def new_answer(self, read: Read | None = None) -> Collector:
        """What collects the answer of `read`, which is the prepared one unless it is given."""
        prepared, arrays, out, shape, _ = self
        read = read or prepared.read
        if type(read) is QuantizedRead:
            return QuantizedAnswer(read, arrays[0], shape, self.new_answer(read.whole))
        count = math.prod(shape)
        if prepared.operation is POOL:
            # The kernel refuses keys or offsets of the wrong rank.
            count = sum(shape[:1]) if arrays[1] is None else max(arrays[1].size - 1, 0)
            shape = (count,)
        if out is not None:
            inputs = [*arrays, *chain(*prepared.shape.arrays.values())]
            return OutAnswer(read, shape, count, out, inputs)
        if prepared.conversion:
            return ColumnAnswer(prepared.conversion, shape, count)
        return Answer(read, shape, count)


def bind(
    resolved: Resolved,
    operation: ReadOperation,
    options: tuple[Any, ...],
    arrays: tuple[Any, ...],
    out: Any,
    strict: bool,
    earlier: Sequence[Any] = (),
) -> Bound:
    """Checks and converts a read's arguments, after the `earlier` steps. It makes no call."""
    is_linked = type(arrays[0]) is Previous
    read = prepared(resolved, operation, options, strict=strict, is_linked=is_linked)
    converted = read.convert(arrays, strict=strict)
    if is_linked:
        link, shape = _link(arrays[0], earlier, resolved.spec, strict)
        return Bound(read, converted, out, shape, link)
    bound = Bound(read, converted, out, converted[0].shape)
    if out is not None:
        # This checks `out` before anything is sent.
        bound.new_answer()
    return bound


def _link(keys: Previous, earlier: Sequence[Any], spec: Spec, strict: bool) -> tuple[Link, Shape]:
    """The link to the earlier step, and the shape of the keys that it will give."""
    if not earlier:
        raise InvalidArgumentError("Previous is for the steps of a batch", Reason.BAD_ARGUMENT)
    step = keys.step % len(earlier)
    source = earlier[step]
    read = source.prepared if type(source) is Bound else None
    if read and read.conversion and read.conversion.as_arrow:
        # Only the client makes a missing key null. The server would pass a zero on in its place.
        raise InvalidArgumentError(
            f"its keys come from step {step}, a find_arrow, which gives null for a missing key; "
            "use find with a default",
            Reason.BAD_ARGUMENT,
        )
    link = Link(step, read.read if read else None, keys.field or "", spec)
    if strict:
        link.check_uncast()
    return link, source.key_shape + link.field.shape


def result_of(answer: Collector) -> Any:
    """What the user gets: the values, or the values and a mask."""
    arrays = answer.result()
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def run(
    context: Context,
    steps: Sequence[ReadStep | WriteStep],
    *,
    is_batch: bool,
    writing: WriteBatchRequest | None = None,
) -> list[Any]:
    """Each step's result. A batch that writes needs `writing`, its request without the steps."""
    if needs_span():
        with span_of_steps(context, steps):
            return run(context, steps, is_batch=is_batch, writing=writing)
    while True:
        bound = _bind_all(context, steps, is_batch)
        try:
            return context.call(call_for(bound, writing, is_batch))
        except TensorTableError as error:
            if error.reason not in STALE_TARGET:
                raise
        # Each finds what its name means now, pins again, or says why it cannot.
        first_steps = {step.target: number for number, step in reversed(list(enumerate(steps)))}
        for target, number in first_steps.items():
            try:
                target.describe(context)
            except TensorTableError as error:
                raise in_step(number if is_batch else None, error) from None


def _bind_all(context: Context, steps: Sequence[ReadStep | WriteStep], is_batch: bool) -> list[Any]:
    """Binds the steps to what their targets mean, and looks again if arguments do not suit that."""
    bound: list[Any] = []
    # What each bound step's target meant, and the targets that have been looked at again.
    seen: list[Resolved] = []
    refreshed: tuple[Target, ...] = ()
    while (number := len(bound)) < len(steps):
        step = steps[number]
        target = step.target
        try:
            if target.is_closed:
                target.check_open()
            seen.append(resolved := target.resolved)
            try:
                if isinstance(step, WriteStep):
                    bound.append(step.make_request(context, resolved))
                else:
                    bound.append(bind(resolved, *step[1:], context.strict, bound))
            except TensorTableError as error:
                # The arguments may suit what its name, or that of its keys' step, means now.
                keys = step.arrays[0] if isinstance(step, ReadStep) else None
                sources = [keys.step % number] if type(keys) is Previous and number else []
                for again in (number, *sources):
                    each = steps[again].target
                    if each not in refreshed and each.has_moved_from(context, seen[again]):
                        refreshed += (each,)
                        break
                else:
                    raise error.about(target.label) from None
                del bound[again:], seen[again:]
        except TensorTableError as error:
            raise in_step(number if is_batch else None, error) from None
    return bound


def call_for(
    bound: list[Any], writing: WriteBatchRequest | None, is_batch: bool
) -> Call[list[Any]]:
    """The call that runs these steps."""
    reads = [step.prepared.read if type(step) is Bound else None for step in bound]
    method: Method[Any, Any]
    encoded: Pieces | None
    if writing:
        # Each attempt adds a write id to its head, so it is encoded then.
        method, encoded = methods.RUN_WRITE_BATCH, None
    elif is_batch:
        method, encoded = methods.RUN_BATCH, []
        for step in bound:
            size = sum(map(len, pieces := step.encoded()))
            start = _start_of_step(step.link) + field_header(step.prepared.operation.step_tag, size)
            encoded += field_header(_STEPS_TAG, len(start) + size), start, *pieces
    else:
        method, encoded = bound[0].prepared.operation.method, bound[0].encoded()
    requests = partial(_requests, bound, writing, is_batch)
    reader = partial(_read_answers, bound, is_batch)
    return Call(method, requests, reader, False, bool(writing), False, encoded, reads)


def _start_of_step(link: Link | None) -> bytes:
    """A Step's fields other than its call."""
    return _encoded_keys_from(link.step, link.field.name) if link else b""


@lru_cache(maxsize=256)
def _encoded_keys_from(step: int, field: str) -> bytes:
    return StepMessage(keys_from=KeysFrom(step=step, field=field)).SerializeToString()


@lru_cache(maxsize=64)
def _steps_of_parts(response_head: bytes) -> tuple[int, ...]:
    return tuple(BatchResponse.FromString(response_head).steps)


def _requests(
    bound: list[Any], writing: WriteBatchRequest | None, is_batch: bool
) -> Iterable[Packet[Any]]:
    """The request as a packet, which a cluster can split."""
    if not is_batch:
        return [bound[0].packet()]
    steps = [
        step.as_step()
        if isinstance(step, Bound)
        else Packet(StepMessage()).holding("apply_gradients", [step])
        for step in bound
    ]
    return [Packet(writing or BatchRequest()).holding("steps", steps)]


def _read_answers(
    bound: list[Any], is_batch: bool, responses: Iterable[Packet[Any] | memoryview]
) -> list[Any]:
    """Hands the arrays of each response to the steps that they answer."""
    # These are made while the server works. They allocate nothing until their first parts come.
    answers = [step.new_answer() if type(step) is Bound else None for step in bound]
    tags = _BATCH_ANSWER_TAGS if is_batch else bound[0].prepared.operation.answer_tags
    numbers: Iterable[int] = (0,)
    for response in responses:
        if type(response) is memoryview:
            rest, _, arrays = split_tensors(response, tags)
            if is_batch:
                numbers = _steps_of_parts(b"".join(rest))
        else:
            assert isinstance(response, Packet)
            arrays = [array for each in response.arrays.values() for array in each]
            if is_batch:
                numbers = response.head.steps
        # A lone array may keep its message's memory, unless that is read-only or misaligned.
        is_new = len(arrays) == 1 and type(arrays[0]) is np.ndarray and arrays[0].flags.carray
        start = 0
        for number in numbers:
            answer = answers[number]
            if answer is None or (stop := start + answer.array_count) > len(arrays):
                raise malformed("the answer lacks an array")
            answer.add(arrays[start:stop], is_new=is_new)
            start = stop
    results = []
    for answer in answers:
        results.append(result_of(answer) if answer else None)
    return results
