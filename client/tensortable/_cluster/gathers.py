"""Each kind of read as the requests for its shards, and what to make of their answers.

A shard answers for its keys where each row follows from its key alone. Otherwise shards only give
stored rows, and the server's own kernels run here on all of them. So the answer is the same to the
bit as one server's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import ShardKeys, in_order, split_keys
from tensortable_core.arrays import Array, Indices, flatten, zeros
from tensortable_core.dtypes import DType
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, NumberColumn
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.matrix import MatrixContents, checked_ids
from tensortable_core.kernels.pooling import Pool
from tensortable_core.kernels.quantized_reads import QuantizedRead
from tensortable_core.kernels.reads import Find, KeyRead, Read
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.fields import Pieces, tensor_field
from tensortable_core.wire.reads import FIND, LOOKUP, ReadOperation

# An answer: in each of its parts, an array for each field and then any mask.
Parts: TypeAlias = list[list[Array]]
_Join: TypeAlias = Callable[[list[Parts]], Parts]


class ShardShape(NamedTuple):
    """What a read asks of each of its shards."""

    operation: ReadOperation
    # The request without its Ref and its arrays.
    encoded: bytes
    # How many arrays each part of an answer has.
    width: int


class Gather(NamedTuple):
    """One read, as its requests to shards and the function that joins their answers."""

    shape: ShardShape
    # The number of each shard to ask, and its encoded arrays.
    requests: list[tuple[int, Pieces]]
    join: _Join


_shapes: WeakKeyDictionary[Read, ShardShape] = WeakKeyDictionary()
_ROWS_LOOKUP = EmbeddingLookupRequest(accepts_quantized=True).SerializeToString()


def gather_for(
    shard_map: ShardMap, read: Read, operation: ReadOperation, request: Packet[Any]
) -> Gather:
    """Splits a read. If it goes to several shards, this also checks its arrays."""
    if len(shard_map.shards) == 1:
        arrays: Pieces = []
        for field_tag, name in operation.array_tags.items():
            for array in request.repeated(name):
                arrays += tensor_field(field_tag, array)
        return Gather(_own_shape(read, operation, request), [(0, arrays)], itemgetter(0))
    if isinstance(read, Pool):
        return _pool(shard_map, read, request)
    assert isinstance(read, KeyRead)
    read.check(keys := request.required(operation.array_fields[0]), shard_map.description.size)
    if isinstance(read, Find | QuantizedRead) and read.needs_positions:
        return _find(shard_map, read, keys)
    # Every shard must check that none of its keys has a bucket's id.
    has_buckets = isinstance(read, Find) and bool(read.buckets)
    shares = split_keys(shard_map, flatten(keys), for_all=has_buckets)
    return _gather(_own_shape(read, operation, request), shares, partial(_merged, shares))


def _gather(shape: ShardShape, shares: list[ShardKeys], join: _Join) -> Gather:
    keys_tag, *_ = shape.operation.array_tags
    return Gather(shape, [(it.shard, tensor_field(keys_tag, it.keys)) for it in shares], join)


def _own_shape(read: Read, operation: ReadOperation, request: Packet[Any]) -> ShardShape:
    """Asks for what the user did. It is encoded once for each prepared read."""
    if (shape := _shapes.get(read)) is None:
        rest = request.with_new_head()
        rest.head.ClearField(operation.ref_field)
        rest.arrays = {
            name: each for name, each in rest.arrays.items() if name not in operation.array_fields
        }
        width = len(read.fields) + read.has_mask
        shape = _shapes[read] = ShardShape(operation, b"".join(encode(rest)), width)
    return shape


def _rows_shape(spec: Spec, selected: tuple[str, ...] = ()) -> ShardShape:
    """Asks for the stored rows and, of a table, for whether each key is there."""
    if spec.kind is Kind.EMBEDDING:
        return ShardShape(LOOKUP, _ROWS_LOOKUP, 1)
    encoded = _encoded_rows_find(tuple(spec.field_names[:1]), spec.fields[0].dtype, selected)
    return ShardShape(FIND, encoded, len(selected or spec.fields) + 1)


@lru_cache(maxsize=256)
def _encoded_rows_find(first: tuple[str, ...], dtype: DType, selected: tuple[str, ...]) -> bytes:
    # Once the first field has a default, the others have too.
    head = FindRequest(
        with_mask=True, fields=first, selected=selected, accepts_packed=True, accepts_quantized=True
    )
    return b"".join(encode(Packet(head, defaults=zeros(dtype, ()))))


def _merged(shares: list[ShardKeys], answers: list[Parts]) -> Parts:
    """One part, which has each array of the shards' answers in the order of the keys."""
    positions = [share.positions for share in shares]
    by_array = zip(*[zip(*parts, strict=True) for parts in answers], strict=True)
    return [[in_order(positions, parts) for parts in by_array]]


