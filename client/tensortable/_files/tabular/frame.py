"""What every source of columns provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensortable._files.arrow_arrays import ArrowArray
from tensortable._files.layout import Layout
from tensortable._files.origin import Origin
from tensortable._files.rows import GuessedHeader, numbered_row
from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.limits import KIB, MIB, PART_BYTES

MAX_BATCH_ROWS = 1 << 16
# Every integer up to this one.
EXACT_IN_FLOAT64 = 1 << 53


@dataclass(frozen=True)
class Choice:
    """A column that is to be read, and what the user said about it."""

    index: int
    name: str
    is_key: bool = False
    dtype: DType | None = None
    fill: Any = None

    def __str__(self) -> str:
        return f"the {'key ' * self.is_key}column {quoted(self.name)}"

    def dtype_option(self, origin: Origin, dtype: str) -> str:
        if self.is_key:
            return origin.option("key_dtype", dtype)
        return self.option(origin, "value_dtype", dtype)

    def option(self, origin: Origin, name: str, value: object) -> str:
        """An option that applies to this column alone."""
        given = quoted(f"{self.name}={value}") if origin.has_flags else {self.name: value}
        return origin.option(name, given)


@dataclass(frozen=True)
class Content:
    """What a column holds, by the whole of its source."""

    dtype: DType
    shape: Shape = ()
    # Where numbers in text need more than parsing. Any other mark in them separates thousands.
    decimal_mark: str | None = None


class Frame(ABC):
    origin: Origin
    names: list[str]
    # False where the names are only the columns' numbers.
    is_named = True
    # Whether the first column is a pandas index.
    has_index = False
    # Whether it is a text file, which has no other way to write a null than an empty cell.
    has_cells = False
    # If `save` wrote it.
    layout: Layout | None = None
    # Whether it is complete even with no rows.
    states_its_dtypes = False
    guessed_header: GuessedHeader | None = None

    @abstractmethod
    def contents(self, choices: Sequence[Choice]) -> list[Content]: ...

    @abstractmethod
    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        """From the first row, each time."""

    def place(self, row: int) -> str:
        return numbered_row(row)

    def error(self, problem: str, row: int | None = None) -> InvalidArgumentError:
        return self.origin.error(problem, None if row is None else self.place(row))


def are_numbered(names: list[str]) -> bool:
    """As pandas names the columns of a matrix."""
    return names == [str(number) for number in range(len(names))]


def rows_per_batch(nbytes: int, rows: int, columns: int) -> int:
    """Few enough to stay in the cache, and enough to outweigh the cost of each column."""
    wanted = min(max(3 * PART_BYTES, 64 * KIB * columns), 32 * MIB)
    return max(1, min(MAX_BATCH_ROWS, wanted * rows // max(nbytes, 1)))
