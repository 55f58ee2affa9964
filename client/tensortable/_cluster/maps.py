"""The calls that make a TensorMap. It is made on the node that has its source."""

from __future__ import annotations

from typing import Any

from tensortable._cluster.allocation import Allocator, sharding_of
from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core import shared_errors
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.sharding import Sharding
from tensortable_core.spec import MAP_SPEC
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method


def decode(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    return _make(Allocator(cluster, deadline), call.method, call.first_request, [])


def copy(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    def job(attempt: Attempt) -> Packet[Description]:
        request = call.first_request.with_new_head()
        node = attempt.address(request.head.map, attempt.found[0], 0)
        return _make(Allocator(cluster, deadline), call.method, request, [node])

    return cluster.read([call.first_request.head.map], deadline, job)


def add(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Adds on the node of the first map, to which the other is copied if it is elsewhere."""
    allocator, head = Allocator(cluster, deadline), call.first_request.head

    def job(attempt: Attempt) -> Packet[Description]:
        (left, right), request = attempt.found, call.first_request.with_new_head()
        for each in attempt.found:
            each.check_kind(MAP_SPEC.kind)
        node = attempt.address(request.head.map, left, 0)
        elsewhere = attempt.address(request.head.other, right, 0)
        if elsewhere == node:
            return _make(allocator, call.method, request, [node])
        ask = unary(methods.ENCODE_MAP, pb.EncodeMapRequest(map=request.head.other), stepwise=True)
        (encoded,) = attempt.run([cluster.node_call(right, 0, elsewhere, ask)])
        decoding = Packet(pb.DecodeMapRequest(), encoded=encoded.required("tensor"))
        fill = allocator.on_each_shard(methods.DECODE_MAP, [decoding])
        container = head.destination.container
        with allocator.allocate(container, MAP_SPEC, Sharding(), fill, [node]) as beside:
            beside.shard_map.address(request.head.other, 0, node, None)
            return _make(allocator, call.method, request, [node])

    return cluster.read([head.map, head.other], deadline, job)


def _make(
    allocator: Allocator, method: Method[Any, Any], request: Packet[Any], nodes: list[str]
) -> Packet[Description]:
    """Makes a map with this request, on the node in `nodes` or, with none, on any."""
    destination, fill = request.head.destination, allocator.on_each_shard(method, [request])
    found, made = allocator.make(destination, MAP_SPEC, sharding_of(destination), fill, nodes=nodes)
    if made is None:
        raise shared_errors.name_taken(
            destination.container, destination.name, found.spec, shared_errors.PUBLISH_A_MAP
        )
    return Packet(made)
