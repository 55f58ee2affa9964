"""Initializers, settings and progress, to and from their messages."""

import re
from dataclasses import fields
from typing import Any, get_args

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto import training_pb2 as pb
from tensortable_core.settings import EVICT_NAMES, NO_PROGRESS, NO_SETTINGS, Progress, Settings
from tensortable_core.wire.codec import optional_field

# Each class is the member of a oneof that has its name in snake case, and has the same fields.
_MEMBERS = {
    cls: re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()
    for cls in get_args(Initializer | Optimizer)
}
_CLASSES = {member: cls for cls, member in _MEMBERS.items()}
_COUNTS = ("steps", "horizon", "rounded_adds", "age")
# A count up to this can still grow without overflowing.
_MAX_COUNT = 3 << 61


def as_oneof(value: Initializer | Optimizer | None) -> Any:
    """The value as a dict, which protobuf takes in place of its message."""
    return value and {_MEMBERS[type(value)]: vars(value)}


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
    evict: Any = EVICT_NAMES.index(settings.evict)
    return pb.Settings(
        optimizer=optimizer,
        ttl=settings.ttl,
        max_rows=settings.max_rows,
        evict=evict,
        admit_after=settings.admit_after,
    )


def settings_from_message(message: pb.Settings) -> Settings:
    if not message.ByteSize():
        return NO_SETTINGS
    if not 0 <= message.evict < len(EVICT_NAMES):
        raise InvalidArgumentError(f"unknown evict number {message.evict}", Reason.BAD_ARGUMENT)
    return Settings(
        from_oneof(message.optimizer) if message.HasField("optimizer") else None,
        optional_field(message, "ttl"),
        optional_field(message, "max_rows"),
        evict=EVICT_NAMES[message.evict],
        admit_after=optional_field(message, "admit_after"),
    )


def progress_to_message(progress: Progress) -> pb.Progress:
    settings = settings_to_message(progress.settings)
    return pb.Progress(
        settings=settings,
        steps=progress.steps,
        horizon=progress.horizon,
        rounded_adds=progress.rounded_adds,
        age=progress.age,
        waiting=progress.waiting,
        shards=progress.shards,
    )


def progress_from_message(message: pb.Progress) -> Progress:
    if not message.ByteSize():
        return NO_PROGRESS
    for name in _COUNTS:
        if not 0 <= (count := getattr(message, name)) <= _MAX_COUNT:
            raise InvalidArgumentError(f"{name}={count} is out of range", Reason.BAD_VALUE)
    return Progress(
        settings_from_message(message.settings),
        message.steps,
        message.horizon,
        rounded_adds=message.rounded_adds,
        age=message.age,
        waiting=message.waiting,
        shards=message.shards,
    )
