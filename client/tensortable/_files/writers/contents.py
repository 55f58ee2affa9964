"""What is to be written, whatever the format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensortable._files.layout import Layout
from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.fields import Field


@dataclass(frozen=True)
class Contents:
    """A resource's rows at one instant, as a stream of parts."""

    layout: Layout
    rows: int
    # Each has an array for each of the layout's columns.
    parts: Iterator[list[Array]]
    # Lets the server forget the instant, if the parts were not read to their end.
    close: Callable[[], None]

    def refuse(self, format: str, what: str, has_it: Callable[[Field], object]) -> None:
        """Refuses the first column that has something that the format cannot hold."""
        if column := next(filter(has_it, self.layout.columns), None):
            raise cannot_hold(format, what, column)


def cannot_hold(format: str, what: str, column: Field, better: str = "Parquet") -> Exception:
    return InvalidArgumentError(
        f"{format} cannot hold {what}, which the column {quoted(column.name)} has; "
        f"save it as {better}",
        Reason.BAD_ARGUMENT,
    )
