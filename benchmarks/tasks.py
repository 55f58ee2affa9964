"""What a timed call asks for, and what it must get."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks.datasets import Array, Dataset

BAG = 16


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Task:
    action: Literal["read", "batch", "pool", "fetch and pool", "insert"]
    datasets: tuple[Dataset, ...]
    # Keys for each dataset, or bags.
    count: int
    is_zipf: bool = False

    @property
    def dataset(self) -> Dataset:
        return self.datasets[0]

    @property
    def _pools(self) -> bool:
        return self.action in ("pool", "fetch and pool")

    def draw(self, random: np.random.Generator) -> Array:
        """The row numbers for one call."""
        rows = self.dataset.rows
        if self.is_zipf:
            # A large prime scatters the popular rows.
            return random.zipf(1.1, self.count) % rows * 2_654_435_761 % rows
        if self.action == "batch":
            return random.integers(rows, size=(len(self.datasets), self.count))
        return random.integers(rows, size=(self.count, BAG) if self._pools else self.count)

    def question(self, rows: Array) -> Any:
        if self.action == "batch":
            return [data.keys(each) for data, each in zip(self.datasets, rows, strict=True)]
        if self.action == "insert":
            return self.dataset.keys(rows), self.dataset.values(rows)
        return self.dataset.keys(rows)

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
