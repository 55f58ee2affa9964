"""Has each shard take its part of a write once, though the write's names may move meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import Reason, TensorTableError, error_from_status
from tensortable_core.spec import Kind


class ShardWrite(NamedTuple):
    # The node refuses it whole if any of its names has moved.
    node_call: NodeCall
    resources: Sequence[ShardMap]
    # The same parts without their names, in node_calls that have one resource each.
    by_uid: Callable[[], list[NodeCall]]


def send_writes(
    cluster: Cluster, writes: Sequence[ShardWrite], deadline: Deadline
) -> list[NodeCall]:
    """It raises LAYOUT_CHANGED only if nothing was written."""
    refresh = partial(cluster.resolver.refresh_nodes, deadline)
    node_calls = [each.node_call for each in writes]
    cluster.fan_out.retry_until_answered(node_calls, deadline, refresh)
    refused = [each for each in writes if each.node_call.error]
    if not refused:
        return node_calls
    resources = [shard_map for each in refused for shard_map in each.resources]
    for shard_map in resources:
        shard_map.may_be_stale = True
    failed = [each.node_call for each in refused]
    has_begun = len(failed) < len(node_calls) or any(
        node_call.is_unanswered for node_call in failed
    )
    if has_begun:
        # A write whose name moves midway belongs to the resource that it first reached.
        again = [
            node_call
            for each in refused
            if each.node_call.is_outdated
            for node_call in each.by_uid()
        ]
        cluster.fan_out.retry_until_answered(again, deadline, refresh)
        # One that is outdated even so is for a resource that has been freed since.
        failed = [
            node_call
            for node_call in (*failed, *again)
            if node_call.error and not node_call.is_outdated
        ]
    if failed:
        raise _failure(failed, resources, is_partial=has_begun and len(node_calls) > 1)
    return node_calls


def _failure(
    failed: Sequence[NodeCall], resources: Sequence[ShardMap], *, is_partial: bool
) -> TensorTableError:
    node_call = min(failed, key=lambda it: (it.is_unanswered, it.is_outdated, it.had_no_time))
    error = node_call.error
    assert error
    message, reason = str(error), error.reason
    renumbered = [it for it in resources if it.spec.kind is Kind.EMBEDDING and len(it.shards) > 1]
    if reason == Reason.BAD_VALUE and renumbered:
        message += " (an embedding's shard knows the id i by the key i // shards)"
    if is_partial:
        message += "; the write's parts for other shards may have been applied"
        reason = reason if node_call.is_unanswered else Reason.PARTIAL_WRITE
    return error_from_status(error.code, message, reason)
