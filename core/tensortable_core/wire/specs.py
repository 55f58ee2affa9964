"""Specifications, settings and progress, to and from their messages."""

from collections.abc import Sequence
from dataclasses import fields
from enum import Enum
from typing import Any, TypeVar, get_args

from tensortable_core.column_types import Struct, check_type_names, parse_type, type_name
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.initializers import Initializer
from tensortable_core.limits import MAX_RECORD_FIELDS
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto import resource_pb2
from tensortable_core.proto import training_pb2 as pb
from tensortable_core.proto.tensor_pb2 import DTYPE_PACKED
from tensortable_core.settings import NO_PROGRESS, NO_SETTINGS, Progress, Settings
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.codec import optional_field

E = TypeVar("E", bound=Enum)
# Each class is the member of a oneof that has its name, and has the same fields.
_CLASSES = {cls.__name__.lower(): cls for cls in get_args(Initializer | Optimizer)}
# A step count or a horizon up to this can still grow without overflowing.
_MAX_COUNT = 3 << 61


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


def spec_to_message(spec: Spec) -> resource_pb2.Spec:
    return resource_pb2.Spec(
        kind=enum_number(spec.kind),
        key_dtype=enum_number(spec.key_dtype) if spec.kind is Kind.TABLE else None,
        fields=map(field_to_message, spec.fields),
        mutable=spec.mutable,
        initializer=_as_oneof(spec.initializer),
        settings=settings_to_message(spec.settings),
        key_type=str(spec.key_type or ""),
        key_name=spec.key_name,
        event_time=spec.event_time,
        value_name=spec.value_name,
    )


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
        _from_oneof(message.initializer) if message.HasField("initializer") else None,
        settings_from_message(message.settings),
        key_type,
        message.key_name,
        message.event_time,
        message.value_name,
    )


def _as_oneof(value: Initializer | Optimizer | None) -> Any:
    """The value as a dict, which protobuf takes in place of its message."""
    return value and {type(value).__name__.lower(): vars(value)}


def _from_oneof(message: pb.Initializer | pb.Optimizer) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:
        what = message.DESCRIPTOR.name.lower()
        raise InvalidArgumentError(f"the {what} is of an unknown kind", Reason.BAD_ARGUMENT)
    cls, given = _CLASSES[kind], getattr(message, kind)
    return cls(**{field.name: getattr(given, field.name) for field in fields(cls)})


def settings_to_message(settings: Settings) -> pb.Settings | None:
    if settings == NO_SETTINGS:
        return None
    optimizer = _as_oneof(settings.optimizer)
    return pb.Settings(optimizer=optimizer, ttl=settings.ttl, max_rows=settings.max_rows)


def settings_from_message(message: pb.Settings) -> Settings:
    if not message.ByteSize():
        return NO_SETTINGS
    return Settings(
        _from_oneof(message.optimizer) if message.HasField("optimizer") else None,
        optional_field(message, "ttl"),
        optional_field(message, "max_rows"),
    )


def progress_to_message(progress: Progress) -> pb.Progress:
    settings = settings_to_message(progress.settings)
    return pb.Progress(settings=settings, steps=progress.steps, horizon=progress.horizon)


def progress_from_message(message: pb.Progress) -> Progress:
    if not message.ByteSize():
        return NO_PROGRESS
    if message.steps > _MAX_COUNT or not 0 <= message.horizon <= _MAX_COUNT:
        raise InvalidArgumentError(
            f"the step count {message.steps} or the horizon {message.horizon} is out of range",
            Reason.BAD_VALUE,
        )
    return Progress(settings_from_message(message.settings), message.steps, message.horizon)
