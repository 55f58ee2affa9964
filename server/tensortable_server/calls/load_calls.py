"""The Loads service: a table's upload in parts, from many writers."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial

from tensortable_core import shared_errors
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.proto import loads_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.proto.tables_pb2 import FillRequest
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.specs import spec_from_message
from tensortable_server import work
from tensortable_server.calls.catalog_calls import add_to_catalog
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.fill_calls import checked_rows, create_table
from tensortable_server.calls.routes import Requests, upload, write
from tensortable_server.catalog.catalog import Catalog, name_taken
from tensortable_server.resources.load_parts import LoadParts
from tensortable_server.resources.resource import Resource


class LoadCalls:
    """Sets a load's uploads aside, and at its commit replays the chosen ones as one upload.

    The parts belong to a static table that never gets rows, so they are freed as any resource is.
    """

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self.routes = [
            write(methods.OPEN_LOAD, self.open, deduplicator),
            upload(methods.WRITE_PART, self.write_part, deduplicator),
            # It uses up the parts, so it must go on when its caller's connection breaks.
            write(methods.COMMIT_LOAD, self.commit, deduplicator),
        ]

    async def open(self, request: Packet[pb.OpenLoadRequest]) -> Packet[Description]:
        catalog, head = self._catalog, request.head
        destination = head.destination
        if destination.name:
            raise shared_errors.load_needs_a_pin()
        container = catalog.check_destination(destination)
        spec = spec_from_message(head.spec)
        spec.check_kind(Kind.TABLE)
        if not head.replace and (occupant := catalog.names_in(container).get(head.name)):
            raise name_taken(occupant, head.name, shared_errors.REPLACE)

        async def refuse(occupant: Resource) -> None:
            raise name_taken(occupant, destination.name, "a shard takes one load")

        with catalog.new_resource(destination, spec.as_static()).held() as holder:
            await catalog.store.create_folder(holder)
            files = holder.persistence.files if holder.persistence else None
            holder.load_parts = LoadParts(spec, catalog.budget, files)
            return await add_to_catalog(catalog, head.write_id, destination, holder, refuse)

    async def write_part(
        self, first: Packet[FillRequest], requests: Requests[FillRequest]
    ) -> Packet[Done]:
        async def messages() -> AsyncIterator[tuple[int, Pieces]]:
            async for request in requests:
                _parts_of(holder)
                if request.arrays:
                    yield await work.in_thread(partial(_checked_message, parts.spec, request))

        with self._catalog.resolve(first.head.table).held() as holder:
            parts = _parts_of(holder)
            await parts.add(first.head.part, messages())
        return Packet(Done())

    async def commit(self, request: Packet[pb.CommitLoadRequest]) -> Packet[Description]:
        head = request.head

        async def replayed() -> AsyncGenerator[Packet[FillRequest], None]:
            async for message in parts.drain(head.parts):
                # Otherwise nothing could stop a long commit.
                if not holder.references:
                    raise shared_errors.load_ended()
                yield await work.run(len(message), partial(decode, FillRequest, message))

        with self._catalog.resolve(head.load).held() as holder:
            parts = _parts_of(holder)
            parts.is_open = False
            try:
                counts = parts.row_counts(head.parts)
                async with aclosing(replayed()) as requests:
                    return await create_table(self._catalog, head, parts.spec, requests)
            except TensorTableError as error:
                if error.reason in (Reason.DUPLICATE_KEY, Reason.CONFLICTING_VALUES):
                    raise shared_errors.in_parts(error, counts) from None
                raise
            finally:
                parts.close()


def _parts_of(holder: Resource) -> LoadParts:
    if not (holder.references and holder.load_parts and holder.load_parts.is_open):
        raise shared_errors.load_ended()
    return holder.load_parts


def _checked_message(spec: Spec, request: Packet[FillRequest]) -> tuple[int, Pieces]:
    """Checks a request now, so that its writer gets any error. Gives its rows, and its bytes."""
    return len(checked_rows(spec, request)[0]), encode(request)
