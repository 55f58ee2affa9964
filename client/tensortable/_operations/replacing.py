"""What an upload keeps of the resource that it replaces."""

from __future__ import annotations

import dataclasses

from tensortable._session import Context
from tensortable_core.errors import InvalidArgumentError, NotFoundError
from tensortable_core.names import checked_name
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.specs import spec_from_message
from tensortable_core.wire.training import progress_from_message


def present_spec(context: Context, container: str, name: str | None) -> Spec | None:
    """The specification of what has the name, with the settings that it has now."""
    if name is None:
        return None
    ref = Ref(container=container, name=checked_name(name))
    request = DescribeRequest(resource=ref, without_waiting=True)
    try:
        description = (context.ask(methods.DESCRIBE, request)).head
    except NotFoundError:
        return None
    spec = spec_from_message(description.spec)
    if description.damage and not description.HasField("progress"):
        return spec
    if len(description.unreached_shards) == (description.shards or 1):
        return spec
    return dataclasses.replace(spec, settings=progress_from_message(description.progress).settings)


def spec_to_upload(
    spec: Spec,
    replaced: Spec | None,
    *,
    mutable: bool | None,
    optimizer: Optimizer | None = None,
    is_resumed: bool = False,
) -> Spec:
    """The rows' specification, with what the caller gave and otherwise what `replaced` has.

    A checkpoint that `is_resumed` has settings of its own.
    """
    if replaced and replaced.kind is not spec.kind:
        replaced = None
    if mutable is None:
        mutable = (replaced or spec).mutable
    spec = dataclasses.replace(spec, mutable=True) if mutable else spec.as_static()
    if replaced and not is_resumed:
        try:
            spec = dataclasses.replace(
                spec,
                initializer=spec.initializer or replaced.initializer,
                settings=replaced.settings if mutable else spec.settings,
            )
        except InvalidArgumentError as error:
            raise error.about(
                f"the rows cannot keep the settings of the {replaced} that they replace (to drop "
                "those, delete it first or publish over it)"
            ) from None
    settings = dataclasses.replace(spec.settings, optimizer=optimizer or spec.settings.optimizer)
    return dataclasses.replace(spec, settings=settings)
