"""Has each shard take its part of a write once, on whichever node is its primary by then."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.failover import FailoverWatch
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._errors import NO_ANSWER
from tensortable._transport.deadlines import Deadline, Instant
from tensortable._transport.retries import RESEND_SECONDS, Attempts
from tensortable_core.errors import (
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.spec import Kind

# A resource's uid, and the number of one of its shards.
ShardId: TypeAlias = tuple[str, int]
# The latest call that carried each shard's part.
Outcomes: TypeAlias = dict[ShardId, NodeCall]


class ShardWrite(NamedTuple):
    """A call that carries one node's part of a write."""

    node_call: NodeCall
    shards: tuple[ShardId, ...]


class Write(NamedTuple):
    """A write that has been split by shard."""

    resources: Sequence[ShardMap]
    shards: Collection[ShardId]
    # Gives calls that take these shards' parts to their present primaries. With True, a node
    # refuses its call whole if one of the names in it has moved.
    calls_for: Callable[[Collection[ShardId], bool], list[ShardWrite]]


class NewShardsError(Exception):
    """A resource got new shards during a write. Its old ones may have taken some of the parts."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes


def send_write(cluster: Cluster, write: Write, deadline: Deadline) -> Outcomes:
    """Has each shard take its part once. It raises LAYOUT_CHANGED only if nothing was written."""
    began = Instant(time.time(), time.monotonic())
    outcomes = _deliver(cluster, write, write.shards, deadline, by_name=True)
    failed = [each for each in outcomes.values() if each.error]
    if not failed:
        return outcomes
    for shard_map in write.resources:
        shard_map.may_be_stale = True
    _check_shards_remain(write, outcomes, began, deadline)
    has_begun = len(failed) < len(outcomes) or any(each.is_unanswered for each in failed)
    if has_begun:
        # A write whose name moves midway belongs to the resource that it first reached.
        moved = [shard for shard, each in outcomes.items() if each.is_outdated]
        outcomes |= _deliver(cluster, write, moved, deadline, by_name=False)
        _check_shards_remain(write, outcomes, began, deadline)
        freed = {each.description.uid for each in write.resources if each.is_freed}
        failed = [
            each
            for (uid, _), each in outcomes.items()
            if each.error and not (each.is_outdated and uid in freed)
        ]
    if failed:
        is_split = len({*map(id, outcomes.values())}) > 1
        raise _failure(failed, write.resources, has_begun=has_begun, is_split=is_split)
    return outcomes


def _check_shards_remain(
    write: Write, outcomes: Outcomes, began: Instant, deadline: Deadline
) -> None:
    """Raises NewShardsError if the parts that are left have to be split again."""
    left = [each for each in outcomes.values() if each.error]
    may_go_on = all(each.is_unanswered or each.is_outdated for each in left)
    if left and may_go_on and any(each.successor for each in write.resources):
        if began.seconds_ago > RESEND_SECONDS:
            raise UnavailableError(
                f"a write may or may not have happened, and after {RESEND_SECONDS:g} s it is not "
                "sent to new shards, as it could apply twice",
                Reason.OUTCOME_UNKNOWN,
            )
        if not deadline.has_passed:
            raise NewShardsError(outcomes)


def _deliver(
    cluster: Cluster, write: Write, left: Collection[ShardId], deadline: Deadline, *, by_name: bool
) -> Outcomes:
    """Sends these shards' parts, and again after each move, until they have their answers."""
    fan_out, outcomes = cluster.fan_out, Outcomes()
    # A node answers a write id that it knows without looking at the call. So a call keeps its id
    # only while it has the same parts. Parts that are regrouped are known by their batch's id.
    ids: dict[tuple[ShardId, ...], WriteId] = {}
    try:
        while left:
            with FailoverWatch(cluster.resolver, write.resources, deadline) as watch:
                calls = write.calls_for(left, by_name)
                for each, shards in calls:
                    if each.write_id is None:
                        each.write_id = ids.get(shards) or fan_out.tunnels.write_ids.borrow()
                        ids[shards] = each.write_id
                    if outcomes:
                        each.attempts = Attempts(
                            each.call, watch, each.address, wait=fan_out.tunnels.wait
                        )
                        for shard in shards:
                            if (earlier := outcomes.get(shard)) and earlier.attempts:
                                each.attempts.follow(earlier.attempts)
                fan_out.retry_until_answered([each for each, _ in calls], watch, watch.look)
            outcomes |= {it: each for each, shards in calls for it in shards if it in left}
            left = {it for it in left if outcomes[it].is_unanswered or outcomes[it].is_outdated}
            if left and not _has_moved(cluster, watch, [outcomes[it] for it in left], deadline):
                break
            if any(each.successor for each in write.resources):
                break
        return outcomes
    finally:
        for write_id in ids.values():
            fan_out.tunnels.write_ids.give_back(write_id)


def _has_moved(
    cluster: Cluster, watch: FailoverWatch, failed: Sequence[NodeCall], deadline: Deadline
) -> bool:
    """Whether the calls should go elsewhere. If a node has said so, the catalog must answer."""
    reasons = [getattr(each.cause, "reason", None) for each in failed]
    try:
        return not deadline.has_passed and (
            watch.look(insist=Reason.LAYOUT_CHANGED in reasons)
            or cluster.awaits_failover(watch, [each.error for each in failed if each.error])
        )
    except TensorTableError:
        return False


def start_over() -> FailedPreconditionError:
    """The error that has Cluster.write resolve a write's names again. Nothing may be written."""
    return FailedPreconditionError("it has new shards", Reason.LAYOUT_CHANGED)


def after_some_parts(error: TensorTableError) -> TensorTableError:
    message = f"{error}; the write's parts for other shards may have been applied"
    reason = error.reason if isinstance(error, NO_ANSWER) else Reason.PARTIAL_WRITE
    return error_from_status(error.code, message, reason)


def _failure(
    failed: Sequence[NodeCall], resources: Sequence[ShardMap], *, has_begun: bool, is_split: bool
) -> TensorTableError:
    """The error for a write that these calls failed. A refusal says more than silence."""
    node_call = min(failed, key=lambda it: (it.is_unanswered, it.is_outdated, it.had_no_time))
    error = node_call.error
    assert error
    if has_begun and node_call.is_outdated:
        # Starting over would apply the other parts twice.
        assert node_call.subject
        error = UnavailableError(f"{node_call.subject()}: {error}", Reason.CATCHING_UP)
    renumbered = [it for it in resources if it.spec.kind is Kind.EMBEDDING and len(it.shards) > 1]
    message = str(error)
    if error.reason == Reason.BAD_VALUE and renumbered:
        message += " (an embedding's shard knows the id i by the key i // shards)"
    error = error_from_status(error.code, message, error.reason)
    # The shards that did not refuse a superseded write may only have remembered it.
    is_partial = has_begun and is_split and error.reason != Reason.SUPERSEDED
    return after_some_parts(error) if is_partial else error
