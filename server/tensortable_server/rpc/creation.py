"""The last step of every call that makes a resource."""

from collections.abc import Awaitable, Callable

from tensortable_core.proto.resource_pb2 import Description, Destination, WriteId
from tensortable_core.wire.codec import Packet
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.descriptions import describe


async def add_to_catalog(
    catalog: Catalog,
    write_id: WriteId,
    destination: Destination,
    resource: Resource,
    settle_for: Callable[[Resource], Awaitable[None]] | None,
) -> Packet[Description]:
    """See Catalog.add."""
    # Made beforehand, as it is stored with the name.
    reply = await describe(resource, destination.name)
    reply.refcount = 1
    found = await catalog.add(destination, resource, settle_for, receipt_for(write_id, reply))
    return Packet(reply if found is resource else await describe(found, destination.name))
