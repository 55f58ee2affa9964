"""Valkey or Redis, holding each row as packed bytes under its key's eight bytes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hiredis
import numpy as np
import redis
import redis.asyncio

from benchmarks.contenders.client import AwaitingClient, Call, Client
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task


def open_connection(address: str) -> Any:
    """redis-py's bare connection, which skips its pool, retries and Python encoder."""
    host, port = address.split(":")
    connection: Any = redis.Connection(
        host=host, port=int(port), socket_read_size=1 << 20, socket_timeout=None, protocol=2
    )
    connection.connect()
    return connection


class ValkeyClient(Client):
    def connect(self, address: str, folder: Path) -> None:
        self._connection = open_connection(address)

    def load(self, dataset: Dataset) -> None:
        for piece in dataset.pieces(4096):
            self._mset(piece)

    def forms(self, task: Task) -> Mapping[str, Call]:
        width = task.dataset.width

        def pipeline(keys_of_each: list[Array]) -> list[Array]:
            # Each is sent as soon as it is packed, so that the server works meanwhile.
            for keys in keys_of_each:
                self._send(b"MGET", _packed(keys))
            replies = (b"".join(self._connection.read_response()) for _ in keys_of_each)
            return [np.frombuffer(reply, np.float32).reshape(-1, width) for reply in replies]

        def in_parts(keys: Array) -> Array:
            parts = [keys[start : start + 1024] for start in range(0, len(keys), 1024)]
            return np.concatenate(pipeline(parts))

        if task.action == "insert":
            return {"MSET": self._mset}
        if task.action == "batch":
            return {"pipeline": pipeline}
        whole: dict[str, Call] = {"one MGET": lambda keys: pipeline([keys])[0]}
        return whole | ({"pipelined MGETs of 1,024": in_parts} if task.count > 1024 else {})

    def _mset(self, rows: tuple[Array, Array]) -> None:
        arguments = [b""] * (2 * len(rows[0]))
        arguments[::2], arguments[1::2] = map(_packed, rows)
        self._send(b"MSET", arguments)
        self._connection.read_response()

    def _send(self, command: bytes, arguments: list[bytes]) -> None:
        packed = hiredis.pack_command((command, *arguments))
        self._connection.send_packed_command([packed], check_health=False)


class AsyncioValkeyClient(AwaitingClient, ValkeyClient):
    """Uses redis.asyncio's connection directly, in the same way."""

    def connect(self, address: str, folder: Path) -> None:
        super().connect(address, folder)
        host, port = address.split(":")
        self._awaited: Any = redis.asyncio.Connection(
            host=host, port=int(port), socket_read_size=1 << 20, socket_timeout=None, protocol=2
        )
        self._loop.run_until_complete(self._awaited.connect())

    def forms(self, task: Task) -> Mapping[str, Call]:
        async def mget(keys: Array) -> Array:
            packed = hiredis.pack_command((b"MGET", *_packed(keys)))
            await self._awaited.send_packed_command([packed], check_health=False)
            reply = b"".join(await self._awaited.read_response())
            return np.frombuffer(reply, np.float32).reshape(-1, task.dataset.width)

        return {"one MGET": mget}


def _packed(array: Array) -> list[bytes]:
    rows: list[bytes] = array.reshape(-1).view(f"V{array.nbytes // len(array)}").tolist()
    return rows
