"""Writes of rows. Each shard takes its own part, atomically and once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.shard_writes import ShardWrite, send_writes
from tensortable._cluster.splitting import split_keys
from tensortable._transport.calls import Call, OnlyResponse, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.deltas import Deltas, check_finite
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.resource_pb2 import Done, Ref
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.specs import settings_from_message


def write(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    method = call.method
    first = next(iter(call.requests()))

    def prepare(found: list[ShardMap]) -> Callable[[], Any]:
        (shard_map,) = found
        try:
            shard_map.spec.check_mutable()
            parts = None if len(shard_map.shards) == 1 else parts_of(shard_map, method, first)
        except TensorTableError as error:
            raise error.about(shard_map.label) from None

        def send() -> Any:
            if parts is None:
                return send_writes(cluster, [_whole(cluster, shard_map, call)], deadline)[0].result
            send_writes(
                cluster, [_part(cluster, shard_map, call, *part) for part in parts], deadline
            )
            return result_of(call, [Packet(Done())])

        return send

    return cluster.write([method.ref_in(first.head)], deadline, prepare)


def _whole(cluster: Cluster, shard_map: ShardMap, call: Call[Any]) -> ShardWrite:
    (node,), addressed = shard_map.shards[0], Ref()
    shard_map.address(addressed, 0, node, 0)

    def requests() -> Iterator[Packet[Any]]:
        for request in call.requests():
            copy = request.with_new_head()
            call.method.ref_in(copy.head).CopyFrom(addressed)
            yield copy

    node_call = cluster.node_call(
        shard_map, 0, node, replace(call, requests=requests, is_bound=True)
    )
    return ShardWrite(node_call, [shard_map], by_uid=list)


def _part(
    cluster: Cluster, shard_map: ShardMap, call: Call[Any], shard: int, part: Packet[Any]
) -> ShardWrite:
    def node_call(version: int | None) -> NodeCall:
        (node,), request = shard_map.shards[shard], part.with_new_head()
        shard_map.address(call.method.ref_in(request.head), shard, node, version)
        shard_call: Call[Any] = Call(
            call.method, lambda: (request,), OnlyResponse, call.stepwise, is_bound=True
        )
        return cluster.node_call(shard_map, shard, node, shard_call)

    return ShardWrite(node_call(0), [shard_map], by_uid=lambda: [node_call(None)])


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
    parts = []
    # A step is one of the whole resource, so that every shard counts the same number.
    for share in split_keys(shard_map, keys, for_all=method is methods.APPLY_GRADIENTS):
        arrays = {
            name: [share.keys]
            if name == key_field
            else [take_rows(a, share.positions) for a in given]
            for name, given in request.arrays.items()
        }
        parts.append((share.shard, Packet(request.head, **arrays)))
    return parts
