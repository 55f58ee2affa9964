"""The gradients of a batch. Each node gets one call, and each shard takes the batch's id once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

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
from tensortable._cluster.handovers import left_by, old_shards
from tensortable._cluster.reads import Request
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.step_counts import level_if_due, note_uneven
from tensortable._cluster.writes import parts_of
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import Step, WriteBatchRequest
from tensortable_core.proto.rows_pb2 import ApplyGradientsRequest
from tensortable_core.sharding import uid_tag
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.write_ids import id_of_batch

_Steps: TypeAlias = Sequence[tuple[Request, ShardMap]]


class _Part(NamedTuple):
    """One shard's gradients from one step."""

    number: int | None
    shard_map: ShardMap
    shard: int
    packet: Packet[Any]

    def addressed(self, node: str, version: int | None) -> Packet[ApplyGradientsRequest]:
        addressed = self.packet.with_new_head()
        self.shard_map.address(addressed.head.resource, self.shard, node, version)
        # Gradients suit any initializer, and a refusal of some shards' parts would lose those.
        addressed.head.resource.spec_id = 0
        return addressed

    def as_step(self, node: str, version: int | None) -> Packet[Step]:
        step = Step(number=self.number, is_alone=self.number is None)
        return Packet(step).holding("apply_gradients", [self.addressed(node, version)])


def prepare_steps(
    cluster: Cluster, steps: _Steps, head: WriteBatchRequest, version: int, deadline: Deadline
) -> Callable[[], None]:
    """Checks the steps and splits them, and returns the job that sends them."""
    parts: dict[ShardId, list[_Part]] = {}
    for request, shard_map in steps:
        try:
            shard_map.spec.check_mutable()
            packets = _packets(cluster, request, shard_map, head, deadline)
        except TensorTableError as error:
            raise request.name_in(error, shard_map) from None
        for shard, packet in packets:
            part = _Part(request.number, shard_map, shard, packet)
            parts.setdefault((shard_map.description.uid, shard), []).append(part)
    resources = [*{own[0].shard_map: None for own in parts.values()}]
    written = [*{uid_tag(each.description.uid) ^ each.generation for each in resources}]

    def shard_write(node: str, shards: list[ShardId], by_name: bool) -> ShardWrite:
        own = [part for shard in shards for part in parts[shard]]
        least = version if by_name else None
        if len(own) == 1 and own[0].number is None:
            # A batch around one part would only add to the work at both ends.
            step = own[0].addressed(node, least)
            step.head.batch_id.CopyFrom(head.batch_id)
            step.head.resources[:] = written
            call: Call[Any] = unary(methods.APPLY_GRADIENTS, step, is_bound=True)
        else:
            packets = [part.as_step(node, least) for part in own]
            batch = Packet(head).with_new_head().holding("steps", packets)
            batch.head.resources[:] = written
            call = unary(methods.RUN_WRITE_BATCH, batch, is_bound=True)
        return ShardWrite(cluster.node_call(own[0].shard_map, own[0].shard, node, call), (*shards,))

    def calls_for(left: Collection[ShardId], by_name: bool) -> list[ShardWrite]:
        # Ranks meet only in calls that have the same shards, so theirs keep the finished ones too.
        is_ranked = by_name and head.HasField("rank")
        wanted = {shard: each for shard, each in parts.items() if is_ranked or shard in left}
        return [
            shard_write(node, shards, by_name)
            for node, shards in _groups(wanted, MAX_BATCH_STEPS if by_name else 1)
            if any(shard in left for shard in shards)
        ]

    def send() -> None:
        # One rank is enough, as no shard takes the step without it.
        levelled = [] if head.rank.number else resources
        level_if_due(cluster, levelled, deadline, head)
        try:
            send_write(cluster, Write(resources, parts, calls_for), deadline)
            return
        except NewShardsError as error:
            outcomes = error.outcomes
        except BaseException as error:
            note_uneven(cluster, levelled)
            if getattr(error, "reason", None) == Reason.PARTIAL_WRITE:
                with contextlib.suppress(TensorTableError):
                    level_if_due(cluster, levelled, deadline, None)
            raise
        _finish_on_new_shards(cluster, steps, head, outcomes, deadline)

    return send


def _packets(
    cluster: Cluster, request: Request, found: ShardMap, head: WriteBatchRequest, deadline: Deadline
) -> list[tuple[int, Packet[Any]]]:
    """Each shard's part of a step, but for what the resource's earlier shards have taken."""
    packet = request.packet
    for old in old_shards(cluster, found, deadline):
        taken = old.replies_to(lambda *_: id_of_batch(head))
        if (left := left_by(taken, len(old.shards), found, request.method, packet)) is None:
            return []
        packet = left
    return parts_of(found, request.method, packet)


def _finish_on_new_shards(
    cluster: Cluster, steps: _Steps, head: WriteBatchRequest, outcomes: Outcomes, deadline: Deadline
) -> None:
    """Sends the steps again. The resources that keep their shards know the batch by its id."""

    def prepare(found: list[ShardMap]) -> Callable[[], None]:
        again = [(request, each) for (request, _), each in zip(steps, found, strict=True)]
        return prepare_steps(cluster, again, head, 0, deadline)

    try:
        if _may_have_begun(cluster, [each for _, each in steps], head, outcomes, deadline):
            return cluster.write([each.by_uid for _, each in steps], deadline, prepare)
    except TensorTableError as error:
        raise after_some_parts(error) from None
    raise start_over()


def _may_have_begun(
    cluster: Cluster,
    found: Sequence[ShardMap],
    head: WriteBatchRequest,
    outcomes: Outcomes,
    deadline: Deadline,
) -> bool:
    """If not, the batch's names may have moved before it was sent, so it must go by them again."""
    replaced = {each.description.uid: each.successor for each in found if each.successor}
    for (uid, _), each in outcomes.items():
        if not each.error or (uid not in replaced and each.attempts and each.attempts.doubt):
            return True
    id_ = id_of_batch(head)
    earlier = (it for each in replaced.values() for it in old_shards(cluster, each, deadline))
    return any(shards.replies_to(lambda *_: id_) for shards in earlier)


def _groups(parts: dict[ShardId, list[_Part]], most: int) -> list[tuple[str, list[ShardId]]]:
    """The node and shards of each call. A shard takes a batch once, so its steps stay together."""
    groups: list[tuple[str, list[ShardId]]] = []
    latest: dict[str, list[ShardId]] = {}
    counts: dict[str, int] = {}
    for shard, steps in parts.items():
        (node,) = steps[0].shard_map.shards[steps[0].shard]
        if node not in latest or counts[node] + len(steps) > most:
            latest[node], counts[node] = [], 0
            groups.append((node, latest[node]))
        latest[node].append(shard)
        counts[node] += len(steps)
    return groups