def _find(shard_map: ShardMap, read: Find | QuantizedRead, given: Array) -> Gather:
    """Missing keys are filled here, as defaults and errors go by positions among all the keys."""
    shares = split_keys(shard_map, keys := flatten(given))

    def join(answers: list[Parts]) -> Parts:
        [[*values, found]] = _merged(shares, answers)
        assert not isinstance(found, Strings)
        if len(missing := (~found).nonzero()[0]):
            read.fill(values, missing, keys, given.shape, slice(0, len(found)))
        return [[*values, found] if read.has_mask else values]

    selected = read.selected if isinstance(read, Find) else ()
    return _gather(_rows_shape(read.spec, selected), shares, join)


def _pool(shard_map: ShardMap, read: Pool, request: Packet[Any]) -> Gather:
    """Fetches each distinct row, and runs the pool on those."""
    spec, size = shard_map.spec, shard_map.description.size
    arrays = request.required("keys"), request.optional("offsets"), request.optional("weights")
    keys = flatten(arrays[0])
    # Opening the read on no rows checks its arrays before any shard is asked.
    if spec.kind is Kind.TABLE:
        read.open(TableContents.empty(spec), *arrays)
        distinct = KeyBatch(keys, np.uint64(0)).distinct()
        keys = keys if distinct is None else take_rows(keys, distinct)
    else:
        (no_rows,) = ColumnsBuilder(spec.stored_fields, Workspace()).finish()
        read.open(_SomeRows(shard_map, no_rows, np.zeros(0, np.int64)), *arrays)
        ids = np.unique(checked_ids(keys, size, read.padding_id).astype(np.int64))
        keys = ids[(ids >= 0) & (ids < size)]
    shares = split_keys(shard_map, keys)

    def join(answers: list[Parts]) -> Parts:
        contents = _contents(shard_map, keys, *_merged(shares, answers)[0])
        return [read.open(contents, *arrays).piece(0, sys.maxsize).arrays]

    return _gather(_rows_shape(spec), shares, join)


def _contents(shard_map: ShardMap, keys: Any, rows: Any, found: Any = None) -> RowContents:
    """A table or a matrix that has only the fetched rows."""
    spec = shard_map.spec
    if spec.kind is Kind.EMBEDDING:
        return _SomeRows(shard_map, NumberColumn(spec.stored_fields[0], Buffer(rows)), keys)
    present = found.nonzero()[0]
    builder = ColumnsBuilder(spec.stored_fields, Workspace())
    builder.append([take_rows(keys, present), rows.take(present, axis=0)])
    return TableContents.from_columns(
        spec, builder.finish(), builder.rows, Workspace(), Duplicates.LAST
    )


class _SomeRows(MatrixContents):
    """Stands for the whole matrix, of which it has the rows of some sorted ids."""

    def __init__(self, shard_map: ShardMap, column: Column, ids: Indices) -> None:
        super().__init__(shard_map.spec, column, shard_map.description.size)
        self._ids = ids

    def locate(self, keys: Array) -> Indices:
        return self._ids.searchsorted(super().locate(keys))
