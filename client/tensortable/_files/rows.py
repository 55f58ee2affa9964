"""The rows that a reader makes of a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensortable._files.layout import Layout
from tensortable_core.arrays import Array
from tensortable_core.settings import Progress
from tensortable_core.spec import Spec


@dataclass(frozen=True)
class GuessedHeader:
    """A line that was taken for the header when no option said that there is one."""

    line: int
    names: list[str]


@dataclass(frozen=True)
class Rows:
    """The specification of a table or an embedding, and a way to read its rows."""

    spec: Spec
    # Reads from the start, a few megabytes at a time: an array for each of `spec.stored_fields`.
    parts: Callable[[], Iterator[list[Array]]]
    # Where the row at a position, from 0, lies: "line 7". Only errors ask, so it may read again.
    place: Callable[[int], str] = lambda position: f"row {position + 1}"
    # Otherwise a file with no rows is taken for a mistake.
    may_be_empty: bool = False
    # A checkpoint's. Each part then has the arrays of its state after the fields.
    progress: Progress | None = None
    # Set if it is read as a checkpoint. An increment's parts end with one more array.
    layout: Layout | None = None
    guessed_header: GuessedHeader | None = None
    # The same rows with wider types, if a mutable table needs those for the writes that follow.
    for_writes: Callable[[], "Rows"] | None = None


class Reread(Exception):
    """Raised from `parts` when later rows need other dtypes, so that the upload starts over."""

    def __init__(self, read: Callable[[], Rows]) -> None:
        # It may pass over the whole file, so it is called once no timeout runs.
        self.read = read
