"""gRPC reflection, where the `server` extra has installed it. It shows only the protos."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

import grpc

from tensortable_server.transport.health import HEALTH_SERVICE
from tensortable_server.transport.tunnel import Context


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
