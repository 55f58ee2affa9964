"""The Catalog service, and the descriptions of resources that other calls reply with too."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack

from tensortable_core import limits
from tensortable_core.errors import (
    DataLossError,
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
)
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.contents import Contents, seed_of
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.matching import check_matches, differences
from tensortable_core.names import checked_container, checked_container_to_reset, checked_name
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Done, WriteId
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import spec_from_message, spec_to_message
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Route, unary, write
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources.resource import Resource

# Describing this much takes a few milliseconds, after which other calls get a turn.
_BYTES_PER_TURN = 16 * limits.KIB


class CatalogCalls:
    """Creates, describes, lists, deletes and publishes resources."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            write(methods.CREATE, self.create, deduplicator),
            unary(methods.DESCRIBE, self.describe),
            unary(methods.LIST_RESOURCES, self.list_resources),
            unary(methods.LIST_CONTAINERS, self.list_containers),
            write(methods.DELETE, self.delete, deduplicator),
            write(methods.RESET, self.reset, deduplicator),
            write(methods.PUBLISH, self.publish, deduplicator),
        ]

    async def create(self, request: Packet[pb.CreateRequest]) -> Packet[Description]:
        """Makes an empty table or map, or gives the one that has the name and specification."""
        destination = request.head.destination
        container = self._catalog.check_destination(destination)
        spec = spec_from_message(request.head.spec)
        if spec.kind is Kind.EMBEDDING:
            raise InvalidArgumentError("CreateEmbedding makes an embedding", Reason.WRONG_KIND)

        async def check_occupant(occupant: Resource) -> None:
            now = occupant.progress.settings if occupant.contents else occupant.spec.settings
            check_matches(container, destination.name, differences(occupant.spec, now, spec))

        if occupant := self._catalog.occupant(destination):
            await check_occupant(occupant)
            return Packet(await describe(occupant, destination.name))
        with self._catalog.new_resource(destination, spec).held() as resource:
            resource.replace(_empty_contents(resource))
            write_id = request.head.write_id
            return await add_to_catalog(
                self._catalog, write_id, destination, resource, check_occupant
            )

    async def describe(self, request: Packet[pb.DescribeRequest]) -> Packet[Description]:
        ref = request.head.resource
        resource = self._catalog.resolve(ref)
        description = await describe(resource, ref.name)
        self._add_references(description, resource)
        return Packet(description)

    def _add_references(self, description: Description, resource: Resource) -> None:
        description.names.extend(self._catalog.names_of(resource))
        description.holders.extend(self._catalog.leases.holders_of(resource))

    async def list_resources(
        self, request: Packet[pb.ListResourcesRequest]
    ) -> Packet[pb.ListResourcesResponse]:
        names = self._catalog.names_in(container := checked_container(request.head.container))
        named = [(names[name], name) for name in sorted(names)]
        if request.head.with_unnamed:
            named += ((resource, "") for resource in self._catalog.unnamed_in(container))
        described, seen = await describe_all(named), set()
        for (resource, _), description in zip(named, described, strict=True):
            if resource not in seen:
                seen.add(resource)
                self._add_references(description, resource)
        return Packet(pb.ListResourcesResponse(resources=described))

    async def list_containers(
        self, request: Packet[pb.ListContainersRequest]
    ) -> Packet[pb.ListContainersResponse]:
        containers = self._catalog.containers(with_unnamed=request.head.with_unnamed)
        return Packet(pb.ListContainersResponse(containers=containers))

    async def delete(self, request: Packet[pb.DeleteRequest]) -> Packet[Done]:
        head = request.head
        container, name = checked_container(head.container), checked_name(head.name)
        await self._catalog.delete(container, name, head.uid, receipt_for(head.write_id, Done()))
        return Packet(Done())

    async def reset(self, request: Packet[pb.ResetRequest]) -> Packet[Done]:
        receipt = receipt_for(request.head.write_id, Done())
        await self._catalog.reset(checked_container_to_reset(request.head.container), receipt)
        return Packet(Done())

    async def publish(self, request: Packet[pb.PublishRequest]) -> Packet[Done]:
        head = request.head
        container, receipt = checked_container(head.container), receipt_for(head.write_id, Done())
        await self._catalog.publish(
            container, head.names, head.expect, receipt, replace=head.replace
        )
        return Packet(Done())


def _empty_contents(resource: Resource) -> Contents | None:
    if resource.spec.kind is Kind.MAP:
        return MapContents(meter=resource.budget.charge)
    if not resource.spec.mutable:
        return None
    table = TableContents.empty(resource.spec)
    table.resume(Progress(resource.spec.settings), Workspace())
    table.start_expiry(Workspace())
    return table


async def add_to_catalog(
    catalog: Catalog,
    write_id: WriteId,
    destination: Destination,
    resource: Resource,
    check_occupant: Callable[[Resource], Awaitable[None]] | None,
) -> Packet[Description]:
    """Gives a new resource its name or pin, as Catalog.add does, and gives the reply."""
    # Made beforehand, as it is stored with the name.
    reply = await describe(resource, destination.name)
    reply.refcount = 1
    found = await catalog.add(destination, resource, check_occupant, receipt_for(write_id, reply))
    return Packet(reply if found is resource else await describe(found, destination.name))


async def describe(resource: Resource, name: str) -> Description:
    """Describes a resource under this name. It raises while the resource is being loaded."""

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
            last_write=resource.last_write if resource.spec.mutable else 0,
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
