"""The Rows service."""

from contextlib import AbstractContextManager

from tensortable_core import limits
from tensortable_core.errors import InvalidArgumentError, Reason, ResourceExhaustedError
from tensortable_core.kernels.bags import Pool
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.kernels.readings import Reading, Scan
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server import work
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.resource import Resource
from tensortable_server.rpc.answers import answer_in_parts, checked, whole_answer
from tensortable_server.rpc.routes import Responses, Route, download, unary

_KINDS = (Kind.TABLE, Kind.EMBEDDING)
# Pooling keeps a few 8-byte numbers for each key, however narrow the keys are.
_POOLING_BYTES_PER_KEY = 32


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
            with _room_to_pool(resource, request):
                reading = await _pool_reading(resource, request)
                rows = await whole_answer(resource, reading, "use StreamPool")
            return Packet(pb.PoolResponse(), rows=rows)

    async def stream_pool(self, request: Packet[pb.PoolRequest]) -> Responses[pb.PoolResponse]:
        with (
            self._catalog.using(request.head.resource, *_KINDS) as resource,
            _room_to_pool(resource, request),
        ):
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


def _room_to_pool(
    resource: Resource, request: Packet[pb.PoolRequest]
) -> AbstractContextManager[None]:
    """Pooling is the one read whose work neither its request nor its answer bounds."""
    keys = request.required("keys")
    if keys.size * resource.spec.row_bytes > limits.MAX_POOLED_BYTES:
        most = limits.format_bytes(limits.MAX_POOLED_BYTES)
        problem = f"one call pools at most {most} of rows"
    elif not keys.size and keys.ndim and len(keys) > limits.MAX_EMPTY_BAGS:
        problem = f"one call without keys pools at most {limits.MAX_EMPTY_BAGS:,} bags"
    else:
        return resource.budget.transit(keys.size * _POOLING_BYTES_PER_KEY, is_essential=True)
    raise ResourceExhaustedError(f"{problem}; use smaller batches", Reason.OVER_LIMIT)


async def _pool_reading(resource: Resource, request: Packet[pb.PoolRequest]) -> Reading:
    head, contents = request.head, resource.rows()
    try:
        combiner = Combiner(head.combiner)
    except ValueError:
        raise InvalidArgumentError(
            f"unknown combiner number {head.combiner}", Reason.BAD_ARGUMENT
        ) from None
    reading = await checked(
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
    # The cost is a mean, and one piece may have nearly all the keys.
    if reading.count * reading.row_cost > work.INLINE_COST:
        reading.row_cost = max(reading.row_cost, work.INLINE_COST + 1)
    return reading
