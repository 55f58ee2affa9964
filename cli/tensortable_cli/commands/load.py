"""`tensortable load`."""

import sys
from dataclasses import asdict
from typing import Annotated, BinaryIO

import typer

import tensortable as tt
from tensortable import files
from tensortable_cli.connection import AsJson, Name, RemoteContainer, occupant, open_any
from tensortable_cli.descriptions import summary_of
from tensortable_cli.file_options import FileOptions
from tensortable_cli.output import print_json, print_line, shown
from tensortable_cli.progress import progress_bar
from tensortable_core.errors import Reason, quoted

_NAMES_SHOWN = 8
_KEPT = "as what it replaces"


def load(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A path, a glob, a URL, or - for standard input.")
    ],
    increment: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="An increment of the checkpoint. Repeat it, in order."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Switch a taken name, at one instant.")
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Write the rows into the mutable table of that name.")
    ] = False,
    if_absent: Annotated[
        bool, typer.Option("--if-absent", help="Do nothing if the name is taken.")
    ] = False,
    mutable: Annotated[
        bool | None,
        typer.Option("--mutable/--static", help="Allow writes to it, or not.", show_default=_KEPT),
    ] = None,
    shards: Annotated[
        int | None, typer.Option(help="In a cluster: split it into this many.", show_default=_KEPT)
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(help="In a cluster: the copies of each shard.", show_default=_KEPT)
    ] = None,
    *,
    reading: FileOptions,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Load a vocabulary, word vectors, a matrix, a feature table or a saved map.

    The name appears, or switches, only when all the rows are there.

    Examples:
      tensortable load vocab vocab.txt --if-absent
      tensortable load words model.safetensors --tensor wte.weight
      tensortable load users users.parquet --key-column id --replace
      tensortable load users today.parquet --merge
      xzcat glove.txt.xz | tensortable load glove -
    """
    if replace and if_absent:
        raise typer.BadParameter("it cannot go with --if-absent", param_hint="--replace")
    if merge and (replace or if_absent):
        raise typer.BadParameter("it cannot go with --replace or --if-absent", param_hint="--merge")
    options = reading.as_arguments()
    options.update(replace=replace, merge=merge, mutable=mutable, shards=shards, replicas=replicas)
    options.update(increments=increment or ())
    with remote.connect() as client:
        # Asked even without --if-absent, so that a server that is down is known before a download.
        taken = occupant(client, name)
        read_as, guess = None, None
        if taken and if_absent:
            resource = taken.info()
        else:
            try:
                with progress_bar("Loading", name) as progress:
                    loaded = files.load(client, name, _source(file), progress=progress, **options)
                resource, read_as, guess = loaded.info, loaded.format, loaded.header
            except tt.AlreadyExistsError:
                if not if_absent:
                    raise _name_taken(name) from None
                # Another got there first.
                resource = open_any(client, name).info()
    if json:
        guessed = {"header": guess.names} if guess else {}
        print_json(
            {"loaded": read_as is not None, "format": read_as, **guessed, **asdict(resource)}
        )
    elif read_as:
        verb = "Merged into" if merge else "Loaded"
        print_line(f"{verb} {shown(name)} from {read_as}: {summary_of(resource)}.{_notice(guess)}")
    else:
        print_line(f"Kept {shown(name)}, which is there already: {summary_of(resource)}.")


def _source(file: str) -> str | BinaryIO:
    if file != "-":
        return file
    if sys.stdin is None or sys.stdin.isatty():
        raise typer.BadParameter("nothing is piped to standard input", param_hint="FILE")
    return sys.stdin.buffer


def _name_taken(name: str) -> tt.AlreadyExistsError:
    return tt.AlreadyExistsError(
        f"the name {quoted(name)} is taken, and not by the same static contents; "
        "give --replace to switch it, or --if-absent to leave it",
        Reason.NAME_TAKEN,
    )


def _notice(guess: files.GuessedHeader | None) -> str:
    """A sentence about a header that was guessed, in case the guess is wrong."""
    if guess is None:
        return ""
    names = ", ".join(quoted(name, 40) for name in guess.names[:_NAMES_SHOWN])
    if len(guess.names) > _NAMES_SHOWN:
        names += f" and {len(guess.names) - _NAMES_SHOWN:,} more"
    return f" Took line {guess.line} as the header: {names}. If it is a row, give --no-header."
