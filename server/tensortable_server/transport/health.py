"""The standard gRPC health service, where the `server` extra has installed its messages.

The library's own servicer never ends a Watch, which would hold up a drain.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from typing import Any

import grpc

from tensortable_server.transport.tunnel import Context

HEALTH_SERVICE = "grpc.health.v1.Health"


class Health:
    """Tells health checks and their watchers whether the server is serving."""

    def __init__(self, server: grpc.aio.Server, services: Collection[str]) -> None:
        self.is_serving = False
        self._services = {"", *services}
        self._is_draining = False
        self._changed = asyncio.Event()
        try:
            # It is optional, because its releases would force a newer protobuf on clients.
            from grpc_health.v1 import health_pb2
        except ImportError:
            return
        self._response: Any = health_pb2.HealthCheckResponse
        codec = (health_pb2.HealthCheckRequest.FromString, self._response.SerializeToString)
        calls: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codec),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codec),
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(HEALTH_SERVICE, calls)]
        )

    def report(self, *, is_serving: bool) -> None:
        self.is_serving = is_serving
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    def drain(self) -> None:
        """Tells each watcher that the server is not serving, and ends its stream."""
        self._is_draining = True
        self.report(is_serving=False)

    def _status_of(self, service: str) -> str:
        if service not in self._services:
            return "SERVICE_UNKNOWN"
        return "SERVING" if self.is_serving else "NOT_SERVING"

    async def _check(self, request: Any, context: Context[Any, Any]) -> Any:
        if request.service not in self._services:
            await context.abort(grpc.StatusCode.NOT_FOUND, "this server has no such service")
        return self._response(status=self._status_of(request.service))

    async def _watch(self, request: Any, context: Context[Any, Any]) -> None:
        sent = None
        while True:
            if (status := self._status_of(request.service)) != sent:
                await context.write(self._response(status=status))
                sent = status
            elif self._is_draining:
                return
            else:
                await self._changed.wait()
