"""Verifying a data directory that no server is using."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tensortable_core.errors import DataLossError
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.tensor_map import unmetered
from tensortable_server.receipts import Receipts
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.directory import DataDirectory


@dataclass(frozen=True)
class Verdict:
    """What a check found of one resource: its size, or its damage."""

    listing: Listing
    size: int = 0
    damage: str | None = None


def named_listings(directory: DataDirectory) -> list[Listing]:
    listings = [listing for listing in directory.catalog.read()[0] if listing.names]
    return sorted(listings, key=lambda listing: (listing.container, listing.names))


def load(directory: DataDirectory, listing: Listing) -> Contents | None:
    """Loads and verifies a resource as a server would, but repairs nothing."""
    return directory.files_of(listing).load(unmetered, Receipts())


def check(directory: DataDirectory) -> Iterator[Verdict]:
    """Opens each resource in turn, so it needs the memory of the largest mutable one."""
    for listing in named_listings(directory):
        try:
            size = _size_of(load(directory, listing))
        except DataLossError as error:
            yield Verdict(listing, damage=str(error))
        else:
            yield Verdict(listing, size)


def _size_of(contents: Contents | None) -> int:
    return contents.size if contents else 0
