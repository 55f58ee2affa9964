"""The Embeddings service."""

from functools import partial

from tensortable_core.arrays import Array, dtype_of
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.kernels.matrix import MatrixContents, checked_update, matrix_spec
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.usual import usual_lookup
from tensortable_core.kernels.writes import Store
from tensortable_core.limits import MAX_EMPTY_ROWS
from tensortable_core.proto import embeddings_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.readings import (
    lookup_reading,
)
from tensortable_core.wire.training import settings_from_message
from tensortable_server.calls.answers import (
    answer_at_once,
    answer_in_parts,
    can_answer_at_once,
    checked,
    reading_of,
    whole_answer,
)
from tensortable_server.calls.creation import create_filled, resumed_from
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import (
    Requests,
    Responses,
    Route,
    download,
    unary,
    upload,
    write,
)
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.builder import ContentsBuilder


class EmbeddingCalls:
    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._deduplicator = deduplicator
        self.routes: list[Route] = [
            upload(methods.CREATE_EMBEDDING, self.create, deduplicator),
            unary(methods.EMBEDDING_LOOKUP, self.lookup),
            download(
                methods.STREAM_EMBEDDING_LOOKUP, self.stream_lookup, at_once=self.lookup_at_once
            ),
            write(methods.UPDATE, self.update, deduplicator),
        ]

    async def create(
        self, first: Packet[pb.CreateEmbeddingRequest], parts: Requests[pb.CreateEmbeddingRequest]
    ) -> Packet[Description]:
        head, rows = first.head, first.required("rows")
        settings = settings_from_message(head.settings)
        spec = matrix_spec(dtype_of(rows), rows.shape, mutable=head.mutable, settings=settings)

        async def fill(builder: ContentsBuilder) -> RowContents:
            async for part in parts:
                if part.arrays:
                    await builder.append(partial(_matrix_arrays, builder, spec, part))
            return await builder.finish()

        return await create_filled(
            self._catalog,
            self._deduplicator,
            head.write_id,
            head.destination,
            spec,
            fill,
            replace=head.replace,
            resumed=resumed_from(spec, head),
        )

    async def lookup(
        self, request: Packet[pb.EmbeddingLookupRequest]
    ) -> Packet[pb.EmbeddingLookupResponse]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            reading = await reading_of(embedding, request, lookup_reading)
            rows = await whole_answer(embedding, reading, "use StreamEmbeddingLookup")
            return Packet(pb.EmbeddingLookupResponse(), rows=rows)

    async def stream_lookup(
        self, request: Packet[pb.EmbeddingLookupRequest]
    ) -> Responses[pb.EmbeddingLookupResponse]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            async for rows in answer_in_parts(
                embedding, await reading_of(embedding, request, lookup_reading)
            ):
                yield Packet(pb.EmbeddingLookupResponse(), rows=rows)

    def lookup_at_once(
        self, request: Packet[pb.EmbeddingLookupRequest]
    ) -> Packet[pb.EmbeddingLookupResponse] | None:
        head, ids = request.head, request.required("ids")
        embedding = self._catalog.resolve(head.embedding)
        matrix = embedding.contents
        if not (isinstance(matrix, MatrixContents) and can_answer_at_once(embedding, ids)):
            return None
        if not head.HasField("max_norm") and (usual := usual_lookup(matrix, ids)) is not None:
            embedding.hits += len(usual)
            return Packet(pb.EmbeddingLookupResponse(), rows=usual)
        rows = answer_at_once(embedding, lookup_reading(matrix, request))
        return None if rows is None else Packet(pb.EmbeddingLookupResponse(), rows=rows)

    async def update(self, request: Packet[pb.UpdateRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.embedding, Kind.EMBEDDING) as embedding:
            spec, size = embedding.spec, embedding.contents_as(MatrixContents).size
            spec.check_mutable()
            ids, rows = request.required("ids"), request.required("rows")
            change = await checked(request, lambda: checked_update(spec, size, ids, rows))
            await writer.write(embedding, Store(change), receipt_for(request.head.write_id, Done()))
        return Packet(Done())


def _matrix_arrays(
    builder: ContentsBuilder, spec: Spec, part: Packet[pb.CreateEmbeddingRequest]
) -> list[Array]:
    given, rows_before = part.required("rows"), builder.rows
    try:
        rows = spec.fields[0].checked_rows(given, given.shape[:1] or (1,), "rows")
    except TensorTableError as error:
        raise error.about(f"after row {rows_before:,} of the matrix") from None
    if not spec.row_bytes and rows_before + len(rows) > MAX_EMPTY_ROWS:
        raise InvalidArgumentError(
            f"a matrix of empty rows has at most {MAX_EMPTY_ROWS:,} of them", Reason.OVER_LIMIT
        )
    return builder.with_state([rows], part.repeated("state"))
