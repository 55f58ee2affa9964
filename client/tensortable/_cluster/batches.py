"""Batches. The reads that come before any write go first, then the writes, and then the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.reads import Request, answer_all, checked_gather
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.writes import ShardWrite, parts_of, send_writes
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import NotFoundError, Reason, TensorTableError, error_from_status
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import BatchResponse, Step, WriteBatchRequest
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.sharding import uid_tag
from tensortable_core.shared_errors import check_step_count, in_step, read_between_writes
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

_Steps: TypeAlias = list[tuple[Request, ShardMap]]
_Responses: TypeAlias = list[Packet[BatchResponse]]


class _Part(NamedTuple):
    """One shard's gradients from one step."""

    number: int | None
    shard_map: ShardMap
    shard: int
    packet: Packet[Any]

    def as_step(self, node: str, version: int | None) -> Packet[Step]:
        addressed = self.packet.with_new_head()
        self.shard_map.address(addressed.head.resource, self.shard, node, version)
        step = Step(number=self.number, is_alone=self.number is None)
        return Packet(step).holding("apply_gradients", [addressed])


def run(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a batch, with all its names resolved together."""
    batch = call.first_request
    requests = [
        Request(methods.STEPS[field], packet, call.reads[number], number)
        for number, step in enumerate(batch.children["steps"])
        for field, (packet,) in step.children.items()
    ]
    check_step_count(len(requests))
    refs = [request.ref for request in requests]
    if not refs:
        return call.result_of([])
    try:
        if call.method is methods.RUN_BATCH:
            responses = cluster.read(refs, deadline, partial(_read, requests))
        else:
            prepare = partial(_prepare, cluster, requests, batch.head, deadline)
            responses = cluster.write(refs, deadline, prepare)
    except NotFoundError as error:
        if error.reason != Reason.RESOURCE_NOT_FOUND or not error._positions:
            raise
        raise in_step(error._positions[0], error) from None
    return call.result_of(responses)


def run_one_step(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Done]:
    """Serves apply_gradients as a batch, so that all the shards know the step by one id."""
    request, ids = Request(call.method, call.first_request, None), cluster.fan_out.tunnels.write_ids
    batch_id = ids.borrow()
    head = WriteBatchRequest(batch_id=cluster.write_id or batch_id)
    try:
        cluster.write(
            [request.ref], deadline, partial(_prepare, cluster, [request], head, deadline)
        )
    finally:
        ids.give_back(batch_id)
    return Packet(Done())


def _read(requests: Sequence[Request], attempt: Attempt) -> _Responses:
    """Runs the reads, and gives the responses that one server would."""
    return [
        Packet(BatchResponse(steps=[request.number or 0]), tensors=arrays)
        for request, parts in zip(requests, answer_all(attempt, requests), strict=True)
        for arrays in parts
    ]


def _prepare(
    cluster: Cluster,
    requests: list[Request],
    head: WriteBatchRequest,
    deadline: Deadline,
    found: list[ShardMap],
) -> Callable[[], _Responses]:
    """Checks a batch that writes, and returns the job that runs it."""
    early, writes, late = _phases(zip(requests, found, strict=True))
    by_node: dict[str, list[_Part]] = {}
    for request, shard_map in writes:
        try:
            shard_map.spec.check_mutable()
            packets = parts_of(shard_map, request.method, request.packet)
        except TensorTableError as error:
            raise request.name_in(error, shard_map) from None
        for shard, packet in packets:
            (node,) = shard_map.shards[shard]
            by_node.setdefault(node, []).append(_Part(request.number, shard_map, shard, packet))
    for step in (*early, *late):
        checked_gather(*step)
    version = max(shard_map.layout.version for shard_map in found)
    written = {uid_tag(shard_map.description.uid) for _, shard_map in writes}

    def node_call(parts: list[_Part], version: int | None) -> NodeCall:
        _, shard_map, shard, _ = parts[0]
        (node,) = shard_map.shards[shard]
        packets = [part.as_step(node, version) for part in parts]
        batch = Packet(head).with_new_head().holding("steps", packets)
        batch.head.resources.extend(written)
        call = unary(methods.RUN_WRITE_BATCH, batch, is_bound=True)
        return cluster.node_call(shard_map, shard, node, call)

    def shard_write(parts: list[_Part]) -> ShardWrite:
        return ShardWrite(
            node_call(parts, version),
            [part.shard_map for part in parts],
            by_uid=lambda: [node_call(each, None) for each in _by_shard(parts)],
        )

    def send() -> _Responses:
        answered = _read_these(cluster, early, deadline, version)
        groups = [group for parts in by_node.values() for group in _groups(parts)]
        send_writes(cluster, [shard_write(group) for group in groups], deadline)
        try:
            return answered + _read_these(cluster, late, deadline, None)
        except TensorTableError as error:
            message = f"{error}; the batch's gradients were applied"
            raise error_from_status(error.code, message, Reason.PARTIAL_WRITE) from None

    return send


def _by_shard(parts: list[_Part]) -> Iterable[list[_Part]]:
    by_shard: dict[tuple[str, int], list[_Part]] = {}
    for part in parts:
        by_shard.setdefault((part.shard_map.description.uid, part.shard), []).append(part)
    return by_shard.values()


def _groups(parts: list[_Part]) -> list[list[_Part]]:
    """Splits a node's parts into calls. A shard takes a batch once, so its steps stay together."""
    groups: list[list[_Part]] = [[]]
    for steps in _by_shard(parts):
        if len(groups[-1]) + len(steps) > MAX_BATCH_STEPS:
            groups.append([])
        groups[-1] += steps
    return groups


def _phases(steps: Iterable[tuple[Request, ShardMap]]) -> tuple[_Steps, _Steps, _Steps]:
    """The reads that go before the writes, the writes, and the reads that must see them."""
    early: _Steps = []
    writes: _Steps = []
    late: _Steps = []
    written, read_late = set[str](), set[str]()
    for request, shard_map in steps:
        uid = shard_map.description.uid
        if request.method is not methods.APPLY_GRADIENTS:
            (late if uid in written else early).append((request, shard_map))
            read_late |= {uid} & written
        elif uid in read_late:
            raise request.name_in(read_between_writes(), shard_map)
        else:
            writes.append((request, shard_map))
            written.add(uid)
    return early, writes, late


def _read_these(
    cluster: Cluster, steps: _Steps, deadline: Deadline, version: int | None
) -> _Responses:
    """Reads from these very resources, and raises LAYOUT_CHANGED if it no longer can."""
    if not steps:
        return []

    def job(attempt: Attempt) -> _Responses:
        attempt.version = version
        return _read([request for request, _ in steps], attempt)

    return cluster.read_at([shard_map for _, shard_map in steps], deadline, job)
