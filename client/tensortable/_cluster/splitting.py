"""A request's keys, sent out to shards, and the shards' rows put back in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensortable._cluster.resolver import ShardMap
from tensortable_core.arrays import Array, Indices, concatenate
from tensortable_core.kernels.waiting import counts_of_shard
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.training_pb2 import Progress
from tensortable_core.sharding import grouped_by_shard, shards_of_keys
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.methods import UPDATE, Method


class ShardKeys(NamedTuple):
    """The keys that belong to one shard."""

    shard: int
    # Where its keys are among all.
    positions: Indices
    # As the shard knows them: an embedding's row i is row i // N of shard i % N.
    keys: Array

    def part_of(self, request: Packet[Any], key_field: str) -> Packet[Any]:
        """The request with only this shard's keys and rows."""
        arrays = {
            name: self.keys if name == key_field else [take_rows(a, self.positions) for a in given]
            for name, given in request.arrays.items()
        }
        return Packet(request.head, **arrays)


def key_field_of(method: Method[Any, Any]) -> str:
    return "ids" if method is UPDATE else "keys"


def split_keys(shard_map: ShardMap, keys: Array, *, for_all: bool = False) -> list[ShardKeys]:
    """Splits flat, checked keys. It gives at least one shard, so that a node checks the name."""
    count = len(shard_map.shards)
    if shard_map.spec.kind is Kind.TABLE:
        shards = shards_of_keys(keys, count)
    else:
        assert not isinstance(keys, Strings)
        keys, shards = np.divmod(keys.astype(np.int64, copy=False), count)
    order, spans = grouped_by_shard(shards, count)
    keys = take_rows(keys, order)
    shares = [ShardKeys(shard, order[span], keys[span]) for shard, span in enumerate(spans)]
    return shares if for_all else [each for each in shares if len(each.positions)] or shares[:1]


def keep_own_progress(progress: Progress, shard: int, count: int) -> None:
    """Makes the progress of a whole resource that of one of its shards."""
    progress.shards = count if count > 1 and progress.settings.HasField("max_rows") else 0
    if progress.waiting:
        progress.waiting = counts_of_shard(progress.waiting, shard, count)


def in_order(positions: Sequence[Indices], parts: Sequence[Sequence[Any]]) -> Array:
    """One array, from each shard's parts and the positions of their rows."""
    total = 0
    for places, each in zip(positions, parts, strict=True):
        if sum(map(len, each)) != len(places):
            raise malformed("a shard's answer does not have the rows asked for")
        total += len(places)
    first = parts[0][0]
    if isinstance(first, Strings):
        sources = np.empty(total, np.int64)
        sources[np.concatenate(positions)] = np.arange(total)
        return take_rows(concatenate([part for each in parts for part in each]), sources)
    merged = np.empty((total, *first.shape[1:]), first.dtype)
    if not merged.size:
        return merged
    # numpy moves a row that is one element faster, and needs no aligned copy of it.
    row = _opaque(merged.nbytes // total)
    rows = np.ndarray(total, row, merged)
    for places, each in zip(positions, parts, strict=True):
        start = 0
        for part in each:
            rows.put(places[start : start + len(part)], np.ndarray(len(part), row, part))
            start += len(part)
    return merged


@lru_cache(maxsize=256)
def _opaque(nbytes: int) -> np.dtype[Any]:
    return np.dtype((np.void, nbytes))
