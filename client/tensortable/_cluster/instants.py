"""Opens an instant on every shard of some resources, so that each step is on all or on none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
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


class Instant:
    """One call to each node that has shards of an attempt's resources, under one instant's id."""

    def __init__(self, attempt: Attempt, head: InstantRequest) -> None:
        self._attempt = attempt
        self.requests: dict[str, InstantRequest] = {}
        # By node: for each of its shards, the place of its resource in the call, and its number.
        self.shards: dict[str, list[tuple[int, int]]] = {}
        for place, shard_map in enumerate(attempt.found):
            for shard in range(len(shard_map.shards)):
                node = attempt.address(ref := Ref(), shard_map, shard)
                new = InstantRequest(id=head.id, with_state=head.with_state)
                self.requests.setdefault(node, new).resources.append(ref)
                self.shards.setdefault(node, []).append((place, shard))

    def run(self, method: methods.Method[Any, Any], reader: Any = only_response) -> list[Any]:
        attempt, node_calls = self._attempt, []
        for node, ((place, shard), *_) in self.shards.items():
            call = Call(method, [Packet(self.requests[node])].copy, reader)
            node_calls.append(attempt.cluster.node_call(attempt.found[place], shard, node, call))
        return attempt.run(node_calls)

    def pause(self) -> None:
        """Holds later steps, and has the next call wait for those that any node has taken."""
        for taken in self.run(methods.PAUSE_STEPS):
            for request in self.requests.values():
                request.after.SetInParent()
                request.after.MergeFrom(taken.head)

    def origins(self, responses: Iterable[Packet[InstantResponse]]) -> list[list[Origin]]:
        """For each resource, what the nodes' responses say of its shards."""
        found: list[list[Origin]] = [[] for _ in self._attempt.found]
        for places, response in zip(self.shards.values(), responses, strict=True):
            for (place, _), origin in zip(places, response.head.origins, strict=True):
                found[place].append(origin)
        return found


def _open(attempt: Attempt, head: InstantRequest) -> _Responses:
    instant = Instant(attempt, head)
    if len(instant.requests) > 1:
        instant.pause()
    streams = instant.run(methods.OPEN_INSTANT, None)
    origins = [
        max(shards, key=lambda it: (it.steps, it.time), default=Origin())
        for shards in instant.origins(map(next, streams))
    ]
    return _holding(Packet(InstantResponse(origins=origins)), streams)


def _holding(response: Packet[InstantResponse], streams: list[_Responses]) -> _Responses:
    """Gives the response, and again for each later one of the streams, which it keeps open."""
    yield response
    for _ in chain(*streams):
        yield response
