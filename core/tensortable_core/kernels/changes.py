"""A change to contents as it is journaled, and the edit that applies it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

from tensortable_core.arrays import Array, Numbers
from tensortable_core.settings import Progress

# Each next() does a few milliseconds of work, during which nobody may be reading.
Steps: TypeAlias = Iterator[None]
_NBYTES: Callable[[Array], int] = attrgetter("nbytes")


@dataclass(slots=True)
class Change:
    """Checked rows to store under keys, or with no values, keys to remove.

    It holds results and never deltas, so applying it again does no harm. Its arrays must never be
    reused or written to, as a feed may keep them.
    """

    keys: Array
    values: list[Array]
    # For the rows that are stored: one array for each column of state.
    state: list[Array] = field(default_factory=list)
    # The new progress, or None if it stays as it is.
    progress: Progress | None = None
    # The keys that are evicted by frequency to make room for these, if any are.
    evicted: Array | None = None
    # The buckets of a table's WaitingKeys that change, if any do.
    buckets: Numbers | None = None
    # The keys that the progress's horizon removes. Only the readers of a feed need them.
    expired: Array | None = None
    # Whether a map's keys and values are lists of packed tensors, and not those of one entry.
    is_packed: bool = False

    @property
    def nbytes(self) -> int:
        nbytes = sum(map(_NBYTES, self.values + self.state), self.keys.nbytes)
        return nbytes if self.buckets is None else nbytes + self.buckets.nbytes


@dataclass(slots=True)
class Edit:
    """What makes one change. No other edit may come between its planning and its last step.

    All that can run out of room happens before the first step, and changes no answer.
    """

    # Gives the steps that change the answers. Readers are shut out from the first to the last.
    steps: Callable[[], Steps]
    # The most that the edit adds to the contents' size. If 0, the next two can be skipped.
    extra_bytes: int = 0
    # The slow part of making room, during which readers go on.
    prepare: Callable[[], None] = lambda: None
    # The quick part, which needs readers shut out.
    grow: Callable[[], None] = lambda: None
    # The bytes that the steps work through beyond those of the change itself.
    extra_cost: int = 0
    # Builds an overlay while readers go on, and gives steps to use instead. Between any two of
    # those, a reader of keys sees the whole change. None if the edit is always short.
    overlaid_steps: Callable[[], Steps] | None = None

    def apply(self) -> None:
        for _ in self.steps():
            pass

    def run(self) -> None:
        self.prepare()
        self.grow()
        self.apply()
