"""Finds the part of a write that a resource's earlier shards had not taken when it got new ones."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import ShardKeys, key_field_of
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import MAX_WRITER_BYTES
from tensortable_core.proto.resharding_pb2 import Handover, HandoversRequest
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.sharding import shards_of_keys
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.write_ids import writer_hash


class OldShards:
    """The receipts of one earlier generation of a resource's shards."""

    def __init__(self, handover: Handover) -> None:
        self.generation = handover.generation
        self.shards = [dict(zip(it.writers, it.sequences, strict=False)) for it in handover.shards]
        self._replies = [dict(it.replies) for it in handover.shards]

    def replies_to(self, id_for: Callable[[int, int], WriteId | None]) -> dict[int, bytes]:
        """The reply of each shard that took a write. `id_for` takes a shard and a generation."""
        found = {}
        for shard, receipts in enumerate(self.shards):
            if id_ := id_for(shard, self.generation):
                sequence = receipts.get(writer := writer_hash(id_.writer), -1)
                if sequence > id_.sequence and len(id_.writer) <= MAX_WRITER_BYTES:
                    raise FailedPreconditionError(
                        "its writer has since sent a later write", Reason.SUPERSEDED
                    )
                if sequence >= id_.sequence:
                    found[shard] = self._replies[shard].get(writer, b"")
        return found


def old_shards(cluster: Cluster, shard_map: ShardMap, deadline: Deadline) -> list[OldShards]:
    """Each generation that a write which is still being sent may have reached, oldest first."""
    if shard_map.handovers is None:
        request = HandoversRequest(resource=shard_map.by_uid, generation=shard_map.generation)
        answer = cluster.resolver.ask(methods.LIST_HANDOVERS, request, deadline)
        shard_map.handovers = list(map(OldShards, reversed(answer.handovers)))
    return shard_map.handovers


def left_by(
    taken: Collection[int],
    count: int,
    shard_map: ShardMap,
    method: Method[Any, Any],
    request: Packet[Any],
) -> Packet[Any] | None:
    """The request without the keys of some of `count` shards, or None if nothing is left."""
    if len(taken) == count:
        return None
    if not taken or method is methods.CONFIGURE:
        return request
    keys: Any = request.required(key_field := key_field_of(method))
    is_table = shard_map.spec.kind is Kind.TABLE
    owners = shards_of_keys(keys, count) if is_table else keys.astype(np.int64) % count
    positions = np.flatnonzero(~np.isin(owners, list(taken)))
    if method is methods.APPLY_GRADIENTS:
        # It goes even with no key left, as other ranks may have some and wait for this one.
        request = request.with_new_head()
        request.head.is_counted = True
    elif not len(positions):
        return None
    return ShardKeys(0, positions, take_rows(keys, positions)).part_of(request, key_field)
