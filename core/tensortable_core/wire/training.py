"""Initializers, optimizers, settings and progress, to and from their messages."""

from dataclasses import fields
from typing import Any, get_args

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto import training_pb2 as pb
from tensortable_core.settings import NO_PROGRESS, NO_SETTINGS, Progress, Settings

# Each class is the member of a oneof that has its name, and has the same fields.
_CLASSES = {cls.__name__.lower(): cls for cls in get_args(Initializer | Optimizer)}
# Leaves room to count on from there.
_MAX_COUNT = 3 << 61


def _as_oneof(value: Initializer | Optimizer | None) -> Any:
    return value and {type(value).__name__.lower(): vars(value)}


def _from_oneof(message: pb.Initializer | pb.Optimizer) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:
        what = message.DESCRIPTOR.name.lower()
        raise InvalidArgumentError(f"the {what} is of an unknown kind", Reason.BAD_ARGUMENT)
    cls, given = _CLASSES[kind], getattr(message, kind)
    return cls(**{field.name: getattr(given, field.name) for field in fields(cls)})


def initializer_to_message(initializer: Initializer | None) -> pb.Initializer | None:
    return pb.Initializer(**_as_oneof(initializer)) if initializer else None


def initializer_from_message(message: pb.Initializer) -> Initializer:
    initializer: Initializer = _from_oneof(message)
    return initializer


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
        message.ttl if message.HasField("ttl") else None,
        message.max_rows if message.HasField("max_rows") else None,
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
