"""Each kind of read as the requests for its shards, and what to make of their answers.

Shards only give rows. Defaults and pooling are the server's own kernels, run here on the
whole answer, which is why it is the same to the bit as one server's.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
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


class Gather(ABC):
    """One read, as its requests to shards and the joining of their answers."""

    requests: list[ShardRequest]

    @abstractmethod
    def answer(self, answers: list[Parts]) -> Parts: ...


def gather_for(
    shard_map: ShardMap, read: Read, method: Method[Any, Any], request: Packet[Any]
) -> Gather:
    """It has checked the request, if it is to go to several shards."""
    if len(shard_map.shards) == 1:
        return _Whole(method, request)
    if isinstance(read, Pool):
        return _Pool(shard_map, read, request)
    assert isinstance(read, KeyRead)
    field = "ids" if isinstance(read, Lookup) else "keys"
    read.check(keys := request.required(field), shard_map.description.size)
    if isinstance(read, Find) and not read.buckets:
        return _Find(shard_map, read, keys)
    # Every shard must check that none of its keys has a bucket's id.
    shares = split_keys(shard_map, flatten(keys), for_all=isinstance(read, Find))
    return _Forwarded(method, request.head, field, shares)


class _Whole(Gather):
    """A read of a resource that has one shard."""

    def __init__(self, method: Method[Any, Any], request: Packet[Any]) -> None:
        self.requests = [ShardRequest(0, method, request.with_new_head())]

    def answer(self, answers: list[Parts]) -> Parts:
        return answers[0]


def _merged(shares: list[ShardKeys], answers: list[Parts]) -> list[Array]:
    """Each array of the shards' answers, in the order of the keys."""
    positions = [share.positions for share in shares]
    return [
        in_order(positions, [[part[column] for part in parts] for parts in answers])
        for column in range(len(answers[0][0]))
    ]


class _Forwarded(Gather):
    """A read that each shard can run just as it is, on its own keys."""

    def __init__(self, method: Method[Any, Any], head: Any, field: str, shares: list[ShardKeys]):
        self._shares = shares
        self.requests = [
            ShardRequest(share.shard, method, Packet(copy(head), **{field: share.keys}))
            for share in shares
        ]

    def answer(self, answers: list[Parts]) -> Parts:
        return [_merged(self._shares, answers)]


def _rows_request(spec: Spec, share: ShardKeys) -> ShardRequest:
    """Asks for the stored rows and, of a table, for whether each key is there."""
    if spec.kind is Kind.EMBEDDING:
        lookup = Packet(EmbeddingLookupRequest(), ids=share.keys)
        return ShardRequest(share.shard, methods.STREAM_EMBEDDING_LOOKUP, lookup)
    # Once one field has a default, the others have too.
    head = FindRequest(with_mask=True, fields=spec.field_names[:1])
    find = Packet(head, keys=share.keys, defaults=zeros(spec.fields[0].dtype, ()))
    return ShardRequest(share.shard, methods.STREAM_FIND, find)


class _Find(Gather):
    """Missing keys are filled here, as defaults and errors go by positions among all the keys."""

    def __init__(self, shard_map: ShardMap, read: Find, keys: Array) -> None:
        self._read, self._shape, self._keys = read, keys.shape, flatten(keys)
        self._shares = split_keys(shard_map, self._keys)
        self.requests = [_rows_request(read.spec, share) for share in self._shares]

    def answer(self, answers: list[Parts]) -> Parts:
        *values, found = _merged(self._shares, answers)
        assert not isinstance(found, Strings)
        if len(missing := (~found).nonzero()[0]):
            self._read.fill(values, missing, self._keys, self._shape, slice(0, len(found)))
        return [[*values, found] if self._read.has_mask else values]


class _Pool(Gather):
    """Fetches each distinct row, and runs the pool on those."""

    def __init__(self, shard_map: ShardMap, read: Pool, request: Packet[Any]) -> None:
        self._located, self._read = shard_map, read
        spec, keys = shard_map.spec, flatten(request.required("keys"))
        self._arrays = (
            request.required("keys"),
            request.optional("offsets"),
            request.optional("weights"),
        )
        if spec.kind is Kind.TABLE:
            read.open(TableContents.empty(spec), *self._arrays)
            distinct = KeyBatch(keys, np.uint64(0)).distinct()
            self._keys = keys if distinct is None else take_rows(keys, distinct)
        else:
            read.open(_SomeRows.none_of(shard_map), *self._arrays)
            size = shard_map.description.size
            ids = np.unique(checked_ids(keys, size, read.padding_id).astype(np.int64))
            self._keys = ids[(ids >= 0) & (ids < size)]
        self._shares = split_keys(shard_map, self._keys)
        self.requests = [_rows_request(spec, share) for share in self._shares]

    def answer(self, answers: list[Parts]) -> Parts:
        contents = self._contents(*_merged(self._shares, answers))
        return [self._read.open(contents, *self._arrays).piece(0, sys.maxsize).arrays]

    def _contents(self, rows: Array, found: Any = None) -> RowContents:
        spec, keys = self._located.spec, self._keys
        assert not isinstance(rows, Strings)
        if spec.kind is Kind.EMBEDDING:
            assert not isinstance(keys, Strings)
            return _SomeRows(self._located, NumberColumn(spec.fields[0], Buffer(rows)), keys)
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

    @staticmethod
    def none_of(shard_map: ShardMap) -> _SomeRows:
        (column,) = ColumnsBuilder(shard_map.spec.fields, Workspace()).finish()
        return _SomeRows(shard_map, column, np.zeros(0, np.int64))

    def locate(self, keys: Array) -> Indices:
        return self._ids.searchsorted(super().locate(keys))
