"""Has a call wait for the name lease, and for a change that its client heard of first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.wire.codec import Packet
from tensortable_server.calls.routes import Requests, Responses, Route
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.name_lease import NameLease


def patient(route: Route, etcd_catalog: EtcdCatalog, name_lease: NameLease) -> Route:
    async def serve(requests: Requests[Any]) -> Responses[Any]:
        async def when_ready() -> Responses[Any]:
            async for request in requests:
                sites = list(_sites_in(request))
                await etcd_catalog.wait_for(max((it.shard.version for it in sites), default=0))
                if any(it.shard.name_version and not it.HasField("pin") for it in sites):
                    await name_lease.wait_until_held()
                yield request

        async with aclosing(when_ready()) as ready, aclosing(route.serve(ready)) as responses:
            async for response in responses:
                yield response

    return replace(route, serve=serve)


def _sites_in(request: Packet[Any]) -> Iterator[Ref | Destination]:
    for _, value in request.head.ListFields():
        if isinstance(value, (Ref, Destination)):
            yield value
    for children in request.children.values():
        for child in children:
            yield from _sites_in(child)
