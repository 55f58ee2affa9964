"""The call that writes a table or an embedding to a file."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import dataclass

from tensortable._arguments import checked_flag
from tensortable._files.writers.destination import Destination
from tensortable._files.writers.formats import FormatName, Writer
from tensortable._handles.handle import Handle
from tensortable._plans import saves
from tensortable_core.spec import Spec


@dataclass(frozen=True)
class Saved:
    format: str
    rows: int
    # Of the file. None for a pipe.
    nbytes: int | None
    spec: Spec


class Saving(Handle):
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
        progress: saves.Watcher | None = None,
    ) -> Saved:
        state = checked_flag(state, "state")
        destination = Destination(path, state=state)
        writer = Writer(destination.name, format, state=state)
        with destination.writing() as file:
            contents = self._attempt(
                lambda _, reach: saves.open_contents(reach, progress, state=state), timeout
            )
            with closing(contents):
                writer.write(contents, file)
        return Saved(writer.format, contents.rows, destination.nbytes, contents.layout.spec)
