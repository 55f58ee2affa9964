"""What every kind of contents offers, and how it is changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tensortable_core.arrays import Array
from tensortable_core.settings import Progress


@dataclass(frozen=True)
class Change:
    """Checked rows to store under keys, or with no values, keys to remove.

    It holds results and never deltas, so applying it again does no harm.
    """

    keys: Array
    values: list[Array]
    # For the rows that are stored: one array for each column of state.
    state: list[Array] = field(default_factory=list)
    # None if it stays as it is.
    progress: Progress | None = None

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + sum(array.nbytes for array in self.values + self.state)


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Edit:
    """The steps of one change, in order. No other edit may come between planning and apply().

    All that can run out of room happens before apply(), and changes no answer.
    """

    # Needs readers shut out.
    apply: Callable[[], None]
    # The most that the steps add to the contents' size. If 0, the next two can be skipped.
    extra_bytes: int = 0
    # The slow part of making room, during which readers go on.
    prepare: Callable[[], None] = _nothing
    # The quick part, which needs readers shut out.
    grow: Callable[[], None] = _nothing
    # The bytes that apply() works through beyond those of the change itself.
    extra_cost: int = 0

    def run(self) -> None:
        self.prepare()
        self.grow()
        self.apply()


class Contents(Protocol):
    """The data of a table, an embedding or a map."""

    @property
    def size(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def own_bytes(self) -> int:
        """The part of `nbytes` that goes when these contents go, and that no meter counts."""

    @property
    def live_bytes(self) -> int:
        """Roughly the data alone, with no index or spare room."""

    def plan(self, change: Change, /) -> Edit:
        """The edit that applies a change, as it was journaled."""

    def planning_cost(self, change: Change) -> int:
        """Roughly the bytes that the change makes plan() and apply() work through."""

    def working_bytes(self, change: Change) -> int:
        """Roughly the most memory that they need meanwhile, beyond what they keep."""
