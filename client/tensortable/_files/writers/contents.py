"""What is to be written, whatever the format."""

from __future__ import annotations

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


def cannot_hold(format: str, what: str, column: Field, better: str = "Parquet") -> Exception:
    return InvalidArgumentError(
        f"{format} cannot hold {what}, which the column {quoted(column.name)} has; "
        f"save it as {better}",
        Reason.BAD_ARGUMENT,
    )


def needs_extra(purpose: str, library: str) -> ImportError:
    return ImportError(f"{purpose} needs {library}: pip install 'tensortable[files]'")
