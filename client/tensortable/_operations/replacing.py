"""What an upload keeps of the resource that it replaces."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tensortable._session import Context
from tensortable_core.errors import InvalidArgumentError, NotFoundError
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.specs import progress_from_message, spec_from_message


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
    now = spec.settings
    if replaced:
        try:
            spec = replace(spec, initializer=spec.initializer or replaced.spec.initializer)
            if mutable:
                spec, now = replace(spec, settings=replaced.spec.settings), replaced.settings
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
