"""The Catalog service."""

from contextlib import ExitStack

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.names import checked_container, checked_name
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.descriptions import describe
from tensortable_server.rpc.replies import Replies
from tensortable_server.rpc.routes import Route, unary, write


class CatalogCalls:
    def __init__(self, catalog: Catalog, replies: Replies) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            write(methods.CREATE, self.create, replies),
            unary(methods.DESCRIBE, self.describe),
            unary(methods.LIST_RESOURCES, self.list_resources),
            unary(methods.LIST_CONTAINERS, self.list_containers),
            write(methods.DELETE, self.delete, replies),
            write(methods.RESET, self.reset, replies),
            write(methods.PUBLISH, self.publish, replies),
        ]

    async def create(self, request: Packet[pb.CreateRequest]) -> Packet[Description]:
        destination = request.head.destination
        container = self._catalog.check_destination(destination)
        spec = spec_from_message(request.head.spec)

        async def settle_for(occupant: Resource) -> None:
            if occupant.spec != spec:
                raise InvalidArgumentError(
                    f"{quoted(destination.name)} in container {quoted(container)} already exists "
                    f"as a {occupant.spec}; asked for a {spec}",
                    Reason.SPEC_MISMATCH,
                )

        resource = Resource(container, spec, _empty_contents(spec))
        with resource.held():
            found = await self._catalog.add(destination, resource, settle_for)
            return Packet(await describe(found, destination.name))

    async def describe(self, request: Packet[pb.DescribeRequest]) -> Packet[Description]:
        ref = request.head.resource
        return Packet(await describe(self._catalog.resolve(ref), ref.name))

    async def list_resources(
        self, request: Packet[pb.ListResourcesRequest]
    ) -> Packet[pb.ListResourcesResponse]:
        names = dict(self._catalog.names_in(checked_container(request.head.container)))
        with ExitStack() as holds:
            for resource in names.values():
                holds.enter_context(resource.held())
            described = [await describe(names[name], name) for name in sorted(names)]
        return Packet(pb.ListResourcesResponse(resources=described))

    async def list_containers(
        self, request: Packet[pb.ListContainersRequest]
    ) -> Packet[pb.ListContainersResponse]:
        return Packet(pb.ListContainersResponse(containers=self._catalog.containers()))

    async def delete(self, request: Packet[pb.DeleteRequest]) -> Packet[Done]:
        head = request.head
        container, name = checked_container(head.container), checked_name(head.name)
        await self._catalog.delete(container, name, head.uid)
        return Packet(Done())

    async def reset(self, request: Packet[pb.ResetRequest]) -> Packet[Done]:
        await self._catalog.reset(checked_container(request.head.container))
        return Packet(Done())

    async def publish(self, request: Packet[pb.PublishRequest]) -> Packet[Done]:
        head = request.head
        await self._catalog.publish(checked_container(head.container), head.names, head.expect)
        return Packet(Done())


def _empty_contents(spec: Spec) -> Contents | None:
    if spec.kind is Kind.EMBEDDING:
        raise InvalidArgumentError("CreateEmbedding makes an embedding", Reason.WRONG_KIND)
    if spec.kind is Kind.MAP:
        return MapContents()
    return TableContents.empty(spec) if spec.mutable else None
