"""Writers that go on through a failover, and then count which acknowledged rows are missing."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

import tensortable as tt
from benchmarks.datasets import Array, Dataset

SHARDS = 3
PATIENCE_SECONDS = 60
ROWS = Dataset("failover", 1 << 30)


class Writer:
    """Each write has new rows for every shard, and is tried until all have acknowledged it."""

    def write_until(self, end: float, count: int) -> float:
        """Gives the seconds of the longest write. The last one starts after `end`."""
        self._writes: list[Array] = []
        longest = start = 0.0
        while start < end:
            rows, start = np.arange(count) + count * len(self._writes), time.monotonic()
            self._insert(ROWS.keys(rows), ROWS.values(rows))
            longest = max(longest, time.monotonic() - start)
            self._writes.append(rows)
        return longest

    def count_writes(self) -> tuple[int, int]:
        """Those that were acknowledged, and those of them that lack a row."""
        lost = sum(
            not np.array_equal(self._find(ROWS.keys(rows)), ROWS.values(rows))
            for rows in self._writes
        )
        return len(self._writes), lost

    def _insert(self, keys: Array, values: Array) -> None:
        raise NotImplementedError

    def _find(self, keys: Array) -> Array:
        """Gives zeros for a missing row."""
        raise NotImplementedError


class TensorTableWriter(Writer):
    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address, timeout=PATIENCE_SECONDS)
        self._table = self._client.create_table(
            ROWS.name,
            key_dtype="int64",
            value_dtype="float32",
            value_shape=ROWS.width,
            shards=SHARDS,
        )

    def _insert(self, keys: Array, values: Array) -> None:
        self._table.insert(keys, values)

    def _find(self, keys: Array) -> Array:
        return self._table.find(keys, 0)
