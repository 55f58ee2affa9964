"""The Embeddings service."""

from functools import partial

from tensortable_core.arrays import Array, dtype_of
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.matrix import MatrixContents, checked_update, matrix_spec
from tensortable_core.kernels.readings import Lookup, Reading
from tensortable_core.proto import embeddings_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server import work
from tensortable_server.catalog.catalog import Catalog, name_taken
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.answers import answer_in_parts, checked, whole_answer
from tensortable_server.rpc.descriptions import describe
from tensortable_server.rpc.replies import Replies
from tensortable_server.rpc.routes import Requests, Responses, Route, download, unary, upload, write

_REMEDY = "pass replace=True to take it over"


class EmbeddingCalls:
    def __init__(self, catalog: Catalog, replies: Replies) -> None:
        self._catalog = catalog
        self._replies = replies
        self.routes: list[Route] = [
            upload(methods.CREATE_EMBEDDING, self.create, replies),
            unary(methods.EMBEDDING_LOOKUP, self.lookup),
            download(methods.STREAM_EMBEDDING_LOOKUP, self.stream_lookup),
            write(methods.UPDATE, self.update, replies),
        ]

    async def create(
        self, first: Packet[pb.CreateEmbeddingRequest], parts: Requests[pb.CreateEmbeddingRequest]
    ) -> Packet[Description]:
        head, rows = first.head, first.required("rows")
        name, container = head.destination.name, self._catalog.check_destination(head.destination)
        spec = matrix_spec(dtype_of(rows), rows.shape, mutable=head.mutable)

        def could_be_the_same(occupant: Resource) -> bool:
            return occupant.spec == spec and not spec.mutable

        # Checked again at the end. This one only spares a doomed upload.
        occupant = self._catalog.occupant(head.destination)
        if occupant and not head.replace and not could_be_the_same(occupant):
            raise name_taken(occupant, name, _REMEDY)
        contents = await _receive_matrix(spec, parts)

        async def settle_for(occupant: Resource) -> None:
            if not could_be_the_same(occupant):
                raise name_taken(occupant, name, _REMEDY)
            if not await work.in_thread(
                partial(contents.same_as, occupant.contents_as(MatrixContents))
            ):
                raise name_taken(occupant, name, f"its rows differ; {_REMEDY}")

        async def commit() -> Packet[Description]:
            resource = Resource(container, spec, contents)
            with resource.held():
                found = await self._catalog.add(
                    head.destination, resource, None if head.replace else settle_for
                )
                return Packet(await describe(found, name))

        return await self._replies.once(head.write_id, Description, commit)

    async def lookup(
        self, request: Packet[pb.EmbeddingLookupRequest]
    ) -> Packet[pb.EmbeddingLookupResponse]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            reading = await _lookup_reading(embedding, request)
            rows = await whole_answer(embedding, reading, "use StreamEmbeddingLookup")
            return Packet(pb.EmbeddingLookupResponse(), rows=rows)

    async def stream_lookup(
        self, request: Packet[pb.EmbeddingLookupRequest]
    ) -> Responses[pb.EmbeddingLookupResponse]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            async for rows in answer_in_parts(embedding, await _lookup_reading(embedding, request)):
                yield Packet(pb.EmbeddingLookupResponse(), rows=rows)

    async def update(self, request: Packet[pb.UpdateRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            spec, size = embedding.spec, embedding.contents_as(MatrixContents).size
            spec.check_mutable()
            ids, rows = request.required("ids"), request.required("rows")
            change = await checked(request, lambda: checked_update(spec, size, ids, rows))
            async with embedding.writing:
                await embedding.write(change)
        return Packet(Done())


async def _lookup_reading(
    embedding: Resource, request: Packet[pb.EmbeddingLookupRequest]
) -> Reading:
    matrix, ids = embedding.contents_as(MatrixContents), request.required("ids")
    max_norm = request.head.max_norm if request.head.HasField("max_norm") else None
    return await checked(request, lambda: Lookup(matrix, ids, max_norm))


async def _receive_matrix(spec: Spec, parts: Requests[pb.CreateEmbeddingRequest]) -> MatrixContents:
    space = Workspace()
    builder = ColumnsBuilder(spec.fields, space)

    def append(rows: Array) -> None:
        try:
            builder.append([spec.fields[0].checked_rows(rows, rows.shape[:1] or (1,), "rows")])
        except TensorTableError as error:
            raise error.about(f"after row {builder.rows:,} of the matrix") from None

    async for part in parts:
        if (rows := part.optional("rows")) is not None:
            await work.in_thread(partial(append, rows))
    return await work.in_thread(
        lambda: MatrixContents.from_columns(spec, builder.finish(), builder.rows, space)
    )
