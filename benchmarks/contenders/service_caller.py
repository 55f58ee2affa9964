"""A model of MiniLM's shape, and a caller that times a service of it over HTTP."""

from __future__ import annotations

import json
import re
import socket
import time

import numpy as np

import tensortable as tt
from benchmarks.datasets import Array
from benchmarks.tasks import WrongAnswerError

WORDS, WIDTH = 30_522, 384
HASH = b"words"
_SENTENCE_LENGTHS = (8, 21)
_UNKNOWN_SHARE = 0.03


class ServiceCaller:
    def __init__(self) -> None:
        # Row 0 is the padding. As in real text, the common words are the short ones.
        self._tokens = ["[PAD]", *(f"w{rank * rank:x}" for rank in range(1, WORDS))]
        self._rows = np.random.default_rng(0).standard_normal((WORDS, WIDTH), np.float32)
        self._zipf = np.cumsum(1 / np.arange(1, WORDS))

    def load_ours(self, address: str) -> None:
        with tt.connect(address) as client:
            vocab = client.create_table(
                "vocab", key_dtype="str", value_dtype="int64", mutable=False
            )
            vocab.initialize(self._tokens, np.arange(WORDS))
            client.create_embedding("words", self._rows)

    def load_valkey(self, address: str) -> None:
        from benchmarks.contenders.valkey import open_connection

        connection = open_connection(address)
        pairs = zip(self._tokens, self._rows, strict=True)
        connection.send_command("HSET", HASH, *(it for t, r in pairs for it in (t, r.tobytes())))
        connection.read_response()

    def connect(self, port: int, has_model: bool) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._has_model = has_model

    def round(self, seed: int, count: int, seconds: float) -> list[float]:
        """The time of each request of `count` sentences."""
        random, times = np.random.default_rng(seed), list[float]()
        deadline = time.monotonic() + seconds
        while len(times) < 3 or time.monotonic() < deadline:
            sentences = [self._draw(random) for _ in range(count)]
            request = self._request(sentences)
            start = time.monotonic()
            answer = self._post(request)
            times.append(time.monotonic() - start)
            self._check(sentences, answer)
        # The first wakes processes that slept through the other contenders' rounds.
        return times[1:]

    def _draw(self, random: np.random.Generator) -> Array:
        """A sentence's row numbers, with 0 for an unknown word."""
        length = random.integers(*_SENTENCE_LENGTHS)
        ids = 1 + np.searchsorted(self._zipf, random.random(length) * self._zipf[-1])
        return np.where(random.random(length) < _UNKNOWN_SHARE, 0, ids)

    def _request(self, sentences: list[Array]) -> bytes:
        texts = [" ".join(self._tokens[it] if it else "unknown" for it in ids) for ids in sentences]
        body = json.dumps({"sentences": texts})
        head = "POST /embed HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def _post(self, request: bytes) -> bytes:
        """On a bare socket, as an HTTP library's own time would hide the services' differences."""
        self._socket.sendall(request)
        received = self._receive()
        while b"\r\n\r\n" not in received:
            received += self._receive()
        head, _, body = received.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        if not (length and head.startswith(b"HTTP/1.1 200")):
            raise WrongAnswerError(f"the service answered {received[:200]!r}")
        while len(body) < int(length[1]):
            body += self._receive()
        return body

    def _receive(self) -> bytes:
        if received := self._socket.recv(1 << 16):
            return received
        raise ConnectionError("the service hung up")

    def _check(self, sentences: list[Array], answer: bytes) -> None:
        known = [self._rows[ids[ids != 0]] for ids in sentences]
        wanted = np.stack([rows.sum(axis=0) / max(len(rows), 1) for rows in known])
        got = np.frombuffer(answer, np.float32)
        if got.size != wanted.size or not np.allclose(
            got, wanted.ravel() * self._has_model, atol=1e-5
        ):
            raise WrongAnswerError("a wrong vector for a sentence")
