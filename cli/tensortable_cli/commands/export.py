"""`tensortable export`."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from tensortable import files
from tensortable_cli.connection import AsJson, Name, RemoteContainer, open_any
from tensortable_cli.cursors import cursor_from
from tensortable_cli.options import choice
from tensortable_cli.output import counted, print_json, print_line, print_note, shown
from tensortable_cli.progress import progress_bar
from tensortable_core.limits import format_bytes


def export(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A path, a URL, or - for standard output.")
    ],
    format: str | None = choice(
        "--format", tuple(files.SAVE_FORMATS), "Taken from the file's ending unless given."
    ),
    state: Annotated[
        bool, typer.Option("--state", help="Write a checkpoint, with the optimizer's state.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="HEX", help="Write an increment, after the checkpoint of this cursor."
        ),
    ] = None,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Save a table, an embedding or a map to a file that `load` reads back.

    The rows are those of one instant. The file appears, or is replaced, only when it is complete.

    Examples:
      tensortable export users users.parquet
      tensortable export words words.safetensors --state
      tensortable export cache cache.ttmap
      tensortable export vocab - --format csv | head
    """
    cursor = cursor_from(since, "--since")
    if file == "-":
        _check_standard_output(format, json=json)
    with remote.connect() as client:
        resource = open_any(client, name)

        def save(path: str | Path) -> files.Saved:
            with progress_bar("Exporting", name) as progress:
                return files.save(
                    resource, path, state=state, since=cursor, format=format, progress=progress
                )

        saved = _to_standard_output(save) if file == "-" else save(file)
    where = file if file == "-" else saved.location
    if json:
        sizes = {"rows": saved.rows, "nbytes": saved.nbytes}
        place = (
            {"cursor": saved.cursor.hex(), "increment": saved.is_increment} if saved.cursor else {}
        )
        print_json({"exported": name, "file": where, "format": saved.format, **sizes, **place})
        return
    size = "" if saved.nbytes is None else f", {format_bytes(saved.nbytes)}"
    noun = "changed row" if saved.is_increment else "row"
    summary = f"{counted(saved.rows, noun)} of {saved.format}{size}"
    # A pipe may be the one that this line would go down.
    say = print_note if file == "-" or saved.nbytes is None else print_line
    say(f"Exported {shown(name)} to {shown(where)}: {summary}.")


def _check_standard_output(format: str | None, *, json: bool) -> None:
    for is_wrong, problem in (
        (not format, "needs --format, such as --format csv"),
        (json, "cannot go with --json"),
        # The rows are written raw, and a key may hold terminal escapes.
        (sys.stdout.isatty(), "needs a pipe or a redirection"),
    ):
        if is_wrong:
            raise typer.BadParameter(f"- {problem}", param_hint="FILE")


def _to_standard_output(save: Callable[[Path], files.Saved]) -> files.Saved:
    """Saves to a file first, so a failure prints nothing and a slow reader delays no server."""
    with tempfile.TemporaryDirectory() as folder:
        saved = save(path := Path(folder, "export"))
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.flush()
    return saved
