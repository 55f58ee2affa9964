"""The best 10 rows for some queries: on our server, and in faiss's flat index in process."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

import tensortable as tt
from benchmarks.datasets import Array
from benchmarks.tasks import WrongAnswerError

_K = 10


class Searcher(ABC):
    def load(self, rows: int) -> None:
        self._matrix = np.random.default_rng(0).standard_normal((rows, 64), np.float32)
        self._index(self._matrix)

    @abstractmethod
    def _index(self, matrix: Array) -> None: ...

    @abstractmethod
    def _search(self, queries: Array) -> Array:
        """The ids of each query's best rows."""

    def round(self, seed: int, count: int, calls: int) -> list[float]:
        times = []
        for queries in np.random.default_rng(seed).standard_normal((calls, count, 64), np.float32):
            start = time.monotonic()
            ids = self._search(queries)
            times.append(time.monotonic() - start)
        scores = np.einsum("ij,j->i", self._matrix, queries[-1])
        if not np.allclose(scores[ids[-1]], -np.sort(np.partition(-scores, _K)[:_K]), atol=1e-4):
            raise WrongAnswerError("those are not the best rows")
        return times


class OurSearcher(Searcher):
    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address)

    def _index(self, matrix: Array) -> None:
        self._embedding = self._client.create_embedding("searched", matrix)

    def _search(self, queries: Array) -> Array:
        return self._embedding.top_k(queries, _K)[0]


class FaissSearcher(Searcher):
    def _index(self, matrix: Array) -> None:
        import faiss

        self._flat: Any = faiss.IndexFlatIP(matrix.shape[1])
        self._flat.add(matrix)

    def _search(self, queries: Array) -> Array:
        return np.asarray(self._flat.search(queries, _K)[1])
