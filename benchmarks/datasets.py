"""Keys and values as functions of the row number, so that any process can make or check them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_PATTERNS = np.random.default_rng(0).random((1021, 64), np.float32)


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: int
    # A "matrix" is addressed by row number, and "strings" have one int64 for a value.
    kind: Literal["random", "sequential", "strided", "strings", "matrix"] = "random"
    width: int = 64
    # Datasets with different seeds share no random key.
    seed: int = 0

    def keys(self, rows: Array) -> Any:
        if self.kind in ("sequential", "matrix"):
            return rows
        if self.kind == "strided":
            return rows << 20
        keys = _scramble(rows + (self.seed << 40) + 1)
        if self.kind == "strings":
            # 5 to 23 bytes. The row number keeps them distinct.
            pairs = zip(keys.view(np.uint64).tolist(), rows.tolist(), strict=True)
            return [f"{key:016x}"[: 3 + key % 13] + f"_{row}" for key, row in pairs]
        return keys

    def values(self, rows: Array) -> Array:
        if self.kind == "strings":
            return rows
        patterns = np.ascontiguousarray(_PATTERNS[:, : self.width])
        values: Array = patterns.take((rows + self.seed) % len(patterns), axis=0)
        values[..., 0] = rows
        return values

    def pieces(self, size: int = 16_384) -> Iterator[tuple[Any, Array]]:
        for start in range(0, self.rows, size):
            rows = np.arange(start, min(start + size, self.rows))
            yield self.keys(rows), self.values(rows)

    @property
    def nbytes(self) -> int:
        """For int64 keys and float32 rows."""
        return self.rows * (8 + 4 * self.width)


def _scramble(numbers: Array) -> Array:
    """SplitMix64's last step. It is one to one, so keys look random yet never repeat."""
    bits = numbers.view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits ^ (bits >> np.uint64(31))).view(np.int64)
