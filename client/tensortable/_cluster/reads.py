"""Reads of rows. Each node gets one call, with a step for each of its shards."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand
from tensortable._cluster.gathers import Gather, Parts, Question, gather_for
from tensortable._cluster.reach import Attempt, Cluster
from tensortable._plans.call import Call, result_of
from tensortable._transport.retries import Deadline
from tensortable_core.conflicts import step_label
from tensortable_core.errors import TensorTableError
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

_ANSWER_FIELDS = ("values", "rows", "found")


@dataclass(frozen=True)
class Request:
    method: Method[Any, Any]
    packet: Packet[Any]
    # Its place in a batch.
    number: int | None = None

    @property
    def ref(self) -> Ref:
        return self.method.ref_in(self.packet.head)

    @contextlib.contextmanager
    def naming(self, located: Located) -> Iterator[None]:
        """Begins errors as a server would have."""
        try:
            yield
        except TensorTableError as error:
            error.about(located.label)
            raise error if self.number is None else error.about(step_label(self.number)) from None


def read(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (packet,) = call.requests()
    request = Request(call.method, packet)

    def job(attempt: Attempt) -> Any:
        (located,) = attempt.found
        if len(located.shards) <= 1:
            return _forward(attempt, call, packet)
        (parts,) = answer_all(attempt, [(request, located)])
        return result_of(call, (_response(call.method, packet, arrays) for arrays in parts))

    return cluster.read([request.ref], deadline, job)


def _forward(attempt: Attempt, call: Call[Any], packet: Packet[Any]) -> Any:
    (located,), packet = attempt.found, packet.with_new_head()
    located.check_has_rows()
    node = attempt.aim(call.method.ref_in(packet.head), located, 0)
    errand = attempt.errand(located, 0, node, replace(call, requests=lambda: (packet,)))
    return attempt.run([errand])[0]


def _response(method: Method[Any, Any], request: Packet[Any], arrays: list[Any]) -> Packet[Any]:
    head = method.response()
    if method is methods.STREAM_CONTAINS:
        return Packet(head, found=arrays)
    if method is not methods.STREAM_FIND:
        return Packet(head, rows=arrays)
    width = len(arrays) - request.head.with_mask
    return Packet(head, values=arrays[:width], found=arrays[width:])


def checked_gather(request: Request, located: Located) -> Gather:
    located.check_has_rows()
    with request.naming(located):
        return gather_for(located, request.method, request.packet)


@dataclass(slots=True)
class _Asked:
    request: Request
    located: Located
    question: Question
    parts: Parts

    @property
    def width(self) -> int:
        return len(self.located.spec.fields) + getattr(self.question.request.head, "with_mask", 0)


def answer_all(attempt: Attempt, reads: Sequence[tuple[Request, Located]]) -> list[Parts]:
    gathers = [checked_gather(*each) for each in reads]
    by_read: list[list[_Asked]] = []
    by_node: dict[str, list[_Asked]] = {}
    for (request, located), gather in zip(reads, gathers, strict=True):
        by_read.append([_Asked(request, located, question, []) for question in gather.questions])
        for asked in by_read[-1]:
            shard, method, packet = asked.question
            node = attempt.aim(method.ref_in(packet.head), located, shard)
            by_node.setdefault(node, []).append(asked)
    errands = [
        _errand(attempt, node, group) for node, asked in by_node.items() for group in _groups(asked)
    ]
    attempt.run(errands)
    answers = []
    for (request, located), gather, each in zip(reads, gathers, by_read, strict=True):
        with request.naming(located):
            answers.append(gather.answer([asked.parts for asked in each]))
    return answers


def _groups(asked: list[_Asked]) -> Iterator[list[_Asked]]:
    """Those that can share a call. Splitting can take a batch past its limit of steps."""
    most = MAX_BATCH_STEPS if asked[0].question.method in methods.STEP_FIELDS else 1
    return (asked[start : start + most] for start in range(0, len(asked), most))


def _errand(attempt: Attempt, node: str, group: list[_Asked]) -> Errand:
    first = group[0]
    call: Call[Any]
    if len(group) == 1 and first.request.number is None:
        _, method, packet = first.question
        call = Call(method, lambda: (packet,), partial(_PartsReader, first))
    else:
        steps = [
            Packet(Step(number=asked.request.number)).holding(
                methods.STEP_FIELDS[asked.question.method], [asked.question.request]
            )
            for asked in group
        ]
        batch = Packet(BatchRequest()).holding("steps", steps)
        call = Call(methods.RUN_BATCH, lambda: (batch,), partial(_StepsReader, group))
    # The shard to name, if the node is down, is one that no other node can stand in for.
    scarcest = min(group, key=lambda asked: asked.located.spread.replicas)
    return attempt.errand(scarcest.located, scarcest.question.shard, node, call)


class _PartsReader:
    def __init__(self, asked: _Asked) -> None:
        self._parts = asked.parts

    def add(self, response: Packet[Any]) -> None:
        self._parts.append([array for name in _ANSWER_FIELDS for array in response.repeated(name)])

    def result(self) -> None:
        pass


class _StepsReader:
    def __init__(self, group: list[_Asked]) -> None:
        self._group = group

    def add(self, response: Packet[BatchResponse]) -> None:
        tensors, start = response.repeated("tensors"), 0
        for number in response.head.steps:
            asked = self._group[number]
            asked.parts.append(tensors[start : start + asked.width])
            start += asked.width

    def result(self) -> None:
        pass
