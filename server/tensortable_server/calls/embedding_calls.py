"""The handlers of the Embeddings service that write. Those that read are in reads.py."""

from functools import partial

from tensortable_core.arrays import Array, dtype_of
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.kernels.matrix import MatrixContents, checked_update, matrix_spec
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.writes import Store
from tensortable_core.limits import MAX_EMPTY_ROWS
from tensortable_core.proto import embeddings_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.training import settings_from_message
from tensortable_server.calls.creation import create_filled, resumed_from
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import (
    Requests,
    Route,
    checked,
    upload,
    write,
)
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.builder import ContentsBuilder


class EmbeddingCalls:
    """Creates embeddings, and updates their rows."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._deduplicator = deduplicator
        self.routes: list[Route] = [
            upload(methods.CREATE_EMBEDDING, self.create, deduplicator),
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
