"""Batches. The reads that come before any write go first, then the writes, and then the rest.

A read that takes its keys from an earlier one goes in the round after it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.gathers import Parts
from tensortable._cluster.reads import Request, answer_all, checked_gather
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.steps import prepare_steps
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.arrays import Shape
from tensortable_core.errors import NotFoundError, Reason, TensorTableError, error_from_status
from tensortable_core.kernels.links import (
    LINKED_KEY_BYTES,
    Link,
    check_earlier,
    check_linked_size,
    keys_of_a_write,
)
from tensortable_core.kernels.reads import check_floats
from tensortable_core.proto.batches_pb2 import BatchResponse, Step, WriteBatchRequest
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.shared_errors import check_step_count, in_step, read_between_writes
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed

_Steps: TypeAlias = list[tuple[Request, ShardMap]]
# For each read that has been answered, by its number: the shape of its keys, and its answer.
_Answers: TypeAlias = dict[int, tuple[Shape, Parts]]


def run(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a batch, with all its names resolved together."""
    batch = call.first_request
    requests: list[Request] = []
    for number, step in enumerate(batch.children["steps"]):
        [(field, (packet,))] = step.children.items()
        request = Request(methods.STEPS[field], packet, call.reads[number], number)
        requests.append(_linked(request, step.head, requests))
    check_step_count(len(requests))
    _check_linked_size(requests)
    refs = [request.ref for request in requests]
    if not refs:
        return call.result_of([])
    try:
        if call.method is methods.RUN_BATCH:
            answers = cluster.read(refs, deadline, partial(_read, requests, {}))
        else:
            prepare = partial(_prepare, cluster, requests, batch.head, deadline)
            answers = cluster.write(refs, deadline, prepare)
    except NotFoundError as error:
        if error.reason != Reason.RESOURCE_NOT_FOUND or not error._positions:
            raise
        raise in_step(error._positions[0], error) from None
    return call.result_of(
        Packet(BatchResponse(steps=[number]), tensors=arrays)
        for number, (_, parts) in answers.items()
        for arrays in parts
    )


def _linked(request: Request, step: Step, earlier: list[Request]) -> Request:
    """The request, with its link if it takes its keys from an earlier step."""
    if not step.HasField("keys_from"):
        return request
    source, field = step.keys_from.step, step.keys_from.field
    try:
        check_earlier(source, len(earlier))
        if request.read is None:
            raise keys_of_a_write()
        if (name := request.operation.array_fields[0]) in request.packet.arrays:
            raise malformed(f"a step has both keys_from and the tensor {name}")
        return request._replace(link=Link(source, earlier[source].read, field, request.read.spec))
    except TensorTableError as error:
        raise in_step(request.number, error) from None


def _check_linked_size(requests: list[Request]) -> None:
    """Refuses a chain that multiplies its keys past the limit, before any shard is asked."""
    counts: list[int] = []
    nbytes = 0
    for request in requests:
        if link := request.link:
            counts.append(counts[link.step] * link.field.width)
            try:
                check_linked_size(nbytes := nbytes + counts[-1] * LINKED_KEY_BYTES)
            except TensorTableError as error:
                raise in_step(link.step, error) from None
        elif request.read:
            counts.append(request.packet.required(request.operation.array_fields[0]).size)
        else:
            counts.append(0)


def run_one_step(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Done]:
    """Serves apply_gradients with a batch's id, by which all the shards know the step."""
    request, ids = Request(call.method, call.first_request, None), cluster.fan_out.tunnels.write_ids
    batch_id = ids.borrow()
    head = WriteBatchRequest(batch_id=cluster.write_id or batch_id)

    def prepare(found: list[ShardMap]) -> Callable[[], None]:
        (only,) = found
        return prepare_steps(cluster, [(request, only)], head, only.layout.version, deadline)

    try:
        cluster.write([request.ref], deadline, prepare)
    finally:
        ids.give_back(batch_id)
    return Packet(Done())


def _read(requests: list[Request], earlier: _Answers, attempt: Attempt) -> _Answers:
    """Runs one read on each of the attempt's resources, and adds their answers to the earlier."""
    rounds: dict[int, _Steps] = {}
    levels: dict[int | None, int] = {}
    for request, shard_map in zip(requests, attempt.found, strict=True):
        level = levels.get(request.link.step, -1) + 1 if request.link else 0
        rounds.setdefault(level, []).append((request, shard_map))
        levels[request.number] = level
    answers = earlier.copy()
    for steps in rounds.values():
        attempt.begin_round()
        ready = [(_with_keys(request, each, answers), each) for request, each in steps]
        for (request, _), parts in zip(ready, answer_all(attempt, ready), strict=True):
            keys = request.packet.required(request.operation.array_fields[0])
            answers[request.number or 0] = keys.shape, parts
    return answers


def _with_keys(request: Request, shard_map: ShardMap, answers: _Answers) -> Request:
    """The request with its keys, if it takes them from a step that has now been answered."""
    if not (link := request.link):
        return request
    shape, parts = answers[link.step]
    try:
        keys = link.keys([arrays[link.place] for arrays in parts], shape)
    except TensorTableError as error:
        raise request.name_in(error, shard_map) from None
    arrays = {**request.packet.arrays, request.operation.array_fields[0]: [keys]}
    return request._replace(packet=Packet(request.packet.head, **arrays))


def _prepare(
    cluster: Cluster,
    requests: list[Request],
    head: WriteBatchRequest,
    deadline: Deadline,
    found: list[ShardMap],
) -> Callable[[], _Answers]:
    """Checks a batch that writes, and returns the job that runs it."""
    early, writes, late = _phases(zip(requests, found, strict=True))
    sources = {request.link.step for request in requests if request.link}
    # Gradients are for floats, which cannot be keys. So a source is never late.
    late_sources = {each.description.uid for request, each in late if request.number in sources}
    for request, shard_map in writes:
        try:
            if shard_map.description.uid in late_sources:
                check_floats(shard_map.spec, "apply_gradients")
        except TensorTableError as error:
            raise request.name_in(error, shard_map) from None
    version = max(shard_map.layout.version for shard_map in found)
    send_steps = prepare_steps(cluster, writes, head, version, deadline)
    for step in (*early, *late):
        if not step[0].link:
            checked_gather(*step)

    def send() -> _Answers:
        answers = _read_these(cluster, early, {}, deadline, version)
        for request, shard_map in late:
            if request.link:
                checked_gather(_with_keys(request, shard_map, answers), shard_map)
        send_steps()
        try:
            return _read_these(cluster, late, answers, deadline, None)
        except TensorTableError as error:
            message = f"{error}; the batch's gradients were applied"
            raise error_from_status(error.code, message, Reason.PARTIAL_WRITE) from None

    return send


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
    cluster: Cluster, steps: _Steps, earlier: _Answers, deadline: Deadline, version: int | None
) -> _Answers:
    """Reads from these very resources, and raises LAYOUT_CHANGED if it no longer can."""
    if not steps:
        return earlier

    def job(attempt: Attempt) -> _Answers:
        attempt.version = version
        return _read([request for request, _ in steps], earlier, attempt)

    return cluster.read_at([shard_map for _, shard_map in steps], deadline, job)
