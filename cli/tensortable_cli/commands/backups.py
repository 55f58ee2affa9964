"""`tensortable backup`, `restore` and `check`, which work on data directories."""

from collections.abc import Iterator, Sequence
from itertools import groupby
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
from tensortable_core.arrays import Array
from tensortable_core.errors import Reason, quoted
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.names import checked_container
from tensortable_core.wire.map_encoding import encode_map
from tensortable_server import admin as stored
from tensortable_server.admin import DataDirectory, Listing, Verdict


def backup(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    remote: Remote,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Copy a running server's resources to a directory on this machine.

    The backup is a data directory: `check` verifies it, `restore` loads it, and `serve` runs on it.

    Examples:
      tensortable backup backups/monday
      tensortable backup backups/ranking --container ranking
    """
    with remote.connect(container or "") as client:
        verdicts = stored.write_backup(directory, lambda: admin.download_backup(client, container))
    _report(verdicts, f"Backed up {{}} to {directory}.", json=json)


def restore(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A backup, or a data directory not in use.")
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Take over names that the server already has.")
    ] = False,
    *,
    remote: Remote,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Load a backup into a running server.

    Each container's names appear at one instant, when all their data is there.

    Examples:
      tensortable restore backups/monday
      tensortable restore backups/monday --container ranking --replace
    """
    with DataDirectory(directory, create=False) as source, remote.connect() as client:
        listings = stored.named_listings(source)
        if container is not None:
            listings = [each for each in listings if each.container == checked_container(container)]
            if not listings:
                problem = f"the backup has nothing in the container {quoted(container)}"
                raise tt.NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
        groups = {
            name: list(group) for name, group in groupby(listings, lambda each: each.container)
        }
        if not replace:
            for name, group in groups.items():
                _check_free(client.container(name), group)
        verdicts = [
            verdict
            for name, group in groups.items()
            for verdict in _restore_container(client.container(name), source, group, replace)
        ]
    _report(verdicts, f"Restored {{}} from {directory}.", json=json)


def _check_free(client: tt.Client, listings: list[Listing]) -> None:
    taken = {resource.name for resource in client.list_resources()}
    for listing in listings:
        for name in taken.intersection(listing.names):
            raise tt.AlreadyExistsError(
                f"the name {quoted(name)} in container {quoted(listing.container)} is taken; "
                "pass --replace to take it over",
                Reason.NAME_TAKEN,
            )


def _restore_container(
    client: tt.Client, source: DataDirectory, listings: list[Listing], replace: bool
) -> list[Verdict]:
    """Uploads each sound resource privately, and then publishes them all at one instant."""
    verdicts, unfilled = [], []
    handles: dict[str, tt.Handle] = {}
    shards = {resource.name: resource.shards for resource in client.list_resources()}
    for listing in listings:
        try:
            contents = stored.load(source, listing)
        except tt.DataLossError as error:
            verdicts.append(Verdict(listing, damage=str(error)))
            continue
        verdicts.append(Verdict(listing, contents.size if contents else 0))
        if contents is None:
            unfilled.append(listing)
        else:
            kept = max(shards.get(name, 1) for name in listing.names)
            handles |= dict.fromkeys(listing.names, _upload(client, listing, contents, kept))
        del contents
    client.publish(handles, expect=None if replace else dict.fromkeys(handles), replace=replace)
    for handle in handles.values():
        handle.close()
    # A table that awaits its rows cannot be published, only created.
    for listing in unfilled:
        admin.recreate(client, listing.names[0], listing.spec, replace=replace)
    return verdicts


def _upload(client: tt.Client, listing: Listing, contents: Contents, shards: int) -> tt.Handle:
    """Uploads stored contents as a private resource."""
    if isinstance(contents, MapContents):
        return client.decode_map(b"".join(encode_map(contents.entries())))
    assert isinstance(contents, RowContents)

    def parts() -> Iterator[list[Array]]:
        scan = Scan(contents, with_state=True)
        return (piece.arrays for piece in scan.pieces(scan.piece_bytes))

    return admin.upload(client, listing.spec, contents.saved_progress(), parts, shards)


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
