"""Writes of rows. Each shard takes its own part, atomically and once."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.delivery import ShardId, ShardWrite, Write, send_write
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import split_keys
from tensortable._errors import about
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.kernels.deltas import Deltas, check_finite, is_rounded_add
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.stored import stored_from_message, stored_to_message


def write(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a write to one resource."""
    first = call.first_request

    def prepare(found: list[ShardMap]) -> Callable[[], Any]:
        (shard_map,) = found
        with about(shard_map.label):
            shard_map.spec.check_mutable()
            if len(shard_map.shards) == 1:
                return partial(send, shard_map, {0: replace(call, is_bound=True)})
            calls = {
                shard: unary(call.method, part, stepwise=call.stepwise, is_bound=True)
                for shard, part in parts_of(shard_map, call.method, first)
            }
        return partial(send, shard_map, calls)

    def send(shard_map: ShardMap, calls: dict[int, Call[Any]]) -> Any:
        uid = shard_map.description.uid

        def calls_for(left: Collection[ShardId], by_name: bool) -> list[ShardWrite]:
            return [
                _shard_write(cluster, shard_map, shard, calls[shard], by_name=by_name)
                for _, shard in left
            ]

        split = Write([shard_map], dict.fromkeys((uid, shard) for shard in calls), calls_for)
        outcomes = send_write(cluster, split, deadline)
        replies = {shard: each.result for (_, shard), each in outcomes.items() if each.result}
        return _joined(shard_map, call, replies)

    return cluster.write([call.method.ref_in(first.head)], deadline, prepare)


def _joined(shard_map: ShardMap, call: Call[Any], replies: dict[int, Packet[Any]]) -> Packet[Any]:
    """The reply to a write, from those of its shards. A shard that was freed meanwhile has none."""
    if len(shard_map.shards) == 1:
        return replies.get(0) or Packet(call.method.response())
    if call.method is not methods.INSERT_ABSENT:
        return Packet(Done())
    keys = call.first_request.required("keys")
    is_stored = np.zeros(len(keys), np.bool_)
    for shard, positions, _ in split_keys(shard_map, keys):
        if reply := replies.get(shard):
            is_stored[positions] = stored_from_message(reply.head, len(positions))
    return Packet(stored_to_message(is_stored))


def _shard_write(
    cluster: Cluster, shard_map: ShardMap, shard: int, call: Call[Any], *, by_name: bool
) -> ShardWrite:
    (node,) = shard_map.shards[shard]
    node_call = cluster.shard_call(shard_map, shard, node, call, 0 if by_name else None)
    # A node remembers its refusal of the name under the write's id.
    node_call.write_id = cluster.write_id_for(shard_map, shard) if by_name else None
    return ShardWrite(node_call, ((shard_map.description.uid, shard),))


def parts_of(
    shard_map: ShardMap, method: Method[Any, Any], request: Packet[Any]
) -> list[tuple[int, Packet[Any]]]:
    """Each shard's request. What can be known to be wrong is refused before any is sent."""
    if method is methods.ASSIGN:
        shard_map.sharding.check_unsharded("assign", "load or copy a new one, and publish that")
    if len(shard_map.shards) == 1:
        return [(0, request)]
    if method is methods.CONFIGURE:
        shard_map.sharding.check_settings(settings_from_message(request.head.settings))
        return [(shard, request) for shard in range(len(shard_map.shards))]
    key_field = "ids" if method is methods.UPDATE else "keys"
    keys = request.required(key_field)
    for what in ("deltas", "gradients"):
        rows = request.optional(what)
        if rows is not None and not isinstance(rows, Strings):
            check_finite(Deltas(keys, rows), what)
    # A step or a rounded add is one of the whole resource, so that every shard has the same count.
    is_counted = method is methods.APPLY_GRADIENTS or (
        method is methods.ADD and is_rounded_add(shard_map.spec, request.required("deltas"))
    )
    shares = split_keys(shard_map, keys, for_all=is_counted)
    return [(share.shard, share.part_of(request, key_field)) for share in shares]
