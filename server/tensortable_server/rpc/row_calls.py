"""The Rows service."""

from tensortable_core.kernels.readings import Scan
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.readings import scan_checksum
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.rpc.answers import answer_in_parts, whole_answer
from tensortable_server.rpc.pools import pooling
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
            async with pooling(resource, request) as reading:
                rows = await whole_answer(resource, reading, "use StreamPool")
            return Packet(pb.PoolResponse(), rows=rows)

    async def stream_pool(self, request: Packet[pb.PoolRequest]) -> Responses[pb.PoolResponse]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            async with pooling(resource, request) as reading:
                async for rows in answer_in_parts(resource, reading):
                    yield Packet(pb.PoolResponse(), rows=rows)

    async def scan(self, request: Packet[pb.ScanRequest]) -> Responses[pb.ScanResponse]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            contents = resource.rows()
            reading, size = await resource.read(0, lambda: (Scan(contents), contents.size))
            has_keys = resource.spec.kind is Kind.TABLE
            async for arrays in answer_in_parts(resource, reading, at_one_instant=False):
                keys, values = arrays[:has_keys], arrays[has_keys:]
                checksum = scan_checksum(arrays) if request.head.with_checksum else 0
                yield Packet(
                    pb.ScanResponse(size=size, checksum=checksum), keys=keys, values=values
                )
