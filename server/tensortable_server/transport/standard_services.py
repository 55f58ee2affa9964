"""gRPC's health and reflection services, which need the `server` extra."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

import grpc

from tensortable_server.transport.streams import Context

HEALTH_SERVICE = "grpc.health.v1.Health"


class Health:
    """Tells health checks and their watchers whether the server is serving.

    The library's own servicer never ends a Watch, which would hold up a drain.
    """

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


class Reflection:
    """The library's reflection service, whose idle streams a drain can end."""

    def __init__(self, server: grpc.aio.Server, services: Collection[str]) -> None:
        self._idle: set[asyncio.Task[Any] | None] = set()
        self._is_draining = False
        try:
            from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
        except ImportError:
            return
        names = [*services, HEALTH_SERVICE, reflection.SERVICE_NAME]
        self._servicer: Any = reflection.aio.ReflectionServicer(names)
        add: Any = reflection_pb2_grpc.add_ServerReflectionServicer_to_server
        add(self, server)

    def drain(self) -> None:
        """Ends the idle streams, which tools keep open for as long as they run."""
        self._is_draining = True
        for task in filter(None, self._idle):
            task.cancel()

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], context: Context[Any, Any]
    ) -> None:
        task = asyncio.current_task()
        responses = self._servicer.ServerReflectionInfo(requests, context)
        while not self._is_draining:
            # A task is never cancelled during a write, as gRPC could then not send its status.
            self._idle.add(task)
            try:
                response = await anext(responses, None)
            except asyncio.CancelledError:
                if not self._is_draining:
                    raise
                return
            finally:
                self._idle.discard(task)
            if response is None:
                return
            await context.write(response)
