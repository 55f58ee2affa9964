"""Builds the Description messages of resources."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack

from tensortable_core import limits
from tensortable_core.errors import DataLossError, Reason, ResourceExhaustedError
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.stored import seed_of
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.settings import NO_PROGRESS
from tensortable_core.wire.specs import progress_to_message, spec_to_message
from tensortable_server.resources.resource import Resource

# Describing this much takes a few milliseconds, after which other calls get a turn.
_BYTES_PER_TURN = 16 * limits.KIB


async def describe(resource: Resource, name: str) -> Description:
    def now() -> Description:
        contents, unusable = resource.contents, resource.unusable
        if not isinstance(unusable, DataLossError):
            resource.check_usable()
        size = contents.size if contents else 0
        progress = resource.progress
        return Description(
            container=resource.container,
            name=name,
            uid=resource.uid,
            spec=spec_to_message(resource.spec),
            spec_id=resource.spec.id,
            size=contents.count() if isinstance(contents, RowContents) else size,
            nbytes=contents.nbytes if contents else 0,
            refcount=resource.references,
            initialized=bool(contents or unusable),
            hits=resource.hits,
            misses=resource.misses,
            contents_id=seed_of(contents)
            if isinstance(contents, RowContents) and not resource.spec.mutable
            else 0,
            damage=str(unusable or ""),
            progress=None if progress == NO_PROGRESS else progress_to_message(progress),
        )

    with resource.held():
        return await resource.read(resource.expiry_cost, now)


async def describe_all(named: Sequence[tuple[Resource, str]]) -> list[Description]:
    """Describes resources under these names, within the limit on a listing's size."""
    described, size = [], 0
    with ExitStack() as holds:
        for resource in {resource for resource, _ in named}:
            holds.enter_context(resource.held())
        for resource, name in named:
            described.append(await describe(resource, name))
            before, size = size, size + described[-1].ByteSize()
            if size > limits.MAX_LISTING_BYTES:
                raise ResourceExhaustedError(
                    f"the descriptions of {len(named):,} resources are over the limit of "
                    f"{limits.format_bytes(limits.MAX_LISTING_BYTES)}",
                    Reason.ANSWER_TOO_LARGE,
                )
            if size // _BYTES_PER_TURN > before // _BYTES_PER_TURN:
                await asyncio.sleep(0)
    return described
