"""The calls that make a TensorMap. It is made on the node that has its source."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from typing import Any

from tensortable._cluster.making import Draft, Maker
from tensortable._cluster.reach import Attempt
from tensortable._plans.call import Call, OnlyResponse, result_of
from tensortable._transport.retries import Deadline
from tensortable_core import conflicts
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.sharding import Spread
from tensortable_core.spec import MAP_SPEC
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method


def decode(maker: Maker, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    return result_of(call, [Packet(_make(maker, call.method, request, None, deadline))])


def copy(maker: Maker, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()

    def job(attempt: Attempt) -> Description:
        aimed = request.with_new_head()
        node = attempt.aim(aimed.head.map, attempt.found[0], 0)
        return _make(maker, call.method, aimed, node, deadline)

    return result_of(call, [Packet(maker.cluster.read([request.head.map], deadline, job))])


def add(maker: Maker, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()

    def job(attempt: Attempt) -> Description:
        (left, right), aimed = attempt.found, request.with_new_head()
        for each in attempt.found:
            each.check_kind(MAP_SPEC.kind)
        node = attempt.aim(aimed.head.map, left, 0)
        elsewhere = attempt.aim(aimed.head.other, right, 0)
        with ExitStack() as held:
            if elsewhere != node:
                encode = Packet(pb.EncodeMapRequest(map=aimed.head.other))
                ask: Call[Any] = Call(methods.ENCODE_MAP, lambda: (encode,), OnlyResponse, True)
                (encoded,) = attempt.run([attempt.errand(right, 0, elsewhere, ask)])
                head = pb.DecodeMapRequest(destination=request.head.destination)
                packet = Packet(head, encoded=encoded.required("tensor"))
                beside = held.enter_context(
                    _draft(maker, methods.DECODE_MAP, packet, node, deadline)
                )
                beside.located.aim(aimed.head.other, 0, node, None)
            return _make(maker, call.method, aimed, node, deadline)

    refs = [request.head.map, request.head.other]
    return result_of(call, [Packet(maker.cluster.read(refs, deadline, job))])


def _draft(
    maker: Maker,
    method: Method[Any, Any],
    request: Packet[Any],
    node: str | None,
    deadline: Deadline,
) -> AbstractContextManager[Draft]:
    def request_for(_: int, destination: Destination) -> Packet[Any]:
        aimed = request.with_new_head()
        aimed.head.destination.CopyFrom(destination)
        return aimed

    fill = maker.on_each_shard(method, request_for, deadline)
    container = request.head.destination.container
    return maker.draft(container, MAP_SPEC, Spread(), fill, deadline, [node] if node else ())


def _make(
    maker: Maker,
    method: Method[Any, Any],
    request: Packet[Any],
    node: str | None,
    deadline: Deadline,
) -> Description:
    destination = request.head.destination
    with _draft(maker, method, request, node, deadline) as draft:
        found, description = maker.commit(draft, destination, deadline)
    if description is None:
        raise conflicts.name_taken(
            destination.container, destination.name, found.spec, conflicts.PUBLISH_A_MAP
        )
    return description
