"""Specifications, to and from their messages."""

import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, TypeVar

from tensortable_core.arrays import dtype_of
from tensortable_core.column_types import Struct, check_type_names, parse_type, type_name
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.initializers import Initializer
from tensortable_core.kernels.matrix import matrix_spec
from tensortable_core.limits import MAX_RECORD_FIELDS
from tensortable_core.proto import resource_pb2
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.rows_pb2 import CopyRequest
from tensortable_core.proto.tables_pb2 import AddFieldsRequest, SetInitializerRequest
from tensortable_core.proto.tensor_pb2 import DTYPE_PACKED
from tensortable_core.quantization import Quantization
from tensortable_core.spec import Kind, Origin, Spec
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import (
    as_oneof,
    from_oneof,
    settings_from_message,
    settings_to_message,
)

E = TypeVar("E", bound=Enum)


def enum_number(member: Enum) -> Any:
    """The member's number, untyped because the generated stubs ask for their own enum types."""
    return member.value


def enum_member(enum: type[E], number: int) -> E:
    """The member that a number from the wire stands for."""
    try:
        return enum(number)
    except ValueError:
        raise InvalidArgumentError(
            f"unknown {enum.__name__.lower()} number {number}", Reason.BAD_ARGUMENT
        ) from None


def quantization_from_number(number: int) -> Quantization | None:
    return enum_member(Quantization, number) if number else None


def spec_to_message(spec: Spec) -> resource_pb2.Spec:
    return resource_pb2.Spec(
        kind=enum_number(spec.kind),
        key_dtype=enum_number(spec.key_dtype) if spec.kind is Kind.TABLE else None,
        fields=map(field_to_message, spec.fields),
        mutable=spec.mutable,
        initializer=as_oneof(spec.initializer),
        settings=settings_to_message(spec.settings),
        key_type=str(spec.key_type or ""),
        key_name=spec.key_name,
        event_time=spec.event_time,
        value_name=spec.value_name,
        quantization=enum_number(spec.quantization) if spec.quantization else None,
        origin=origin_to_message(spec.origin) if spec.origin else None,
        created_with=next(
            (
                resource_pb2.CreatedWith(initializer=as_oneof(each))
                for each in spec.first_initializer
            ),
            None,
        ),
    )


def origin_to_message(origin: Origin) -> resource_pb2.Origin:
    return resource_pb2.Origin(steps=origin.steps, time=origin.time)


def origin_in(message: resource_pb2.Spec | CopyRequest) -> Origin | None:
    if not message.HasField("origin"):
        return None
    return Origin(message.origin.steps, message.origin.time)


def initializer_in(
    message: resource_pb2.Spec | resource_pb2.CreatedWith | CopyRequest | SetInitializerRequest,
) -> Initializer | None:
    return from_oneof(message.initializer) if message.HasField("initializer") else None


def field_to_message(field: Field) -> resource_pb2.Field:
    message = resource_pb2.Field(name=field.name, arrow_schema=field.arrow)
    if field.type:
        message.dtype, message.type = DTYPE_PACKED, type_name(field.type)
    else:
        message.dtype = enum_number(field.dtype)
        message.shape.extend(field.shape)
    return message


def _field_from_message(message: resource_pb2.Field) -> Field:
    name, arrow = message.name, message.arrow_schema
    if message.dtype != DTYPE_PACKED and not message.type:
        return Field(name, dtype_from_number(message.dtype), tuple(message.shape), None, arrow)
    if message.dtype != DTYPE_PACKED or message.shape:
        raise InvalidArgumentError(
            "a field that has a type must have DTYPE_PACKED and no shape", Reason.BAD_DTYPE
        )
    return Field.packed(name, parse_type(message.type), arrow)


def fields_from_messages(messages: Sequence[resource_pb2.Field]) -> tuple[Field, ...]:
    # Spec would refuse them too, but only after each had been converted.
    if len(messages) > MAX_RECORD_FIELDS:
        raise InvalidArgumentError(
            f"a row must have 1 to {MAX_RECORD_FIELDS:,} fields; got {len(messages):,}",
            Reason.BAD_ARGUMENT,
        )
    check_type_names([field.type for field in messages])
    return tuple(map(_field_from_message, messages))


def spec_from_message(message: resource_pb2.Spec) -> Spec:
    """A specification from the wire, checked."""
    kind = enum_member(Kind, message.kind)
    key_type = parse_type(message.key_type) if message.key_type else None
    if not isinstance(key_type, Struct | None):
        raise InvalidArgumentError("key_type must be a struct", Reason.BAD_DTYPE)
    return Spec(
        kind,
        dtype_from_number(message.key_dtype) if kind is Kind.TABLE else DType.INT64,
        fields_from_messages(message.fields),
        message.mutable,
        initializer_in(message),
        settings_from_message(message.settings),
        key_type,
        message.key_name,
        message.event_time,
        message.value_name,
        quantization_from_number(message.quantization),
        origin=origin_in(message),
        first_initializer=(initializer_in(message.created_with),)
        * message.HasField("created_with"),
    )


def changed_spec(request: AddFieldsRequest | SetInitializerRequest, spec: Spec) -> Spec:
    """A table's specification after the request."""
    if isinstance(request, AddFieldsRequest):
        return spec.with_fields(fields_from_messages(request.fields))
    return spec.with_initializer(initializer_in(request))


def spec_of_copy(source: Spec, request: CopyRequest, steps: int = 0) -> Spec:
    """The specification of the copy that is asked for, of a source that has taken these steps."""
    origin = origin_in(request) or (None if source.mutable else source.origin)
    quantization = quantization_from_number(request.quantization)
    spec = source.of_copy(mutable=request.mutable, quantization=quantization)
    if request.changes_initializer:
        spec = replace(spec, initializer=initializer_in(request), first_initializer=())
    return replace(spec, origin=origin or Origin(steps, time.time_ns()))


def uploaded_matrix_spec(first: Packet[CreateEmbeddingRequest]) -> Spec:
    """The specification that the first message of a matrix's upload gives."""
    head, rows = first.head, first.required("rows")
    if not head.spec.quantization:
        settings = settings_from_message(head.settings)
        spec = matrix_spec(dtype_of(rows), rows.shape, mutable=head.mutable, settings=settings)
        return replace(spec, origin=origin_in(head.spec))
    spec = spec_from_message(head.spec)
    spec.check_kind(Kind.EMBEDDING)
    matrix = matrix_spec(DType.FLOAT32, (0, *spec.fields[0].shape), mutable=False)
    quantized = matrix.of_copy(mutable=False, quantization=spec.quantization)
    return replace(quantized, origin=spec.origin)
