"""Pooling is the one read whose work neither its request nor its answer bounds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tensortable_core import limits
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.kernels.reads import Cursor
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.readings import pool_reading
from tensortable_server import work
from tensortable_server.calls.answers import reading_of
from tensortable_server.resources.resource import Resource

# It keeps a few 8-byte numbers for each key, however narrow the keys are.
_BYTES_PER_KEY = 32


@asynccontextmanager
async def pooling(resource: Resource, request: Packet[PoolRequest]) -> AsyncIterator[Cursor]:
    """The reading, with its memory counted for as long as it is in use."""
    keys = request.required("keys")
    if keys.size * resource.spec.row_bytes > limits.MAX_POOLED_BYTES:
        most = limits.format_bytes(limits.MAX_POOLED_BYTES)
        raise _over_limit(f"one call pools at most {most} of rows")
    if not keys.size and keys.ndim and len(keys) > limits.MAX_EMPTY_BAGS:
        raise _over_limit(f"one call without keys pools at most {limits.MAX_EMPTY_BAGS:,} bags")
    with resource.budget.transit(keys.size * _BYTES_PER_KEY, is_essential=True):
        reading = await reading_of(resource, request, pool_reading)
        # The cost is a mean, and one piece may have nearly all the keys.
        if reading.count * reading.row_cost > work.INLINE_COST:
            reading.row_cost = max(reading.row_cost, work.INLINE_COST + 1)
        yield reading


def _over_limit(problem: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(f"{problem}; use smaller batches", Reason.OVER_LIMIT)
