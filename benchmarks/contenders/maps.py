"""A cache of matrices under text keys, in a TensorMap and in Valkey."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

import tensortable as tt
from benchmarks.datasets import Array
from benchmarks.tasks import WrongAnswerError


class Cache:
    """Each round gives the seconds of its calls, and checks them once the clock has stopped."""

    def load(self, entries: int, rows: range, width: int) -> None:
        """Each matrix has one of these numbers of rows."""
        random, self.width = np.random.default_rng(0), width
        self.is_ragged = len(rows) > 1
        self.keys = [f"{rows.start}-{rows.stop}/document-{number}" for number in range(entries)]
        self.matrices = [
            random.random((count, width), np.float32)
            for count in random.integers(rows.start, rows.stop, entries)
        ]
        self.store(self.keys, self.matrices)

    def store(self, keys: list[str], matrices: list[Array]) -> None:
        raise NotImplementedError

    def read(self, keys: list[str]) -> list[Array]:
        raise NotImplementedError

    def round(self, seed: int, count: int, calls: int) -> list[float]:
        random, times = np.random.default_rng(seed), []
        # The first call wakes processes that slept through the other contenders' rounds.
        for _ in range(calls + 1):
            numbers = random.integers(len(self.keys), size=count).tolist()
            keys = [self.keys[number] for number in numbers]
            start = time.monotonic()
            answer = self.read(keys)
            times.append(time.monotonic() - start)
            wanted = [self.matrices[number] for number in numbers]
            if len(answer) != count or not all(map(np.array_equal, answer, wanted)):
                raise WrongAnswerError("a wrong matrix from a cache")
            # Otherwise the next call would be charged for freeing it.
            del answer
        return times[1:]


class Map(Cache):
    def connect(self, address: str, folder: Path) -> None:
        self._map = tt.connect(address, timeout=300, transport="direct").create_map()

    def store(self, keys: list[str], matrices: list[Array]) -> None:
        self._map.insert_many(keys, matrices)

    def read(self, keys: list[str]) -> list[Array]:
        return self._map.lookup_many(keys)
