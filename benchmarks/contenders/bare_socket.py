"""A TCP socket gathering by row number, with no framing or checks: the limit of a network path."""

from __future__ import annotations

import socket
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.contenders.client import Call, Client
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task


class SocketServer:
    def listen(self) -> str:
        self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()
        return f"127.0.0.1:{self._listener.getsockname()[1]}"

    def load(self, dataset: Dataset) -> None:
        self._matrix = dataset.values(np.arange(dataset.rows))

    def _accept(self) -> None:
        while True:
            peer, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[peer], daemon=True).start()

    def _serve(self, peer: socket.socket) -> None:
        """A connection begins by saying how many ids each of its calls has."""
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ids = np.empty(_receive(peer, np.empty(1, np.int64))[0], np.int64)
        while True:
            _receive(peer, ids)
            # In parts, so that rows are sent while still in the cache and the client reads along.
            for start in range(0, len(ids), 1024):
                peer.sendall(self._matrix.take(ids[start : start + 1024], axis=0).data)


class SocketClient(Client):
    def connect(self, address: str, folder: Path) -> None:
        host, port = address.split(":")
        self._address = host, int(port)

    def forms(self, task: Task) -> Mapping[str, Call]:
        peer = socket.create_connection(self._address)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(np.int64(task.count).tobytes())
        shape = task.count, task.dataset.width

        def gather(ids: Array) -> Array:
            peer.sendall(ids.data)
            return _receive(peer, np.empty(shape, np.float32))

        return {"recv_into": gather}


def _receive(peer: socket.socket, array: Array) -> Array:
    rest = array.data.cast("B")
    while rest:
        count = peer.recv_into(rest)
        if not count:
            raise ConnectionError("the other end closed the connection")
        rest = rest[count:]
    return array
