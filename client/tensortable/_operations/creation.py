"""Making resources, and what an upload keeps of the resource that it replaces."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tensortable._arguments import checked_flag
from tensortable._arrays.inputs import to_natural
from tensortable._errors import about
from tensortable._operations.target import Target
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable._transport.calls import Call, unary
from tensortable_core.arrays import dtype_of
from tensortable_core.errors import (
    AlreadyExistsError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
)
from tensortable_core.initializers import Initializer
from tensortable_core.kernels.matrix import matrix_spec
from tensortable_core.matching import check_matches, differences
from tensortable_core.names import label
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.catalog_pb2 import CreateRequest, DescribeRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, Pin, Ref
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import spec_from_message, spec_to_message


def make(
    context: Context, destination: Destination, call: Call[Packet[Description]]
) -> tuple[Target, Description]:
    """Runs a call that makes a resource. A destination with no name gets a new pin first.

    `destination` must be the very message that the call will send.
    """
    if destination.name:
        description = context.call(call).head
        return Target.of(context, description), description

    def under_pin(pins: list[Pin]) -> Description:
        destination.pin.CopyFrom(pins[0])
        return context.call(call).head

    description, (owned,) = context.connection.pins.with_new(1, under_pin, context.deadline)
    return Target.of(context, description, owned), description


def make_with(context: Context, method: methods.Method[Any, Description], request: Any) -> Target:
    """Makes a resource with one request, which has the destination in it."""
    return make(context, request.destination, unary(method, request))[0]


def create(context: Context, destination: Destination, spec: Spec) -> Target:
    """Finds the resource that has the name, or makes an empty one."""
    request = CreateRequest(destination=destination, spec=spec_to_message(spec))
    return make_with(context, methods.CREATE, request)


def create_embedding(
    context: Context,
    destination: Destination,
    matrix: Any,
    *,
    mutable: bool | None,
    optimizer: Optimizer | None,
    replace: bool,
    exist_ok: bool,
) -> Target:
    """Uploads a matrix."""
    mutable = None if mutable is None else checked_flag(mutable, "mutable")
    replace, exist_ok = checked_flags(replace=replace, exist_ok=exist_ok)
    replaced = occupant(context, destination) if replace else None
    with about(label(Kind.EMBEDDING, destination.container, destination.name or None)):
        array = to_natural(matrix, "matrix")
        spec = matrix_spec(dtype_of(array), array.shape, mutable=False)
        spec, progress = inherited(
            spec, None, replaced, mutable=mutable, optimizer=Settings(optimizer).optimizer
        )
    parts = uploads.parts_of([array])
    upload = uploads.create(destination, spec, parts, replace=replace, progress=progress)
    create = partial(make, context, destination, upload)
    return (
        find_or(create, context, destination, spec, lambda: len(array)) if exist_ok else create()
    )[0]


def checked_flags(*, replace: bool, exist_ok: bool) -> tuple[bool, bool]:
    if checked_flag(replace, "replace") & checked_flag(exist_ok, "exist_ok"):
        raise InvalidArgumentError("give replace or exist_ok, not both", Reason.BAD_ARGUMENT)
    return bool(replace), bool(exist_ok)


def find_or(
    create: Callable[[], tuple[Target, Description]],
    context: Context,
    destination: Destination,
    spec: Spec,
    count_rows: Callable[[], int],
) -> tuple[Target, Description]:
    """The mutable resource that has the name, if it is the one asked for, or else a new one.

    A static resource needs no such step, as its upload is compared with the rows that are there.
    """
    if not (spec.mutable and destination.name):
        return create()
    ref = Ref(container=destination.container, name=destination.name)
    while True:
        with suppress(NotFoundError):
            found = context.ask(methods.DESCRIBE, DescribeRequest(resource=ref)).head
            break
        # Another process may get there first.
        with suppress(AlreadyExistsError):
            return create()
    if found.damage:
        raise DataLossError(found.damage, Reason.DAMAGED)
    now = progress_from_message(found.progress).settings
    pairs = differences(spec_from_message(found.spec), now, spec)
    pairs["shards"] = (found.shards or 1, destination.shards or found.shards or 1)
    if spec.kind is Kind.EMBEDDING and "" not in pairs:
        pairs["rows"] = (found.size, count_rows())
    check_matches(destination.container, destination.name, pairs)
    return Target.of(context, found), found


class Replaced(NamedTuple):
    """A resource's specification, with the settings of its creation, and its settings now."""

    spec: Spec
    settings: Settings


def occupant(context: Context, destination: Destination) -> Replaced | None:
    """What has the name, even if some of its shards are down."""
    if not destination.name:
        return None
    ref = Ref(container=destination.container, name=destination.name)
    try:
        request = DescribeRequest(resource=ref, without_waiting=True)
        description = context.ask(methods.DESCRIBE, request).head
    except NotFoundError:
        return None
    spec = spec_from_message(description.spec)
    is_down = len(description.unreached_shards) == (description.shards or 1)
    if is_down or (description.damage and not description.HasField("progress")):
        return Replaced(spec, spec.settings)
    return Replaced(spec, progress_from_message(description.progress).settings)


def inherited(
    spec: Spec,
    progress: Progress | None,
    replaced: Replaced | None,
    *,
    mutable: bool | None,
    optimizer: Optimizer | None,
    initializer: Initializer | None = None,
) -> tuple[Spec, Progress | None]:
    """What to upload: what the caller gave, else what a checkpoint has, else what is replaced.

    `progress` is a checkpoint's. The result's is None if the rows start with spec.settings.
    """
    if replaced and replaced.spec.kind is not spec.kind:
        replaced = None
    if mutable is None:
        mutable = spec.mutable or bool(replaced and replaced.spec.mutable)
    spec = replace(spec, mutable=True) if mutable else spec.as_static()
    if progress:
        return spec, progress if mutable else None
    spec, now = replace(spec, initializer=initializer or spec.initializer), spec.settings
    if replaced:
        try:
            spec = replace(spec, initializer=spec.initializer or replaced.spec.initializer)
            if mutable:
                spec, now = (replace(spec, settings=replaced.spec.settings), replaced.settings)
                spec.check_settings(now)
        except InvalidArgumentError as error:
            raise error.about(
                f"the rows cannot keep the settings of the {replaced.spec} that they replace (to "
                "drop those, delete it first or publish over it)"
            ) from None
    if optimizer:
        spec = replace(spec, settings=replace(spec.settings, optimizer=optimizer))
        now = replace(now, optimizer=optimizer)
    return spec, None if now == spec.settings else Progress(now)
