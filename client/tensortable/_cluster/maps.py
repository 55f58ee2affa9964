"""The calls that make a TensorMap. It is made on the node that has its source."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from typing import Any

from tensortable._cluster.allocation import Allocator, Uncommitted
from tensortable._cluster.cluster import Attempt
from tensortable._transport.calls import Call, OnlyResponse, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core import shared_errors
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.sharding import Sharding
from tensortable_core.spec import MAP_SPEC
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method


def decode(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    return result_of(call, [Packet(_make(allocator, call.method, request, None, deadline))])


def copy(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()

    def job(attempt: Attempt) -> Description:
        addressed = request.with_new_head()
        node = attempt.address(addressed.head.map, attempt.found[0], 0)
        return _make(allocator, call.method, addressed, node, deadline)

    return result_of(call, [Packet(allocator.cluster.read([request.head.map], deadline, job))])


def add(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()

    def job(attempt: Attempt) -> Description:
        (left, right), addressed = attempt.found, request.with_new_head()
        for each in attempt.found:
            each.check_kind(MAP_SPEC.kind)
        node = attempt.address(addressed.head.map, left, 0)
        elsewhere = attempt.address(addressed.head.other, right, 0)
        with ExitStack() as held:
            if elsewhere != node:
                encode = Packet(pb.EncodeMapRequest(map=addressed.head.other))
                ask: Call[Any] = Call(methods.ENCODE_MAP, lambda: (encode,), OnlyResponse, True)
                (encoded,) = attempt.run([attempt.node_call(right, 0, elsewhere, ask)])
                head = pb.DecodeMapRequest(destination=request.head.destination)
                packet = Packet(head, encoded=encoded.required("tensor"))
                beside = held.enter_context(
                    _allocate(allocator, methods.DECODE_MAP, packet, node, deadline)
                )
                beside.shard_map.address(addressed.head.other, 0, node, None)
            return _make(allocator, call.method, addressed, node, deadline)

    refs = [request.head.map, request.head.other]
    return result_of(call, [Packet(allocator.cluster.read(refs, deadline, job))])


def _allocate(
    allocator: Allocator,
    method: Method[Any, Any],
    request: Packet[Any],
    node: str | None,
    deadline: Deadline,
) -> AbstractContextManager[Uncommitted]:
    def request_for(_: int, destination: Destination) -> Packet[Any]:
        addressed = request.with_new_head()
        addressed.head.destination.CopyFrom(destination)
        return addressed

    fill = allocator.on_each_shard(method, request_for, deadline)
    container = request.head.destination.container
    return allocator.allocate(
        container, MAP_SPEC, Sharding(), fill, deadline, [node] if node else ()
    )


def _make(
    allocator: Allocator,
    method: Method[Any, Any],
    request: Packet[Any],
    node: str | None,
    deadline: Deadline,
) -> Description:
    destination = request.head.destination
    with _allocate(allocator, method, request, node, deadline) as new:
        found, description = allocator.commit(new, destination, deadline)
    if description is None:
        raise shared_errors.name_taken(
            destination.container, destination.name, found.spec, shared_errors.PUBLISH_A_MAP
        )
    return description
