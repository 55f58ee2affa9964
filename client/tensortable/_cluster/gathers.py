"""Each kind of read as the requests for its shards, and what to make of their answers.

Shards only give rows. Defaults and pooling are the server's own kernels, run here on the
whole answer, which is why it is the same to the bit as one server's.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensortable._cluster.directory import Located
from tensortable._cluster.splitting import Share, in_order, shares_of
from tensortable_core.arrays import Array, Indices, flatten, zeros
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, NumberColumn
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.matrix import MatrixContents, checked_ids
from tensortable_core.kernels.reads import Find
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.tables_pb2 import ContainsRequest, FindRequest
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.readings import lookup_reading, pool_reading
from tensortable_core.wire.reads import FIND

# An answer: in each of its parts, an array for each field and then any mask.
Parts: TypeAlias = list[list[Array]]


class Question(NamedTuple):
    shard: int
    method: Method[Any, Any]
    request: Packet[Any]


class Gather(ABC):
    questions: list[Question]

    @abstractmethod
    def answer(self, answers: list[Parts]) -> Parts: ...


def gather_for(located: Located, method: Method[Any, Any], request: Packet[Any]) -> Gather:
    """It has checked the request, if it is to go to several shards."""
    if len(located.shards) == 1:
        return _Whole(method, request)
    if method is methods.STREAM_FIND and request.head.oov_buckets:
        return _FindWithBuckets(located, request)
    kinds: dict[Method[Any, Any], Callable[[Located, Packet[Any]], Gather]] = {
        methods.STREAM_FIND: _Find,
        methods.STREAM_CONTAINS: _Contains,
        methods.STREAM_EMBEDDING_LOOKUP: _Lookup,
        methods.STREAM_POOL: _Pool,
    }
    return kinds[method](located, request)


class _Whole(Gather):
    def __init__(self, method: Method[Any, Any], request: Packet[Any]) -> None:
        self.questions = [Question(0, method, request.with_new_head())]

    def answer(self, answers: list[Parts]) -> Parts:
        return answers[0]


class _Rows(Gather):
    """The rows of some flat keys in their order, and for a table, whether each was there."""

    def _ask(self, located: Located, keys: Array, max_norm: float | None = None) -> None:
        spec = located.spec
        self._shares = shares_of(located, keys)
        self.questions = [_rows_question(spec, share, max_norm) for share in self._shares]

    def _merged(self, answers: list[Parts]) -> list[Array]:
        positions = [share.positions for share in self._shares]
        return [
            in_order(positions, [[part[column] for part in parts] for parts in answers])
            for column in range(len(answers[0][0]))
        ]


def _rows_question(spec: Spec, share: Share, max_norm: float | None) -> Question:
    if spec.kind is Kind.EMBEDDING:
        lookup = Packet(EmbeddingLookupRequest(max_norm=max_norm), ids=share.keys)
        return Question(share.shard, methods.STREAM_EMBEDDING_LOOKUP, lookup)
    # Once one field has a default, the others have too.
    head = FindRequest(with_mask=True, fields=spec.field_names[:1])
    find = Packet(head, keys=share.keys, defaults=zeros(spec.fields[0].dtype, ()))
    return Question(share.shard, methods.STREAM_FIND, find)


class _Find(_Rows):
    def __init__(self, located: Located, request: Packet[FindRequest]) -> None:
        spec, head, keys = located.spec, request.head, request.required("keys")
        read = FIND.prepare(spec, request)
        assert isinstance(read, Find)
        read.check(keys, 0)
        self._read = read
        self._keys, self._with_mask = keys, head.with_mask
        self._ask(located, flatten(keys))

    def answer(self, answers: list[Parts]) -> Parts:
        *values, found = self._merged(answers)
        assert not isinstance(found, Strings)
        if len(missing := (~found).nonzero()[0]):
            keys = self._keys
            self._read.fill(values, missing, flatten(keys), keys.shape, slice(0, len(found)))
        return [[*values, found] if self._with_mask else values]


class _FindWithBuckets(_Rows):
    """Every shard is asked, because each must check that none of its keys has a bucket's id."""

    def __init__(self, located: Located, request: Packet[FindRequest]) -> None:
        keys = request.required("keys")
        located.spec.check_keys(keys)
        self._shares = shares_of(located, flatten(keys), for_all=True)
        self.questions = [
            Question(each.shard, methods.STREAM_FIND, Packet(copy(request.head), keys=each.keys))
            for each in self._shares
        ]

    def answer(self, answers: list[Parts]) -> Parts:
        return [self._merged(answers)]


class _Contains(_Rows):
    def __init__(self, located: Located, request: Packet[ContainsRequest]) -> None:
        keys = request.required("keys")
        located.spec.check_keys(keys)
        self._shares = shares_of(located, flatten(keys))
        self.questions = [
            Question(each.shard, methods.STREAM_CONTAINS, Packet(ContainsRequest(), keys=each.keys))
            for each in self._shares
        ]

    def answer(self, answers: list[Parts]) -> Parts:
        return [self._merged(answers)]


class _Lookup(_Rows):
    def __init__(self, located: Located, request: Packet[EmbeddingLookupRequest]) -> None:
        lookup_reading(_SomeRows.none_of(located), request)
        max_norm = request.head.max_norm if request.head.HasField("max_norm") else None
        self._ask(located, flatten(request.required("ids")), max_norm)

    def answer(self, answers: list[Parts]) -> Parts:
        return [self._merged(answers)]


class _Pool(_Rows):
    def __init__(self, located: Located, request: Packet[Any]) -> None:
        self._located, self._request = located, request
        spec, keys = located.spec, flatten(request.required("keys"))
        if spec.kind is Kind.TABLE:
            pool_reading(TableContents.empty(spec), request)
            distinct = KeyBatch(keys, np.uint64(0)).distinct()
            self._keys = keys if distinct is None else take_rows(keys, distinct)
        else:
            pool_reading(_SomeRows.none_of(located), request)
            size = located.description.size
            padding = request.head.padding_id if request.head.HasField("padding_id") else None
            ids = np.unique(checked_ids(keys, size, padding).astype(np.int64))
            self._keys = ids[(ids >= 0) & (ids < size)]
        self._ask(located, self._keys)

    def answer(self, answers: list[Parts]) -> Parts:
        reading = pool_reading(self._contents(*self._merged(answers)), self._request)
        return [reading.piece(0, sys.maxsize).arrays]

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

    def __init__(self, located: Located, column: Column, ids: Indices) -> None:
        super().__init__(located.spec, column, located.description.size)
        self._ids = ids

    @staticmethod
    def none_of(located: Located) -> _SomeRows:
        (column,) = ColumnsBuilder(located.spec.fields, Workspace()).finish()
        return _SomeRows(located, column, np.zeros(0, np.int64))

    def locate(self, keys: Array) -> Indices:
        return self._ids.searchsorted(super().locate(keys))
