"""Opens a read from a whole request."""

from collections.abc import Callable
from typing import Any

from tensortable_core.kernels.reads import Cursor
from tensortable_core.kernels.rows import RowContents
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import CONTAINS, FIND, LOOKUP, POOL, ReadOperation


def _opener(operation: ReadOperation) -> Callable[[RowContents, Packet[Any]], Cursor]:
    def open_(contents: RowContents, request: Packet[Any]) -> Cursor:
        first, *others = operation.array_fields
        keys = request.required(first)
        read = operation.prepare(contents.spec, request)
        return read.open(contents, keys, *map(request.optional, others))

    return open_


find_reading, contains_reading, lookup_reading, pool_reading = map(
    _opener, (FIND, CONTAINS, LOOKUP, POOL)
)


def is_plain_find(head: Any) -> bool:
    return not (head.with_mask or head.oov_buckets or head.fields)
