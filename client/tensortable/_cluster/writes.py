"""Writes of rows. Each shard takes its own part, atomically and once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.delivery import (
    NewShardsError,
    Outcomes,
    ShardId,
    ShardWrite,
    Write,
    after_some_parts,
    send_write,
    start_over,
)
from tensortable._cluster.handovers import OldShards, left_by, old_shards
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import keep_own_progress, key_field_of, split_keys
from tensortable._errors import about
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import NotFoundError, TensorTableError
from tensortable_core.kernels.deltas import Deltas, check_finite, is_rounded_add
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.sharding import shards_of_keys
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.stored import stored_from_message, stored_to_message


def write(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a write to one resource."""
    prepare = partial(prepare_write, cluster, call, deadline)
    return cluster.write([call.method.ref_in(call.first_request.head)], deadline, prepare)


def prepare_write(
    cluster: Cluster,
    call: Call[Any],
    deadline: Deadline,
    found: list[ShardMap],
    earlier: Sequence[OldShards] | None = None,
) -> Callable[[], Any]:
    """Checks a write and splits it, and returns the job that sends it."""
    (shard_map,) = found
    with about(shard_map.label):
        shard_map.spec.check_mutable()
    if earlier is None and cluster.write_id:
        # An earlier attempt, through another node, may have reached the old shards.
        earlier = old_shards(cluster, shard_map, deadline)
    if earlier:
        old, *later = earlier
        taken = old.replies_to(partial(cluster.write_id_for, shard_map))

        def send_rest(rest: Call[Any]) -> Any:
            return prepare_write(cluster, rest, deadline, found, later)()

        return partial(_finish, shard_map, len(old.shards), taken, call, send_rest)
    if len(shard_map.shards) == 1:
        return partial(_send, cluster, shard_map, call, {0: replace(call, is_bound=True)}, deadline)
    with about(shard_map.label):
        calls = {
            shard: unary(call.method, part, stepwise=call.stepwise, is_bound=True)
            for shard, part in parts_of(shard_map, call.method, call.first_request)
        }
    return partial(_send, cluster, shard_map, call, calls, deadline)


def _send(
    cluster: Cluster,
    shard_map: ShardMap,
    whole: Call[Any],
    calls: dict[int, Call[Any]],
    deadline: Deadline,
) -> Any:
    def calls_for(left: Collection[ShardId], by_name: bool) -> list[ShardWrite]:
        return [
            _shard_write(cluster, shard_map, shard, calls[shard], by_name=by_name)
            for _, shard in left
        ]

    shards = dict.fromkeys((shard_map.description.uid, shard) for shard in calls)
    try:
        outcomes = send_write(cluster, Write([shard_map], shards, calls_for), deadline)
    except NewShardsError as error:
        outcomes = error.outcomes
    else:
        replies = {shard: each.result for (_, shard), each in outcomes.items() if each.result}
        if len(shard_map.shards) == 1:
            return replies.get(0) or Packet(whole.method.response())
        heads = {shard: reply.head for shard, reply in replies.items()}
        return _joined(shard_map, len(shard_map.shards), whole, heads)
    return _finish_on_new_shards(cluster, shard_map, whole, outcomes, deadline)


def _finish_on_new_shards(
    cluster: Cluster, old: ShardMap, call: Call[Any], outcomes: Outcomes, deadline: Deadline
) -> Any:
    """Sends the keys that the old shards did not take."""
    if cluster.write_id:
        # A forwarded write goes by uid, and each of its attempts looks for earlier ones.
        raise start_over()

    def send_rest(rest: Call[Any]) -> Any:
        try:
            return cluster.write(
                [old.by_uid], deadline, partial(prepare_write, cluster, rest, deadline)
            )
        except NotFoundError:
            # It has been freed since, so nobody can tell what it held.
            return None

    assert old.successor
    ids = {shard: each.write_id for (_, shard), each in outcomes.items()}
    taken = {
        shard: each.result.head.SerializeToString()
        for (_, shard), each in outcomes.items()
        if not each.error
    }
    try:
        for shards in old_shards(cluster, old.successor, deadline):
            if shards.generation == old.generation:
                taken = shards.replies_to(lambda shard, _: ids.get(shard)) | taken
        if taken:
            return _finish(old, len(old.shards), taken, call, send_rest)
    except TensorTableError as error:
        raise after_some_parts(error) from None
    raise start_over()


def _finish(
    shard_map: ShardMap,
    count: int,
    taken: dict[int, bytes],
    call: Call[Any],
    send_rest: Callable[[Call[Any]], Any],
) -> Any:
    """Completes a write to which some of `count` earlier shards have given these replies."""
    if not taken:
        return send_rest(call)
    replies = {shard: call.method.response.FromString(reply) for shard, reply in taken.items()}
    left = left_by(taken, count, shard_map, call.method, call.first_request)
    rest = left and send_rest(unary(call.method, left, stepwise=call.stepwise))
    return _joined(shard_map, count, call, replies, rest)


def _joined(
    shard_map: ShardMap,
    count: int,
    call: Call[Any],
    replies: dict[int, Any],
    rest: Packet[Any] | None = None,
) -> Packet[Any]:
    """A write's reply, from those of some of `count` shards and any for all the other keys."""
    if call.method is not methods.INSERT_ABSENT:
        return Packet(Done())
    owners = shards_of_keys(call.first_request.required("keys"), count)
    parts = [(owners == shard, reply) for shard, reply in replies.items()]
    if rest:
        parts.append((~np.isin(owners, list(replies)), rest.head))
    is_stored = np.zeros(len(owners), np.bool_)
    for is_own, reply in parts:
        is_stored[is_own] = stored_from_message(reply, int(is_own.sum()))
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
    if len(shard_map.shards) == 1:
        return [(0, request)]
    if method is methods.CONFIGURE:
        shard_map.sharding.check_settings(settings_from_message(request.head.settings))
        request = request.with_new_head()
        request.head.shards = len(shard_map.shards) if "max_rows" in request.head.names else 0
        return [(shard, request) for shard in range(len(shard_map.shards))]
    keys = request.required(key_field := key_field_of(method))
    for what in ("deltas", "gradients"):
        rows = request.optional(what)
        if rows is not None and not isinstance(rows, Strings):
            check_finite(Deltas(keys, rows), what)
    # A step or a rounded add is one of the whole resource, so that every shard has the same count.
    is_counted = method is methods.APPLY_GRADIENTS or (
        method is methods.ADD and is_rounded_add(shard_map.spec, request.required("deltas"))
    )
    has_progress = method is methods.TRANSFER and request.head.HasField("progress")
    shares = split_keys(shard_map, keys, for_all=is_counted or has_progress)
    parts = [(share.shard, share.part_of(request, key_field)) for share in shares]
    for shard, part in parts if has_progress else ():
        part.head = deepcopy(part.head)
        keep_own_progress(part.head.progress, shard, len(shard_map.shards))
    return parts
