"""Reads of rows. Each node gets one call, with a step for each of its shards."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.gathers import Gather, Parts, ShardRequest, gather_for
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call, Reader, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.reads import Read
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shared_errors import step_label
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
        """Begins errors as a server would have."""
        try:
            yield
        except TensorTableError as error:
            error.about(shard_map.label)
            raise error if self.number is None else error.about(step_label(self.number)) from None


def read(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (packet,) = call.requests()
    request = Request(call.method, packet, call.reads[0] if call.reads else None)

    def job(attempt: Attempt) -> Any:
        (shard_map,) = attempt.found
        if len(shard_map.shards) <= 1:
            return _forward(attempt, call, packet)
        (parts,) = answer_all(attempt, [(request, shard_map)])
        return result_of(call, (Packet(call.method.response(), rows=arrays) for arrays in parts))

    return cluster.read([request.ref], deadline, job)


def _forward(attempt: Attempt, call: Call[Any], packet: Packet[Any]) -> Any:
    (shard_map,), packet = attempt.found, packet.with_new_head()
    shard_map.check_has_rows()
    node = attempt.address(call.method.ref_in(packet.head), shard_map, 0)
    node_call = attempt.node_call(
        shard_map, 0, node, replace(call, requests=lambda: (packet,), encoded=None)
    )
    return attempt.run([node_call])[0]


def checked_gather(request: Request, shard_map: ShardMap) -> Gather:
    assert request.read
    shard_map.check_has_rows()
    with request.naming(shard_map):
        return gather_for(shard_map, request.read, request.method, request.packet)


@dataclass(slots=True)
class _ShardRead:
    request: Request
    shard_map: ShardMap
    shard_request: ShardRequest
    parts: Parts

    @property
    def width(self) -> int:
        return len(self.shard_map.spec.fields) + getattr(
            self.shard_request.request.head, "with_mask", 0
        )


def answer_all(attempt: Attempt, reads: Sequence[tuple[Request, ShardMap]]) -> list[Parts]:
    gathers = [checked_gather(*each) for each in reads]
    by_read: list[list[_ShardRead]] = []
    by_node: dict[str, list[_ShardRead]] = {}
    for (request, shard_map), gather in zip(reads, gathers, strict=True):
        by_read.append(
            [_ShardRead(request, shard_map, shard_request, []) for shard_request in gather.requests]
        )
        for asked in by_read[-1]:
            shard, method, packet = asked.shard_request
            node = attempt.address(method.ref_in(packet.head), shard_map, shard)
            by_node.setdefault(node, []).append(asked)
    node_calls = [
        _node_call(attempt, node, group)
        for node, asked in by_node.items()
        for group in _groups(asked)
    ]
    attempt.run(node_calls)
    answers = []
    for (request, shard_map), gather, each in zip(reads, gathers, by_read, strict=True):
        with request.naming(shard_map):
            answers.append(gather.answer([asked.parts for asked in each]))
    return answers


def _groups(asked: list[_ShardRead]) -> Iterator[list[_ShardRead]]:
    """Those that can share a call. Splitting can take a batch past its limit of steps."""
    most = MAX_BATCH_STEPS if asked[0].shard_request.method in methods.STEP_FIELDS else 1
    return (asked[start : start + most] for start in range(0, len(asked), most))


def _node_call(attempt: Attempt, node: str, group: list[_ShardRead]) -> NodeCall:
    first = group[0]
    call: Call[Any]
    if len(group) == 1 and first.request.number is None:
        _, method, packet = first.shard_request
        call = Call(method, lambda: (packet,), partial(_PartsReader, first))
    else:
        steps = [
            Packet(Step(number=asked.request.number)).holding(
                methods.STEP_FIELDS[asked.shard_request.method], [asked.shard_request.request]
            )
            for asked in group
        ]
        batch = Packet(BatchRequest()).holding("steps", steps)
        call = Call(methods.RUN_BATCH, lambda: (batch,), partial(_StepsReader, group))
    # The shard to name, if the node is down, is one that no other node can stand in for.
    scarcest = min(group, key=lambda asked: asked.shard_map.sharding.replicas)
    return attempt.node_call(scarcest.shard_map, scarcest.shard_request.shard, node, call)


class _PartsReader(Reader[None]):
    """Keeps the parts of one shard's answer."""

    def __init__(self, asked: _ShardRead) -> None:
        self._parts = asked.parts

    def add(self, response: Packet[Any]) -> None:
        self._parts.append([array for name in _ANSWER_FIELDS for array in response.repeated(name)])

    def result(self) -> None:
        pass


class _StepsReader(Reader[None]):
    """Keeps the parts of several shards' answers, which come in one batch."""

    def __init__(self, group: list[_ShardRead]) -> None:
        self._group = group

    def add(self, response: Packet[BatchResponse]) -> None:
        tensors, start = response.repeated("tensors"), 0
        for number in response.head.steps:
            asked = self._group[number]
            asked.parts.append(tensors[start : start + asked.width])
            start += asked.width

    def result(self) -> None:
        pass
