"""Reads on the wire: which fields of a request are its arrays, and the Read that the rest mean.

All of a request but its arrays is its shape. Calls with equal shapes share one prepared Read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import xxhash

from tensortable_core.arrays import Array, raw_bytes
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.kernels.buckets import Buckets
from tensortable_core.kernels.pooling import Combiner, Pool
from tensortable_core.kernels.quantized_reads import QuantizedRead
from tensortable_core.kernels.reads import Contains, Find, Lookup, Read
from tensortable_core.proto.batches_pb2 import Step
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.spec import ROW_KINDS, Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, optional_field, tag_of
from tensortable_core.wire.methods import Method
from tensortable_core.wire.specs import enum_member


class ReadOperation:
    """One of find, contains, lookup and pool."""

    def __init__(
        self,
        method: Method[Any, Any],
        unary_method: Method[Any, Any],
        kinds: tuple[Kind, ...],
        array_fields: tuple[str, ...],
        values_field: str | None,
        prepare: Callable[[Spec, Packet[Any]], Read],
    ) -> None:
        # The method that answers in flat parts, and the one that answers in one message.
        self.method, self.unary_method = method, unary_method
        self.kinds = kinds
        # In the order of Read.open's arguments.
        self.array_fields = array_fields
        self.array_tags = {tag_of(method.request, name): name for name in array_fields}
        # The response has the values in `values_field`, and any mask in "found".
        answers = method.response.DESCRIPTOR.fields_by_name
        self.answer_tags = {tag_of(method.response, name): name for name in answers}
        self.values_tag = tag_of(method.response, values_field) if values_field else 0
        self.mask_tag = tag_of(method.response, "found") if "found" in answers else 0
        # The request's field that names the resource.
        self.ref_field = method.ref_fields[0]
        # It takes a request with or without its arrays.
        self.prepare = prepare
        # Its field in a batch's Step, which contains does not have.
        self.step_field = methods.STEP_FIELDS.get(method)
        self.step_tag = tag_of(Step, self.step_field) if self.step_field else 0


def _find(spec: Spec, request: Packet[FindRequest]) -> Read:
    head, given = request.head, request.repeated("defaults")
    defaults = by_field(spec, head.fields, given, "default", some=True) if given else {}
    count = head.oov_range.count or head.oov_buckets
    start = head.oov_range.start if head.oov_range.count else None
    buckets = Buckets(spec, count, start) if count else None
    read = Find(spec, defaults, buckets, with_mask=head.with_mask, selected=head.selected)
    check_readable(read.fields, head.accepts_packed)
    return QuantizedRead(read) if spec.quantization and head.accepts_quantized else read


def check_readable(fields: Sequence[Field], accepts_packed: bool) -> None:
    """Refuses to give packed values to a client that would take them for plain ones."""
    if not accepts_packed and (packed := next((each for each in fields if each.type), None)):
        raise FailedPreconditionError(
            f"the values of {packed} are packed, as they can be null, and this client does not "
            "set accepts_packed; upgrade it, or select other fields",
            Reason.PACKED_FIELD,
        )


def _contains(spec: Spec, request: Packet[Any]) -> Read:
    return Contains(spec)


def _lookup(spec: Spec, request: Packet[EmbeddingLookupRequest]) -> Read:
    read = Lookup(spec, optional_field(request.head, "max_norm"))
    return QuantizedRead(read) if spec.quantization and request.head.accepts_quantized else read


def _pool(spec: Spec, request: Packet[PoolRequest]) -> Read:
    head = request.head
    return Pool(
        spec,
        combiner=enum_member(Combiner, head.combiner),
        max_norm=optional_field(head, "max_norm"),
        padding_id=optional_field(head, "padding_id"),
        skip_missing=head.skip_missing,
    )


_TABLE, _EMBEDDING = (Kind.TABLE,), (Kind.EMBEDDING,)
FIND = ReadOperation(methods.STREAM_FIND, methods.FIND, _TABLE, ("keys",), "values", _find)
CONTAINS = ReadOperation(
    methods.STREAM_CONTAINS, methods.CONTAINS, _TABLE, ("keys",), None, _contains
)
LOOKUP = ReadOperation(
    methods.STREAM_EMBEDDING_LOOKUP, methods.EMBEDDING_LOOKUP, _EMBEDDING, ("ids",), "rows", _lookup
)
POOL = ReadOperation(
    methods.STREAM_POOL, methods.POOL, ROW_KINDS, ("keys", "offsets", "weights"), "rows", _pool
)
READ_OPERATIONS = (FIND, CONTAINS, LOOKUP, POOL)


def by_field(
    spec: Spec, names: Sequence[str], arrays: list[Array], what: str, *, some: bool = False
) -> dict[str, Array]:
    """A request's tensors, by the names of their fields. With `some`, any may be left out."""
    if names or spec.is_record:
        spec.check_field_names(names, what, complete=not some)
    if len(arrays) != (len(names) if spec.is_record else 1):
        expected = f"one for each of {len(names)} named fields" if spec.is_record else "one"
        raise InvalidArgumentError(
            f"got {len(arrays)} tensors for the {what}; expected {expected}", Reason.BAD_MESSAGE
        )
    return dict(zip(names if spec.is_record else [""], arrays, strict=True))


def scan_checksum(arrays: Sequence[Array]) -> int:
    """The checksum of a part of a scan, as ScanResponse.checksum defines it."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        for numbers in (array.data, array.offsets) if isinstance(array, Strings) else (array,):
            digest.update(raw_bytes(numbers))
    return digest.intdigest()
