"""Has a call wait for the view. A client often hears of a change just before this node does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.wire.codec import Packet
from tensortable_server.cluster.ledger import Ledger
from tensortable_server.rpc.routes import Requests, Responses, Route


def patient(route: Route, ledger: Ledger) -> Route:
    async def serve(requests: Requests[Any]) -> Responses[Any]:
        async def when_ready() -> Responses[Any]:
            async for request in requests:
                await ledger.wait_for(max(_versions_in(request), default=0))
                yield request

        async with aclosing(when_ready()) as ready, aclosing(route.serve(ready)) as responses:
            async for response in responses:
                yield response

    return replace(route, serve=serve)


def _versions_in(request: Packet[Any]) -> Iterator[int]:
    for _, value in request.head.ListFields():
        if isinstance(value, (Ref, Destination)):
            yield value.shard.version
    for children in request.children.values():
        for child in children:
            yield from _versions_in(child)
