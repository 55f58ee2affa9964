"""Initializers, settings and progress, to and from their messages."""

from dataclasses import fields
from typing import Any, get_args

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto import training_pb2 as pb
from tensortable_core.settings import NO_PROGRESS, NO_SETTINGS, Progress, Settings
from tensortable_core.wire.codec import optional_field

# Each class is the member of a oneof that has its name, and has the same fields.
_CLASSES = {cls.__name__.lower(): cls for cls in get_args(Initializer | Optimizer)}
# A step count or a horizon up to this can still grow without overflowing.
_MAX_COUNT = 3 << 61


def as_oneof(value: Initializer | Optimizer | None) -> Any:
    """The value as a dict, which protobuf takes in place of its message."""
    return value and {type(value).__name__.lower(): vars(value)}


def from_oneof(message: pb.Initializer | pb.Optimizer) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:
        what = message.DESCRIPTOR.name.lower()
        raise InvalidArgumentError(f"the {what} is of an unknown kind", Reason.BAD_ARGUMENT)
    cls, given = _CLASSES[kind], getattr(message, kind)
    return cls(**{field.name: getattr(given, field.name) for field in fields(cls)})


def settings_to_message(settings: Settings) -> pb.Settings | None:
    if settings == NO_SETTINGS:
        return None
    optimizer = as_oneof(settings.optimizer)
    return pb.Settings(optimizer=optimizer, ttl=settings.ttl, max_rows=settings.max_rows)


def settings_from_message(message: pb.Settings) -> Settings:
    if not message.ByteSize():
        return NO_SETTINGS
    return Settings(
        from_oneof(message.optimizer) if message.HasField("optimizer") else None,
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
