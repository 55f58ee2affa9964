"""A read's options, checked and put into its request."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any

from tensortable._arguments import checked_amount, checked_choice, checked_integer
from tensortable._arrays.inputs import to_array
from tensortable._arrays.records import by_field_name
from tensortable._values import OovBuckets
from tensortable_core.arrays import zeros
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import ContainsRequest, FindRequest
from tensortable_core.spec import Spec
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import CONTAINS, FIND, LOOKUP, ReadOperation

_COMBINERS = [combiner.name.lower() for combiner in Combiner]


def request_for(
    operation: ReadOperation, ref: Ref, spec: Spec, options: tuple[Any, ...], *, strict: bool
) -> Packet[Any]:
    """The request without its arrays. The options are those of the functions below, in order."""
    if operation is FIND:
        return _find(ref, spec, *options, strict=strict)
    if operation is CONTAINS:
        return Packet(ContainsRequest(table=ref))
    return _lookup(ref, spec, *options) if operation is LOOKUP else _pool(ref, *options)


def _find(
    ref: Ref, spec: Spec, default: Any, with_mask: bool, names: Any, as_arrow: bool, *, strict: bool
) -> Packet[Any]:
    selected = _checked_fields(spec, names)
    fields = [spec.fields[number] for number in spec.field_numbers(selected)]
    is_packed = any(field.type for field in fields)
    # The mask tells a missing key from a null.
    head = FindRequest(table=ref, with_mask=with_mask or as_arrow or is_packed)
    head.accepts_packed, head.accepts_quantized = is_packed, bool(spec.quantization)
    head.selected.extend(selected)
    if isinstance(default, OovBuckets):
        if default.start is None:
            head.oov_buckets = default.n
        else:
            head.oov_range.start, head.oov_range.count = default.start, default.n
    elif default is not None or as_arrow:
        given = {} if as_arrow else by_field_name(default, spec, "default", complete=False)
        # A packed field's default is applied here, as it is for nulls too.
        defaults = {
            field.name: to_array(
                given[field.name], field.dtype, field.noun("default"), strict=strict
            )
            for field in fields
            if field.name in given and not field.type
        } or {fields[0].name: zeros(fields[0].dtype, ())}
        head.fields.extend(filter(None, defaults))
        return Packet(head, defaults=list(defaults.values()))
    return Packet(head)


def _checked_fields(spec: Spec, given: Any) -> list[str]:
    """The names that `fields=` selects. There are none if it selects all."""
    if given is None:
        return []
    is_ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set)
    names = list(given) if is_ordered else []
    if not names or not all(isinstance(name, str) for name in names):
        raise bad_argument("fields", "a list of one or more names", given)
    return [] if not spec.is_record and names == [spec.value_name or "value"] else names


def _lookup(ref: Ref, spec: Spec, max_norm: float | None) -> Packet[Any]:
    head = EmbeddingLookupRequest(embedding=ref, max_norm=_checked_norm(max_norm))
    head.accepts_quantized = bool(spec.quantization)
    return Packet(head)


def _pool(
    ref: Ref, combiner: str, max_norm: float | None, padding_id: int | None, missing: str | None
) -> Packet[Any]:
    head = PoolRequest(
        resource=ref,
        combiner="COMBINER_" + checked_choice(combiner, "combiner", _COMBINERS).upper(),
        max_norm=_checked_norm(max_norm),
        padding_id=None if padding_id is None else checked_integer(padding_id, "padding_id"),
        skip_missing=missing is not None and bool(checked_choice(missing, "missing", ["skip"])),
    )
    return Packet(head)


def _checked_norm(max_norm: float | None) -> float | None:
    return None if max_norm is None else checked_amount(max_norm, "max_norm")
