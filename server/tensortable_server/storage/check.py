"""Verifying a data directory that no server is using."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tensortable_core.dumps import Dump
from tensortable_core.errors import DataLossError
from tensortable_core.sharding import Sharding
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.directory import DataDirectory
from tensortable_server.storage.dumps import read_dump
from tensortable_server.storage.sharding_file import read_sharding


@dataclass(frozen=True)
class Verdict:
    """What a check found of one resource: its size, or its damage."""

    listing: Listing
    size: int = 0
    damage: str | None = None


@dataclass(frozen=True)
class Stored:
    """A named resource in a data directory."""

    directory: DataDirectory
    listing: Listing
    # What it had in the cluster that it was backed up from, if it was.
    sharding: Sharding | None

    def open(self) -> Dump:
        """Verifies it, and raises DataLossError. A lone server's mutable resource is loaded."""
        files = self.directory.files_of(self.listing)
        return read_dump(files, may_exceed_memory=self.sharding is not None)


def stored_in(directory: DataDirectory) -> list[Stored]:
    listings = [listing for listing in directory.catalog.read()[0] if listing.names]
    listings.sort(key=lambda listing: (listing.container, listing.names))
    sharding = read_sharding(directory)
    return [Stored(directory, listing, sharding.get(listing.uid)) for listing in listings]


def check(directory: DataDirectory) -> Iterator[Verdict]:
    """Opens each resource in turn."""
    for stored in stored_in(directory):
        try:
            size = stored.open().size
        except DataLossError as error:
            yield Verdict(stored.listing, damage=str(error))
        else:
            yield Verdict(stored.listing, size)
