"""The call that writes a table or an embedding to a file."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

from tensortable._arguments import checked_flag
from tensortable._files.layout import Layout
from tensortable._files.source import Progress
from tensortable._files.writers.contents import Contents
from tensortable._files.writers.destination import Destination
from tensortable._files.writers.formats import FormatName, Writer
from tensortable._handles.handle import Handle
from tensortable._operations import scans
from tensortable._operations.target import Resolved
from tensortable._session import Context
from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.wire.specs import progress_from_message


@dataclass(frozen=True)
class Saved:
    """What a save wrote."""

    # The path, or the URL without its secrets.
    location: str
    format: str
    rows: int
    # Of the file. None for a pipe.
    nbytes: int | None


class Saving(Handle):
    """The `save` method of tables and embeddings."""

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool = False,
        format: FormatName | None = None,
        timeout: float | None = None,
    ) -> None:
        """Writes the contents of one instant to a path or a URL, while writes go on.

        The name's ending gives the format, and the file appears only when it is complete. With
        `state` it is a checkpoint, from which `load_table` or `load_embedding` resumes.
        `timeout` bounds each step.
        """
        self._save(path, state=state, format=format, timeout=timeout)

    def _save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool = False,
        format: str | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Saved:
        state = checked_flag(state, "state")
        destination = Destination(path, state=state)
        writer = Writer(destination.name, format, state=state)
        with destination.writing() as file:
            contents = self._attempt(timeout, _open_contents, progress, state=state)
            with closing(contents):
                writer.write(contents, file)
        return Saved(destination.name, writer.format, contents.rows, destination.nbytes)


def _open_contents(
    context: Context, resolved: Resolved, counted: Progress | None, *, state: bool
) -> Contents:
    """The resource's contents at one instant, as a writer takes them."""
    spec, responses = scans.open_scan(context, resolved, at_one_instant=True, with_state=state)
    first = next(responses)
    size = first.head.size

    def parts() -> Iterator[list[Array]]:
        rows = 0
        for response in chain([first], responses):
            arrays = [
                each for name in ("keys", "values", "state") for each in response.repeated(name)
            ]
            if len(arrays[0]):
                rows += len(arrays[0])
                yield arrays
            if counted:
                counted.done, counted.total = rows, size
        if rows != size:
            raise DataLossError(f"the download had {rows:,} rows of {size:,}", Reason.DAMAGED)

    progress = progress_from_message(first.head.progress) if state else None
    return Contents(
        Layout(spec, progress, first.head.shards or 1),
        size,
        parts(),
        cast("Generator[Any, Any, Any]", responses).close,
    )
