"""`tensortable restore`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

import tensortable as tt
from tensortable import admin
from tensortable_cli.connection import Address, AsJson, OnlyContainer, connect
from tensortable_cli.verdicts import report
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.arrays import Array
from tensortable_core.errors import Reason, quoted
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.names import checked_container
from tensortable_core.wire.map_encoding import encode_map
from tensortable_server.admin import DataDirectory, Listing, Verdict, load, named_listings


def restore(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A backup, or a data directory not in use.")
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Take over names that the server already has.")
    ] = False,
    address: Address = DEFAULT_ADDRESS,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Load a backup into a running server.

    Each container's names appear at one instant, when all their data is there.

    Examples:
      tensortable restore backups/monday
      tensortable restore backups/monday --container ranking --replace
    """
    with DataDirectory(directory, create=False) as source, connect(address, "") as client:
        listings = named_listings(source)
        if container is not None:
            listings = [each for each in listings if each.container == checked_container(container)]
            if not listings:
                problem = f"the backup has nothing in the container {quoted(container)}"
                raise tt.NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
        groups = {
            name: list(group) for name, group in groupby(listings, lambda each: each.container)
        }
        for name, group in groups.items() if not replace else ():
            _check_free(client.container(name), group)
        verdicts = [
            verdict
            for name, group in groups.items()
            for verdict in _restore_container(client.container(name), source, group, replace)
        ]
    report(verdicts, f"Restored {{}} from {directory}.", json=json)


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
            contents = load(source, listing)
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
    if isinstance(contents, MapContents):
        return client.decode_map(b"".join(encode_map(contents.entries())))
    assert isinstance(contents, RowContents)

    def parts() -> Iterator[list[Array]]:
        scan = Scan(contents, with_state=True)
        return (piece.arrays for piece in scan.pieces(scan.piece_bytes))

    return admin.upload(client, listing.spec, contents.progress, parts, shards)
