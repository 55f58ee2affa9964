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
        """Each call sends the number of its ids, and then the ids."""
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Buffered, so that one system call reads both.
        requests = peer.makefile("rb")
        while count := int.from_bytes(requests.read(8)):
            ids = np.frombuffer(requests.read(8 * count), np.int64)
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

        def gather(ids: Array) -> Array:
            peer.sendall(len(ids).to_bytes(8) + ids.data)
            return _receive(peer, np.empty((len(ids), task.dataset.width), np.float32))

        return {"recv_into": gather}


def _receive(peer: socket.socket, array: Array) -> Array:
    rest = array.data.cast("B")
    while rest:
        count = peer.recv_into(rest)
        if not count:
            raise ConnectionError("the other end closed the connection")
        rest = rest[count:]
    return array
