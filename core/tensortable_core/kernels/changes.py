"""A change to contents as it is journaled, and the edit that applies it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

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
    # The new progress, or None if it stays as it is.
    progress: Progress | None = None

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + sum(array.nbytes for array in self.values + self.state)


@dataclass(frozen=True)
class Edit:
    """The steps that make one change. No other edit may come between planning and apply().

    All that can run out of room happens before apply(), and changes no answer.
    """

    # The last step, which changes the answers and needs readers shut out.
    apply: Callable[[], None]
    # The most that the steps add to the contents' size. If 0, the next two can be skipped.
    extra_bytes: int = 0
    # The slow part of making room, during which readers go on.
    prepare: Callable[[], None] = lambda: None
    # The quick part, which needs readers shut out.
    grow: Callable[[], None] = lambda: None
    # The bytes that apply() works through beyond those of the change itself.
    extra_cost: int = 0

    def run(self) -> None:
        self.prepare()
        self.grow()
        self.apply()
