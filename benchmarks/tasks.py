"""What a timed call asks for, and what it must get."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks.datasets import Array, Dataset

BAG = 16
FIXED, ARROW = "The same count each time", "An Arrow array"
FORMS = (
    "Plain",
    "A list of keys",
    "With a mask",
    "A row as default",
    "2-D int32 keys",
    FIXED,
    "A batch of one",
)


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Task:
    action: Literal["read", "batch", "pool", "fetch and pool", "insert"]
    datasets: tuple[Dataset, ...]
    # The mean number of keys for each dataset, or of bags.
    count: int
    is_zipf: bool = False
    # For a read: one of FORMS, or for strings ARROW.
    form: str = "Plain"

    @property
    def dataset(self) -> Dataset:
        return self.datasets[0]

    @property
    def _pools(self) -> bool:
        return self.action in ("pool", "fetch and pool")

    def draw_count(self, random: np.random.Generator) -> int:
        """A read's size varies from call to call, so that nobody gains from remembering it."""
        if self.form == FIXED or self.action == "insert":
            return self.count
        spread = max(self.count // 32, min(16, self.count // 4))
        return self.count + int(random.integers(-spread, spread + 1))

    def draw(self, random: np.random.Generator) -> Array:
        """The row numbers for one call."""
        rows, count = self.dataset.rows, self.draw_count(random)
        if self.is_zipf:
            # A large prime scatters the popular rows.
            return random.zipf(1.1, count) % rows * 2_654_435_761 % rows
        if self.form == "2-D int32 keys":
            return random.integers(rows, size=(8, round(count / 8)))
        if self.action == "batch":
            return random.integers(rows, size=(len(self.datasets), count))
        return random.integers(rows, size=(count, BAG) if self._pools else count)

    def question(self, rows: Array) -> Any:
        if self.action == "batch":
            return [data.keys(each) for data, each in zip(self.datasets, rows, strict=True)]
        if self.action == "insert":
            return self.dataset.keys(rows), self.dataset.values(rows)
        keys: Any = self.dataset.keys(rows)
        if self.form == "2-D int32 keys":
            return keys.astype(np.int32)
        if self.form == ARROW:
            import pyarrow as pa

            return pa.array(keys)
        return keys.tolist() if self.form == "A list of keys" else keys

    def check(self, rows: Array, answer: Any) -> None:
        if self.action == "batch":
            is_right = len(answer) == len(rows) and all(
                self._agrees(got, data.values(each))
                for got, data, each in zip(answer, self.datasets, rows, strict=True)
            )
        else:
            values = self.dataset.values(rows)
            is_right = self._agrees(answer, values.sum(axis=1) if self._pools else values)
        if not is_right:
            raise WrongAnswerError(f"a wrong answer to {self.action} on {self.dataset.name}")

    def _agrees(self, got: object, wanted: Array) -> bool:
        if not isinstance(got, np.ndarray):
            return False
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return False
        # The order of a sum is the contender's choice.
        return np.allclose(got, wanted, atol=0) if self._pools else np.array_equal(got, wanted)
