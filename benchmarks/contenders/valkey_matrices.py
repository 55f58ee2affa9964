"""Valkey as a cache of matrices. It holds only their bytes, as the client knows dtype and width."""

from __future__ import annotations

from pathlib import Path

import hiredis
import numpy as np

from benchmarks.contenders.maps import Cache
from benchmarks.contenders.valkey import open_connection
from benchmarks.datasets import Array


class Matrices(Cache):
    def connect(self, address: str, folder: Path) -> None:
        self._connection = open_connection(address)

    def store(self, keys: list[str], matrices: list[Array]) -> None:
        for key, matrix in zip(keys, matrices, strict=True):
            self._ask("SET", key, matrix.tobytes())

    def read(self, keys: list[str]) -> list[Array]:
        values = self._ask("MGET", *keys)
        if self.is_ragged:
            return [np.frombuffer(value, np.float32).reshape(-1, self.width) for value in values]
        return list(np.frombuffer(b"".join(values), np.float32).reshape(len(keys), -1, self.width))

    def _ask(self, *command: str | bytes) -> list[bytes]:
        self._connection.send_packed_command([hiredis.pack_command(command)], check_health=False)
        reply: list[bytes] = self._connection.read_response()
        return reply
