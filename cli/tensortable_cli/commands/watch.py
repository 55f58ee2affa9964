"""`tensortable watch`."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

import tensortable as tt
from tensortable_cli.connection import AsJson, Name, RemoteContainer, open_any
from tensortable_cli.cursors import cursor_from
from tensortable_cli.output import print_json, print_line, print_note
from tensortable_cli.values import as_json, as_text, from_arrow
from tensortable_core.errors import Reason, quoted


def watch(
    name: Name,
    cursor: Annotated[
        str | None,
        typer.Option(metavar="HEX", help="Go on from this cursor, which an earlier run printed."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow/--no-follow", help="Wait for more, or end once caught up.")
    ] = True,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Print the contents of a table or an embedding, and then each change to them.

    Long rows are shortened; --json prints a line for each change, with whole rows and its cursor.

    Examples:
      tensortable watch users
      tensortable watch users --json --no-follow --cursor "$(cat cursor.txt)"
    """
    last = cursor_from(cursor, "--cursor")
    with remote.connect() as client:
        resource = open_any(client, name)
        if not isinstance(resource, tt.Table | tt.Embedding):
            problem = f"{quoted(name)} is a map, and only tables and embeddings have changes"
            raise tt.InvalidArgumentError(problem, Reason.WRONG_KIND)
        changes = resource.changes(last, follow=follow)
        try:
            for change in changes:
                (_print_as_json if json else _print_as_text)(change)
                last = change.cursor
        finally:
            if last and not json:
                print_note(f"To go on from here, give --cursor {last.hex()}")


def _print_as_json(change: tt.Change) -> None:
    print_json(
        {
            "reset": change.reset,
            "removed": as_json(change.removed),
            "keys": as_json(change.keys),
            "values": as_json(_values(change)),
            "complete": change.complete,
            "cursor": change.cursor.hex(),
        }
    )


def _print_as_text(change: tt.Change) -> None:
    if change.reset:
        print_line("reset")
    for key in _plain(change.removed):
        print_line(f"- {as_text(key)}")
    for key, value in zip(_plain(change.keys), _plain(_values(change)), strict=True):
        print_line(f"+ {as_text(key)}  {as_text(value)}")


def _values(change: tt.Change) -> Any:
    """The rows, in which a null stays None."""
    try:
        return change.values
    except tt.FailedPreconditionError as error:
        if error.reason != Reason.NULL_VALUE:
            raise
    table, key_columns = change.to_arrow(), len(change.keys.dtype.names or "k")
    names = table.column_names[key_columns:]
    columns = [list(map(from_arrow, table[name])) for name in names]
    if names == ["value"]:
        return columns[0]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain(rows: Any) -> Iterator[Any]:
    """Each row, with a record as a dict."""
    for row in rows:
        is_record = isinstance(row, np.void) and row.dtype.names
        yield {name: row[name] for name in row.dtype.names} if is_record else row
