"""Reads of rows. Each node gets one call, with a step for each of its shards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.gathers import Gather, Parts, ShardShape, gather_for
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.links import Link
from tensortable_core.kernels.reads import Read
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse, Step
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shared_errors import in_step
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, size_of, tag_of
from tensortable_core.wire.fields import Pieces, field_header, split_tensors
from tensortable_core.wire.methods import Method
from tensortable_core.wire.reads import READ_OPERATIONS, ReadOperation

_OPERATIONS = {each.method: each for each in READ_OPERATIONS}
_REF_TAGS = {each: tag_of(each.method.request, each.ref_field) for each in READ_OPERATIONS}
_STEPS_TAG = tag_of(BatchRequest, "steps")
_BATCH_ANSWER_TAGS = {tag_of(BatchResponse, "tensors"): "tensors"}


class Request(NamedTuple):
    """One read or write of the user's, before it is split."""

    method: Method[Any, Any]
    packet: Packet[Any]
    # None unless it reads rows.
    read: Read | None
    # Its place in a batch.
    number: int | None = None
    # With this, its packet has no keys until an earlier step has been answered.
    link: Link | None = None

    @property
    def operation(self) -> ReadOperation:
        return _OPERATIONS[self.method]

    @property
    def ref(self) -> Ref:
        return self.method.ref_in(self.packet.head)

    def name_in(self, error: TensorTableError, shard_map: ShardMap) -> TensorTableError:
        """Puts the step and the resource in front of an error, as a server would."""
        return in_step(self.number, error.about(shard_map.label))


def read(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Serves a single read. One of a resource with a single shard is only forwarded."""
    request = Request(call.method, call.first_request, call.reads[0] if call.reads else None)

    def job(attempt: Attempt) -> Any:
        (shard_map,) = attempt.found
        shard_map.check_has_rows()
        if len(shard_map.shards) == 1:
            return attempt.run(attempt.on_each_shard(call))[0]
        (parts,) = answer_all(attempt, [(request, shard_map)])
        return call.result_of(Packet(call.method.response(), rows=arrays) for arrays in parts)

    return cluster.read([request.ref], deadline, job)


def checked_gather(request: Request, shard_map: ShardMap) -> Gather:
    assert request.read
    shard_map.check_has_rows()
    try:
        return gather_for(shard_map, request.read, request.operation, request.packet)
    except TensorTableError as error:
        raise request.name_in(error, shard_map) from None


class _ShardRead(NamedTuple):
    """One shard's share of a read, and the parts of its answer so far."""

    number: int | None
    shard_map: ShardMap
    shard: int
    shape: ShardShape
    encoded: Pieces
    parts: Parts


def answer_all(attempt: Attempt, steps: Sequence[tuple[Request, ShardMap]]) -> list[Parts]:
    """Runs reads that all have their keys, with as few calls as will do."""
    reads: list[tuple[Request, ShardMap, Gather, list[Parts]]] = [
        (*each, checked_gather(*each), []) for each in steps
    ]
    by_node: dict[str, list[_ShardRead]] = {}
    for request, shard_map, (shape, shares, _), answers in reads:
        for shard, arrays in shares:
            node = attempt.choose(shard_map, shard)
            ref = shard_map.encoded_ref(_REF_TAGS[shape.operation], shard, node, attempt.version)
            answers.append([])
            asked = _ShardRead(
                request.number, shard_map, shard, shape, [ref, shape.encoded, *arrays], answers[-1]
            )
            by_node.setdefault(node, []).append(asked)
    node_calls = []
    for node, group in by_node.items():
        # Sharding can take a batch past its limit of steps.
        most = MAX_BATCH_STEPS if group[0].shape.operation.step_tag else 1
        for start in range(0, len(group), most):
            node_calls.append(_node_call(attempt.cluster, node, group[start : start + most]))
    attempt.run(node_calls)
    joined = []
    for request, shard_map, gather, answers in reads:
        try:
            joined.append(gather.join(answers))
        except TensorTableError as error:
            raise request.name_in(error, shard_map) from None
    return joined


def _node_call(cluster: Cluster, node: str, group: list[_ShardRead]) -> NodeCall:
    """One call for these reads: a batch, unless there is only a single read."""
    named = group[0]
    if len(group) == 1 and named.number is None:
        method, encoded = named.shape.operation.method, named.encoded
        reader = partial(_keep_parts, named)
    else:
        method, encoded, reader = methods.RUN_BATCH, [], partial(_keep_steps, group)
        for asked in group:
            size = size_of(asked.encoded)
            start = Step(number=asked.number).SerializeToString()
            start += field_header(asked.shape.operation.step_tag, size)
            encoded += field_header(_STEPS_TAG, len(start) + size), start, *asked.encoded
        # The shard to name, if the node is down, is one that no other node can stand in for.
        named = min(group, key=lambda asked: asked.shard_map.sharding.replicas)
    call = Call(method, tuple, reader, encoded=encoded, reads=(None,))
    return cluster.node_call(named.shard_map, named.shard, node, call)


def _keep_parts(asked: _ShardRead, responses: Iterable[memoryview]) -> None:
    """Keeps the parts of one shard's answer."""
    for response in responses:
        asked.parts.append(split_tensors(response, asked.shape.operation.answer_tags)[2])


def _keep_steps(group: list[_ShardRead], responses: Iterable[memoryview]) -> None:
    """Keeps the parts of several shards' answers, which come in one batch."""
    for response in responses:
        rest, _, arrays = split_tensors(response, _BATCH_ANSWER_TAGS)
        remaining = iter(arrays)
        for number in BatchResponse.FromString(b"".join(rest)).steps:
            group[number].parts.append(list(islice(remaining, group[number].shape.width)))
