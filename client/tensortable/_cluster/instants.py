"""Opens an instant on every shard of some resources, so that each step is on all or on none."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline
from tensortable_core.proto.instants_pb2 import InstantRequest, InstantResponse
from tensortable_core.proto.resource_pb2 import Origin, Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

_Responses = Iterator[Packet[InstantResponse]]


def open_instant(cluster: Cluster, call: Call[Any], deadline: Deadline) -> _Responses:
    head: InstantRequest = call.first_request.head
    return cluster.read(head.resources, deadline, lambda attempt: _open(attempt, head))


def _open(attempt: Attempt, head: InstantRequest) -> _Responses:
    requests: dict[str, InstantRequest] = {}
    # By node: for each of its shards, the place of its resource in the call, and its number.
    shards: dict[str, list[tuple[int, int]]] = {}
    for place, shard_map in enumerate(attempt.found):
        for shard in range(len(shard_map.shards)):
            node = attempt.address(ref := Ref(), shard_map, shard)
            own = requests.setdefault(node, InstantRequest(id=head.id, with_state=head.with_state))
            own.resources.append(ref)
            shards.setdefault(node, []).append((place, shard))

    def node_calls(method: methods.Method[Any, Any], reader: Any) -> list[NodeCall]:
        return [
            attempt.cluster.node_call(
                attempt.found[place],
                shard,
                node,
                Call(method, [Packet(requests[node])].copy, reader),
            )
            for node, ((place, shard), *_) in shards.items()
        ]

    if len(requests) > 1:
        for taken in attempt.run(node_calls(methods.PAUSE_STEPS, only_response)):
            for request in requests.values():
                request.after.SetInParent()
                request.after.MergeFrom(taken.head)
    streams = attempt.run(node_calls(methods.OPEN_INSTANT, None))
    origins = [Origin() for _ in attempt.found]
    for places, stream in zip(shards.values(), streams, strict=True):
        for (place, _), origin in zip(places, next(stream).head.origins, strict=True):
            origins[place] = max(origins[place], origin, key=lambda it: (it.steps, it.time))
    return _holding(Packet(InstantResponse(origins=origins)), streams)


def _holding(response: Packet[InstantResponse], streams: list[_Responses]) -> _Responses:
    """Gives the response, and again for each later one of the streams, which it keeps open."""
    yield response
    for _ in chain(*streams):
        yield response
