"""Each kind of read as the requests for its shards, and what to make of their answers.

Shards only give rows. Defaults and pooling are the server's own kernels, run here on the
whole answer, which is why it is the same to the bit as one server's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import ShardKeys, in_order, split_keys
from tensortable_core.arrays import Array, Indices, flatten, zeros
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, NumberColumn
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.matrix import MatrixContents, checked_ids
from tensortable_core.kernels.pooling import Pool
from tensortable_core.kernels.reads import Find, KeyRead, Lookup, Read
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

# An answer: in each of its parts, an array for each field and then any mask.
Parts: TypeAlias = list[list[Array]]


class ShardRequest(NamedTuple):
    """A request to one shard."""

    shard: int
    method: Method[Any, Any]
    request: Packet[Any]


class Gather(NamedTuple):
    """One read, as its requests to shards and the function that joins their answers."""

    requests: list[ShardRequest]
    join: Callable[[list[Parts]], Parts]


def gather_for(
    shard_map: ShardMap, read: Read, method: Method[Any, Any], request: Packet[Any]
) -> Gather:
    """Splits a read. If it goes to several shards, this also checks its arrays."""
    if len(shard_map.shards) == 1:
        return Gather(
            [ShardRequest(0, method, request.with_new_head())], lambda answers: answers[0]
        )
    if isinstance(read, Pool):
        return _pool(shard_map, read, request)
    assert isinstance(read, KeyRead)
    field = "ids" if isinstance(read, Lookup) else "keys"
    read.check(keys := request.required(field), shard_map.description.size)
    if isinstance(read, Find) and not read.buckets:
        return _find(shard_map, read, keys)
    # Every shard must check that none of its keys has a bucket's id.
    shares = split_keys(shard_map, flatten(keys), for_all=isinstance(read, Find))
    requests = [
        ShardRequest(share.shard, method, Packet(copy(request.head), **{field: share.keys}))
        for share in shares
    ]
    return Gather(requests, lambda answers: [_merged(shares, answers)])


def _merged(shares: list[ShardKeys], answers: list[Parts]) -> list[Array]:
    """Each array of the shards' answers, in the order of the keys."""
    positions = [share.positions for share in shares]
    return [
        in_order(positions, [[part[column] for part in parts] for parts in answers])
        for column in range(len(answers[0][0]))
    ]


def _rows_request(spec: Spec, share: ShardKeys, selected: tuple[str, ...] = ()) -> ShardRequest:
    """Asks for the stored rows and, of a table, for whether each key is there."""
    if spec.kind is Kind.EMBEDDING:
        lookup = Packet(EmbeddingLookupRequest(), ids=share.keys)
        return ShardRequest(share.shard, methods.STREAM_EMBEDDING_LOOKUP, lookup)
    # Once one field has a default, the others have too.
    head = FindRequest(
        with_mask=True, fields=spec.field_names[:1], selected=selected, accepts_packed=True
    )
    find = Packet(head, keys=share.keys, defaults=zeros(spec.fields[0].dtype, ()))
    return ShardRequest(share.shard, methods.STREAM_FIND, find)


def _find(shard_map: ShardMap, read: Find, given: Array) -> Gather:
    """Missing keys are filled here, as defaults and errors go by positions among all the keys."""
    shares = split_keys(shard_map, keys := flatten(given))

    def join(answers: list[Parts]) -> Parts:
        *values, found = _merged(shares, answers)
        assert not isinstance(found, Strings)
        if len(missing := (~found).nonzero()[0]):
            read.fill(values, missing, keys, given.shape, slice(0, len(found)))
        return [[*values, found] if read.has_mask else values]

    return Gather([_rows_request(read.spec, share, read.selected) for share in shares], join)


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
        (no_rows,) = ColumnsBuilder(spec.fields, Workspace()).finish()
        read.open(_SomeRows(shard_map, no_rows, np.zeros(0, np.int64)), *arrays)
        ids = np.unique(checked_ids(keys, size, read.padding_id).astype(np.int64))
        keys = ids[(ids >= 0) & (ids < size)]
    shares = split_keys(shard_map, keys)

    def join(answers: list[Parts]) -> Parts:
        contents = _contents(shard_map, keys, *_merged(shares, answers))
        return [read.open(contents, *arrays).piece(0, sys.maxsize).arrays]

    return Gather([_rows_request(spec, share) for share in shares], join)


def _contents(shard_map: ShardMap, keys: Any, rows: Any, found: Any = None) -> RowContents:
    """A table or a matrix that has only the fetched rows."""
    spec = shard_map.spec
    if spec.kind is Kind.EMBEDDING:
        return _SomeRows(shard_map, NumberColumn(spec.fields[0], Buffer(rows)), keys)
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
