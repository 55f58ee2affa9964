"""Reads of rows. Each node gets one call, with a step for each of its shards."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.gathers import Gather, Parts, gather_for
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.reads import Read
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shared_errors import in_step
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

_ANSWER_FIELDS = ("values", "rows", "found")


@dataclass(frozen=True)
class Request:
    """One read or write of the user's, before it is split."""

    method: Method[Any, Any]
    packet: Packet[Any]
    # None unless it reads rows.
    read: Read | None
    # Its place in a batch.
    number: int | None = None

    @property
    def ref(self) -> Ref:
        return self.method.ref_in(self.packet.head)

    @contextlib.contextmanager
    def naming(self, shard_map: ShardMap) -> Iterator[None]:
        """Puts the step and the resource in front of errors, as a server would."""
        try:
            yield
        except TensorTableError as error:
            raise in_step(self.number, error.about(shard_map.label)) from None


def read(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a single read. One of a resource with a single shard is only forwarded."""
    request = Request(call.method, call.first_request, call.reads[0] if call.reads else None)

    def job(attempt: Attempt) -> Any:
        (shard_map,) = attempt.found
        shard_map.check_has_rows()
        if len(shard_map.shards) == 1:
            return attempt.run(attempt.on_each_shard(call))[0]
        (parts,) = answer_all(attempt, [request])
        return call.result_of(Packet(call.method.response(), rows=arrays) for arrays in parts)

    return cluster.read([request.ref], deadline, job)


def checked_gather(request: Request, shard_map: ShardMap) -> Gather:
    assert request.read
    shard_map.check_has_rows()
    with request.naming(shard_map):
        return gather_for(shard_map, request.read, request.method, request.packet)


class _ShardRead(NamedTuple):
    """One shard's share of a read, and the parts of its answer so far."""

    number: int | None
    shard_map: ShardMap
    shard: int
    method: Method[Any, Any]
    packet: Packet[Any]
    parts: Parts


def answer_all(attempt: Attempt, requests: Sequence[Request]) -> list[Parts]:
    """Runs one read on each of the attempt's resources, with as few calls as will do."""
    reads = [(*each, checked_gather(*each)) for each in zip(requests, attempt.found, strict=True)]
    by_read = [
        [_ShardRead(request.number, shard_map, *each, []) for each in gather.requests]
        for request, shard_map, gather in reads
    ]
    by_node: dict[str, list[_ShardRead]] = {}
    for asked in chain(*by_read):
        node = attempt.address(asked.method.ref_in(asked.packet.head), asked.shard_map, asked.shard)
        by_node.setdefault(node, []).append(asked)
    attempt.run(
        [_node_call(attempt, node, group) for node in by_node for group in _groups(by_node[node])]
    )
    answers = []
    for (request, shard_map, gather), each in zip(reads, by_read, strict=True):
        with request.naming(shard_map):
            answers.append(gather.join([asked.parts for asked in each]))
    return answers


def _groups(asked: list[_ShardRead]) -> Iterator[list[_ShardRead]]:
    """Splits a node's reads into calls, as sharding can take a batch past its limit of steps."""
    most = MAX_BATCH_STEPS if asked[0].method in methods.STEP_FIELDS else 1
    return (asked[start : start + most] for start in range(0, len(asked), most))


def _node_call(attempt: Attempt, node: str, group: list[_ShardRead]) -> NodeCall:
    """One call for these reads: a batch, unless there is only a single read."""
    first = group[0]
    if len(group) == 1 and first.number is None:
        call = Call(first.method, [first.packet].copy, partial(_keep_parts, first))
    else:
        steps = [
            Packet(Step(number=it.number)).holding(methods.STEP_FIELDS[it.method], [it.packet])
            for it in group
        ]
        batch = Packet(BatchRequest()).holding("steps", steps)
        call = Call(methods.RUN_BATCH, [batch].copy, partial(_keep_steps, group))
    # The shard to name, if the node is down, is one that no other node can stand in for.
    scarcest = min(group, key=lambda asked: asked.shard_map.sharding.replicas)
    return attempt.cluster.node_call(scarcest.shard_map, scarcest.shard, node, call)


def _keep_parts(asked: _ShardRead, responses: Iterable[Packet[Any]]) -> None:
    """Keeps the parts of one shard's answer."""
    for response in responses:
        asked.parts.append([array for name in _ANSWER_FIELDS for array in response.repeated(name)])


def _keep_steps(group: list[_ShardRead], responses: Iterable[Packet[BatchResponse]]) -> None:
    """Keeps the parts of several shards' answers, which come in one batch."""
    for response in responses:
        tensors = iter(response.repeated("tensors"))
        for asked in (group[number] for number in response.head.steps):
            head = asked.packet.head
            width = len(getattr(head, "selected", ()) or asked.shard_map.spec.fields)
            width += getattr(head, "with_mask", 0)
            asked.parts.append(list(islice(tensors, width)))
