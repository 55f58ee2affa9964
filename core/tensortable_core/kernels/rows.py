"""What tables and matrices share: columns of rows that never move."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import Enum
from typing import Self

import numpy as np

from tensortable_core.arrays import Array, Indices
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, StringColumn, rows_within, typical_row_bytes
from tensortable_core.kernels.contents import Change, Edit
from tensortable_core.kernels.words import rows_equal
from tensortable_core.limits import KIB, MIB
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings

# Finding a key costs about as much as copying this many bytes.
KEY_COST = 128
_TOLERATED_WASTE = 64 * KIB


class Duplicates(Enum):
    """What becomes of a repeated key. Its value is its number in tables.proto."""

    ERROR = 0
    FIRST = 1
    LAST = 2


class RowContents(ABC):
    """A row keeps its number while it lives, so a walk by number meets it exactly once.

    To win back room, contents are therefore never packed in place, but replaced by compacted().
    """

    spec: Spec
    # The keys, if there are any, and then the values.
    columns: list[Column]
    values: list[Column]
    size: int
    # The row numbers in use, or freed, are below this.
    end: int

    @abstractmethod
    def locate(self, keys: Array) -> Indices:
        """The row of each of these flat, checked keys, or -1."""

    @abstractmethod
    def _live_rows(self, start: int, stop: int) -> Indices: ...

    @abstractmethod
    def _keys_of(self, rows: Indices) -> Array: ...

    @classmethod
    @abstractmethod
    def from_columns(
        cls,
        spec: Spec,
        columns: list[Column],
        rows: int,
        space: Workspace,
        duplicates: Duplicates | None = None,
    ) -> Self:
        """The contents that these finished columns of `rows` rows make."""

    def planning_cost(self, change: Change) -> int:
        return change.nbytes // 2 + 2 * KEY_COST * len(change.keys)

    def working_bytes(self, change: Change) -> int:
        text = sum(a.nbytes for a in (change.keys, *change.values) if isinstance(a, Strings))
        return 64 * len(change.keys) + 4 * text

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def plan(self, change: Change) -> Edit: ...

    @property
    def own_bytes(self) -> int:
        return self.nbytes

    def rows_from(self, start: int, max_bytes: int) -> tuple[Indices, int]:
        """The next live rows that fit in `max_bytes`, and the number to go on from."""
        stop = min(
            start + max(max_bytes // typical_row_bytes(self.columns, self.size), 1), self.end
        )
        rows = self._live_rows(start, stop)
        count = rows_within(max_bytes, self.columns, rows)
        return (rows, stop) if count == len(rows) else (rows[:count], int(rows[count]))

    def _all_rows(self) -> Iterator[Indices]:
        start = 0
        while start < self.end:
            rows, start = self.rows_from(start, MIB)
            yield rows

    @property
    def live_bytes(self) -> int:
        return self.size * typical_row_bytes(self.columns, self.size)

    @property
    def is_wasteful(self) -> bool:
        """Whether over half of it is freed rows and replaced strings, which repays compacting."""
        waste = (self.end - self.size) * sum(column.field.row_bytes for column in self.columns)
        waste += sum(column.garbage_bytes for column in self.columns)
        return waste > _TOLERATED_WASTE and waste > self.live_bytes

    def copy_to(self, space: Workspace) -> ColumnsBuilder:
        """A builder that has been given the live rows."""
        builder = ColumnsBuilder(self.spec.stored_fields, space)
        for rows in self._all_rows():
            builder.append([column.take(rows) for column in self.columns])
        return builder

    def compacted(self, space: Workspace) -> Self:
        builder = self.copy_to(space)
        return self.from_columns(self.spec, builder.finish(), builder.rows, space)

    @property
    def is_worth_repacking(self) -> bool:
        return any(64 * column.garbage_bytes > column.heap_bytes for column in self.columns)

    def repack_strings(self) -> None:
        """Wins back the room of replaced strings where there is no memory for compacted()."""
        for column in self.columns:
            if isinstance(column, StringColumn):
                column.repack()

    def same_as(self, other: RowContents) -> bool:
        """Whether both have the same rows under the same keys, bit for bit and in any order."""
        if (self.spec, self.size) != (other.spec, other.size):
            return False
        for rows in self._all_rows():
            theirs = other.locate(self._keys_of(rows))
            if np.any(theirs < 0):
                return False
            for mine, others in zip(self.values, other.values, strict=True):
                if not rows_equal(mine.take(rows), others.take(theirs)).all():
                    return False
        return True
