"""Specifications to and from their message."""

from enum import Enum
from typing import Any

from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_RECORD_FIELDS
from tensortable_core.proto import resource_pb2
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.training import (
    initializer_from_message,
    initializer_to_message,
    settings_from_message,
    settings_to_message,
)


def enum_number(member: Enum) -> Any:
    """The generated stubs ask for their own enum types, which are plain integers when run."""
    return member.value


def spec_to_message(spec: Spec) -> resource_pb2.Spec:
    return resource_pb2.Spec(
        kind=enum_number(spec.kind),
        key_dtype=enum_number(spec.key_dtype) if spec.kind is Kind.TABLE else None,
        fields=[
            resource_pb2.Field(name=field.name, dtype=enum_number(field.dtype), shape=field.shape)
            for field in spec.fields
        ],
        mutable=spec.mutable,
        initializer=initializer_to_message(spec.initializer),
        settings=settings_to_message(spec.settings),
    )


def spec_from_message(message: resource_pb2.Spec) -> Spec:
    """A specification from the wire, checked."""
    try:
        kind = Kind(message.kind)
    except ValueError:
        raise InvalidArgumentError(
            f"unknown kind number {message.kind}", Reason.BAD_ARGUMENT
        ) from None
    # Spec would refuse them too, but only after each had been converted.
    if len(message.fields) > MAX_RECORD_FIELDS:
        raise InvalidArgumentError(
            f"a row must have 1 to {MAX_RECORD_FIELDS:,} fields; got {len(message.fields):,}",
            Reason.BAD_ARGUMENT,
        )
    key_dtype = dtype_from_number(message.key_dtype) if kind is Kind.TABLE else DType.INT64
    fields = tuple(
        Field(field.name, dtype_from_number(field.dtype), tuple(field.shape))
        for field in message.fields
    )
    has_initializer = message.HasField("initializer")
    initializer = initializer_from_message(message.initializer) if has_initializer else None
    settings = settings_from_message(message.settings)
    return Spec(kind, key_dtype, fields, message.mutable, initializer, settings)
