"""Writes of rows. Each shard takes its own part, atomically and once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import split_keys
from tensortable._errors import about
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import Reason, TensorTableError, error_from_status
from tensortable_core.kernels.deltas import Deltas, check_finite, is_rounded_add
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.proto.tables_pb2 import Stored
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.stored import stored_from_message, stored_to_message


class ShardWrite(NamedTuple):
    """A call that carries one node's part of a write."""

    # The node refuses it whole if any of its names has moved.
    node_call: NodeCall
    resources: Sequence[ShardMap]
    # The same parts without their names, in calls that have one resource each.
    by_uid: Callable[[], list[NodeCall]]


def write(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a write to one resource."""
    first = call.first_request

    def prepare(found: list[ShardMap]) -> Callable[[], Any]:
        (shard_map,) = found
        with about(shard_map.label):
            shard_map.spec.check_mutable()
            parts = dict(parts_of(shard_map, call.method, first)) if _is_split(shard_map) else {}
        calls = {
            shard: unary(call.method, it, stepwise=call.stepwise) for shard, it in parts.items()
        }
        return partial(send, shard_map, calls or {0: call})

    def send(shard_map: ShardMap, calls: dict[int, Call[Any]]) -> Any:
        # The readers keep the replies, as a part may be sent again in another NodeCall.
        replies: dict[int, Any] = {}

        def keeping(shard: int, part: Call[Any]) -> Call[Any]:
            def keep(responses: Iterable[Packet[Any]]) -> None:
                replies[shard] = part.result_of(responses)

            return replace(part, reader=keep, is_bound=True)

        writes = [_shard_write(cluster, shard_map, n, keeping(n, it)) for n, it in calls.items()]
        send_writes(cluster, writes, deadline)
        if not _is_split(shard_map):
            return replies.get(0) or Packet(call.method.response())
        if call.method is methods.INSERT_ABSENT:
            return _stored_by_all(shard_map, first, replies)
        return Packet(Done())

    return cluster.write([call.method.ref_in(first.head)], deadline, prepare)


def _is_split(shard_map: ShardMap) -> bool:
    return len(shard_map.shards) > 1


def _stored_by_all(
    shard_map: ShardMap, request: Packet[Any], replies: dict[int, Packet[Stored]]
) -> Packet[Stored]:
    """Joins the shards' replies to an InsertAbsent. A shard that was freed meanwhile has none."""
    keys = request.required("keys")
    is_stored = np.zeros(len(keys), np.bool_)
    for shard, positions, _ in split_keys(shard_map, keys):
        if reply := replies.get(shard):
            is_stored[positions] = stored_from_message(reply.head, len(positions))
    return Packet(stored_to_message(is_stored))


def _shard_write(cluster: Cluster, shard_map: ShardMap, shard: int, call: Call[Any]) -> ShardWrite:
    (node,) = shard_map.shards[shard]
    at_version = partial(cluster.shard_call, shard_map, shard, node, call)
    node_call = at_version(0)
    node_call.write_id = cluster.write_id_for(shard_map, shard)
    return ShardWrite(node_call, [shard_map], by_uid=lambda: [at_version(None)])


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


def send_writes(cluster: Cluster, writes: Sequence[ShardWrite], deadline: Deadline) -> None:
    """Has each shard take its part once. It raises LAYOUT_CHANGED only if nothing was written."""
    refresh = partial(cluster.resolver.refresh_nodes, deadline)
    cluster.fan_out.retry_until_answered([each.node_call for each in writes], deadline, refresh)
    refused = [each for each in writes if each.node_call.error]
    if not refused:
        return
    resources = [shard_map for each in refused for shard_map in each.resources]
    for shard_map in resources:
        shard_map.may_be_stale = True
    failed = [each.node_call for each in refused]
    has_begun = len(failed) < len(writes) or any(each.is_unanswered for each in failed)
    if has_begun:
        # A write whose name moves midway belongs to the resource that it first reached.
        again = [it for each in refused if each.node_call.is_outdated for it in each.by_uid()]
        cluster.fan_out.retry_until_answered(again, deadline, refresh)
        # One that is outdated even so is for a resource that has been freed since.
        failed = [each for each in (*failed, *again) if each.error and not each.is_outdated]
    if failed:
        raise _failure(failed, resources, is_partial=has_begun and len(writes) > 1)


def _failure(
    failed: Sequence[NodeCall], resources: Sequence[ShardMap], *, is_partial: bool
) -> TensorTableError:
    """The error for a write that these calls failed. A refusal says more than silence."""
    node_call = min(failed, key=lambda it: (it.is_unanswered, it.is_outdated, it.had_no_time))
    error = node_call.error
    assert error
    message, reason = str(error), error.reason
    renumbered = [it for it in resources if it.spec.kind is Kind.EMBEDDING and len(it.shards) > 1]
    if reason == Reason.BAD_VALUE and renumbered:
        message += " (an embedding's shard knows the id i by the key i // shards)"
    # The shards that did not refuse a superseded write may only have remembered it.
    if is_partial and reason != Reason.SUPERSEDED:
        message += "; the write's parts for other shards may have been applied"
        reason = reason if node_call.is_unanswered else Reason.PARTIAL_WRITE
    return error_from_status(error.code, message, reason)
