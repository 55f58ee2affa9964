"""The Rows service."""

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.bags import Pool
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.kernels.readings import Reading, Scan
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.answers import answer_in_parts, checked, whole_answer
from tensortable_server.rpc.routes import Responses, Route, download, unary

_KINDS = (Kind.TABLE, Kind.EMBEDDING)


class RowCalls:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            unary(methods.POOL, self.pool),
            download(methods.STREAM_POOL, self.stream_pool),
            download(methods.SCAN, self.scan, may_pause=True),
        ]

    async def pool(self, request: Packet[pb.PoolRequest]) -> Packet[pb.PoolResponse]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            reading = await _pool_reading(resource, request)
            rows = await whole_answer(resource, reading, "use StreamPool")
            return Packet(pb.PoolResponse(), rows=rows)

    async def stream_pool(self, request: Packet[pb.PoolRequest]) -> Responses[pb.PoolResponse]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            async for rows in answer_in_parts(resource, await _pool_reading(resource, request)):
                yield Packet(pb.PoolResponse(), rows=rows)

    async def scan(self, request: Packet[pb.ScanRequest]) -> Responses[pb.ScanResponse]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            contents = resource.rows()
            reading, size = await resource.read(0, lambda: (Scan(contents), contents.size))
            has_keys = resource.spec.kind is Kind.TABLE
            async for arrays in answer_in_parts(resource, reading, at_one_instant=False):
                keys, values = arrays[:has_keys], arrays[has_keys:]
                yield Packet(pb.ScanResponse(size=size), keys=keys, values=values)


async def _pool_reading(resource: Resource, request: Packet[pb.PoolRequest]) -> Reading:
    head, contents = request.head, resource.rows()
    try:
        combiner = Combiner(head.combiner)
    except ValueError:
        raise InvalidArgumentError(
            f"unknown combiner number {head.combiner}", Reason.BAD_ARGUMENT
        ) from None
    return await checked(
        request,
        lambda: Pool(
            contents,
            request.required("keys"),
            request.optional("offsets"),
            combiner=combiner,
            weights=request.optional("weights"),
            max_norm=head.max_norm if head.HasField("max_norm") else None,
            padding_id=head.padding_id if head.HasField("padding_id") else None,
            skip_missing=head.skip_missing,
        ),
    )
