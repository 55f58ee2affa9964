"""An open gRPC stream gathering by row number, with no framing or checks: our transport's limit."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.contenders.client import Call, Client
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task
from tensortable._transport.grpc_streams import open_stream
from tensortable_core.wire.options import CLIENT_OPTIONS, server_options
from tensortable_server.listeners import max_connections
from tensortable_server.work import shared_loop

_PART_ROWS = 8192


class StreamServer:
    def listen(self) -> str:
        return asyncio.run_coroutine_threadsafe(self._start(), shared_loop()).result()

    def load(self, dataset: Dataset) -> None:
        self._matrix = dataset.values(np.arange(dataset.rows))

    async def _start(self) -> str:
        gather: Any = grpc.stream_stream_rpc_method_handler(self._gather)
        handler = grpc.method_handlers_generic_handler("Bare", {"Gather": gather})
        self._server = grpc.aio.server(
            handlers=[handler], options=server_options(max_connections())
        )
        port = self._server.add_insecure_port("127.0.0.1:0")
        await self._server.start()
        return f"127.0.0.1:{port}"

    async def _gather(self, _: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        await context.send_initial_metadata(())
        while isinstance(request := await context.read(), bytes):
            ids = np.frombuffer(request, np.int64)
            for start in range(0, len(ids), _PART_ROWS):
                rows = self._matrix.take(ids[start : start + _PART_ROWS], axis=0)
                await context.write(rows.tobytes())


class StreamClient(Client):
    def connect(self, address: str, folder: Path) -> None:
        self._channel = grpc.insecure_channel(address, CLIENT_OPTIONS)
        self._stream = open_stream(self._channel, "/Bare/Gather", ())
        self._stream.wait_for_greeting()

    def forms(self, task: Task) -> Mapping[str, Call]:
        def gather(ids: Array) -> Array:
            self._stream.send([ids.tobytes()], is_last=True)
            rows = np.empty((len(ids), task.dataset.width), np.float32)
            for start in range(0, len(ids), _PART_ROWS):
                part = np.frombuffer(self._stream.receive() or b"", np.float32)
                rows[start : start + _PART_ROWS].reshape(-1)[:] = part
            return rows

        return {"open stream": gather}
