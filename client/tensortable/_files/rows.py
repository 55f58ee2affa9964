"""What a reader makes of a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensortable_core.arrays import Array
from tensortable_core.settings import Progress
from tensortable_core.spec import Spec


def numbered_row(position: int) -> str:
    return f"row {position + 1}"


@dataclass(frozen=True)
class GuessedHeader:
    """A line that was taken for names unasked. A row with a word for its number looks the same."""

    line: int
    names: list[str]


@dataclass(frozen=True)
class Rows:
    spec: Spec
    # Reads from the start, a few megabytes at a time: an array for each of `spec.stored_fields`.
    parts: Callable[[], Iterator[list[Array]]]
    # Where the row at a position, from 0, lies: "line 7". Only errors ask, so it may read again.
    place: Callable[[int], str] = numbered_row
    # Otherwise a file with no rows is taken for a mistake.
    may_be_empty: bool = False
    # A checkpoint's. Each part then has the arrays of its state after the fields.
    progress: Progress | None = None
    # How many shards a checkpoint was saved from.
    shards: int = 1
    guessed_header: GuessedHeader | None = None


class Reread(Exception):
    """Raised from `parts` when later rows need a wider dtype. The upload starts over with these."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.rows = rows
