"""The steps that the calls which make a resource share."""

from collections.abc import Awaitable, Callable
from functools import partial

from tensortable_core.kernels.rows import RowContents
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, WriteId
from tensortable_core.proto.tables_pb2 import CreateTableRequest
from tensortable_core.settings import Progress
from tensortable_core.shared_errors import REPLACE
from tensortable_core.spec import Spec
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.training import progress_from_message
from tensortable_server import work
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.descriptions import describe
from tensortable_server.catalog.catalog import Catalog, name_taken
from tensortable_server.receipts import receipt_for
from tensortable_server.resources.builder import ContentsBuilder
from tensortable_server.resources.resource import Resource


async def create_filled(
    catalog: Catalog,
    deduplicator: Deduplicator,
    write_id: WriteId,
    destination: Destination,
    spec: Spec,
    fill: Callable[[ContentsBuilder], Awaitable[RowContents]],
    *,
    replace: bool,
    resumed: Progress | None = None,
) -> Packet[Description]:
    """Makes a table or an embedding, which reaches its destination only once it is whole."""

    def check_could_be_the_same(occupant: Resource) -> None:
        if occupant.spec != spec or spec.mutable or occupant.unusable or not occupant.contents:
            raise name_taken(occupant, destination.name, REPLACE)

    async def check_occupant(occupant: Resource) -> None:
        check_could_be_the_same(occupant)
        if not await work.in_thread(partial(resource.rows().same_as, occupant.rows())):
            raise name_taken(occupant, destination.name, f"its rows differ; {REPLACE}")

    async def commit() -> Packet[Description]:
        await builder.commit(contents, None)
        check = None if replace else check_occupant
        return await add_to_catalog(catalog, write_id, destination, resource, check)

    # The commit checks this again. Checking now saves an upload that would be refused.
    if (occupant := catalog.occupant(destination)) and not replace:
        check_could_be_the_same(occupant)
    with catalog.new_resource(destination, spec).held() as resource:
        if destination.name or destination.to_be_published:
            await catalog.store.create_folder(resource)
        async with ContentsBuilder(resource) as builder:
            builder.resumed = resumed
            contents = await fill(builder)
            return await deduplicator.once(write_id, Description, commit)


def resumed_from(spec: Spec, head: CreateTableRequest | CreateEmbeddingRequest) -> Progress | None:
    """The progress of an upload whose rows come with their state."""
    if not head.HasField("progress"):
        return None
    progress = progress_from_message(head.progress)
    spec.check_settings(progress.settings)
    return progress if spec.mutable else None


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
