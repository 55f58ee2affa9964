"""The standard gRPC health service, where the `server` extra has installed it."""

from __future__ import annotations

from typing import Any

import grpc


class Health:
    def __init__(self, server: grpc.aio.Server) -> None:
        self._servicer: Any = None
        try:
            # An extra, as its current releases would force protobuf up in clients' environments.
            from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        except ImportError:
            return
        self._servicer = health.aio.HealthServicer()
        self._statuses = health_pb2.HealthCheckResponse
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def report(self, *, is_serving: bool) -> None:
        if self._servicer:
            status = self._statuses.SERVING if is_serving else self._statuses.NOT_SERVING
            await self._servicer.set("", status)
