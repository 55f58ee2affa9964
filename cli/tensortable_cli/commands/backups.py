"""`tensortable backup`, `restore` and `check`, which work on data directories."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tensortable as tt
from tensortable import admin
from tensortable_cli.connection import AsJson, OnlyContainer, Remote
from tensortable_cli.output import (
    counted,
    print_error,
    print_json,
    print_line,
    print_note,
    print_table,
    shown,
)
from tensortable_cli.restoring import Restore
from tensortable_core.errors import Reason, quoted
from tensortable_core.limits import MAX_REPLICAS, MAX_SHARDS
from tensortable_core.names import checked_container
from tensortable_server import admin as stored
from tensortable_server.admin import DataDirectory, Verdict


def backup(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    remote: Remote,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Copy a running server's or cluster's resources to a directory on this machine.

    The backup is a data directory: `check` verifies it, `restore` loads it, and `serve` runs on it.

    Examples:
      tensortable backup backups/monday
      tensortable backup backups/ranking --container ranking
    """
    with remote.connect(container or "") as client:
        download = partial(admin.download_backup, client, container)
        try:
            verdicts = stored.write_backup(directory, download)
        except (tt.UnavailableError, tt.DeadlineExceededError) as error:
            raise error.about("nothing was backed up") from None
    _report(verdicts, f"Backed up {{}} to {directory}.", json=json)


def restore(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A backup, or a data directory not in use.")
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Take over names that the server already has.")
    ] = False,
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_SHARDS, metavar="N", help="In a cluster: for each resource."),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_REPLICAS, metavar="N", help="In a cluster: for each shard."),
    ] = None,
    *,
    remote: Remote,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Load a backup into a running server or cluster.

    No name appears until all the data is there.

    Examples:
      tensortable restore backups/monday
      tensortable restore backups/monday --container ranking --replace
      tensortable restore backups/monday --shards 6 --replicas 3
    """
    with DataDirectory(directory, create=False) as source, remote.connect() as client:
        resources = stored.stored_in(source)
        if container is not None:
            wanted = checked_container(container)
            resources = [each for each in resources if each.listing.container == wanted]
            if not resources:
                problem = f"the backup has nothing in the container {quoted(container)}"
                raise tt.NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
        verdicts = Restore(client, shards, replicas, replace=replace).run(resources)
    _report(verdicts, f"Restored {{}} from {directory}.", json=json)


def check(
    data_dir: Annotated[
        Path, typer.Argument(metavar="DATA_DIR", help="A data directory, or a backup.")
    ],
    json: AsJson = False,
) -> None:
    """Verify a data directory that no server is using.

    It reads every byte, as a server would on starting, and changes nothing.

    Examples:
      tensortable check ./tensortable-data
    """
    with DataDirectory(data_dir, create=False) as directory:
        verdicts = list(stored.check(directory))
        for folder in directory.unlisted_folders(directory.catalog.read()[0]):
            print_note(f"{folder} is not in the catalog, so no server will open or delete it.")
    _report(verdicts, "Found {} sound.", json=json)


def _report(verdicts: Sequence[Verdict], summary: str, *, json: bool) -> None:
    """Prints a line for each resource, and fails on damage. `summary` has a {} for the count."""
    damaged = [verdict for verdict in verdicts if verdict.damage]
    if json:
        print_json([_as_json(verdict) for verdict in verdicts])
    else:
        if verdicts:
            header = ("CONTAINER", "NAMES", "KIND", "SIZE", "STATE")
            print_table([_as_row(verdict) for verdict in verdicts], header=header, right=(3,))
        sound = len(verdicts) - len(damaged)
        print_line(summary.replace("{}", counted(sound, "resource"), 1))
    for verdict in damaged:
        print_error(f"{shown(verdict.listing.names[0])} is damaged: {verdict.damage}")
    if damaged:
        raise typer.Exit(1)


def _as_row(verdict: Verdict) -> tuple[str, ...]:
    listing = verdict.listing
    size, state = ("-", "damaged") if verdict.damage else (f"{verdict.size:,}", "ok")
    names = ", ".join(map(shown, listing.names))
    return listing.container, names, str(listing.spec.kind), size, state


def _as_json(verdict: Verdict) -> dict[str, object]:
    listing = verdict.listing
    return {
        "container": listing.container,
        "names": listing.names,
        "kind": str(listing.spec.kind),
        "uid": listing.uid,
        "size": verdict.size,
        "damage": verdict.damage,
    }
