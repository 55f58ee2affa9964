"""Where a catalog's names and resources are stored: nowhere, or in a data directory."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from tensortable_core.errors import DataLossError, Reason, TensorTableError, UnavailableError
from tensortable_core.names import label
from tensortable_server import work
from tensortable_server.memory import MemoryBudget
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.persistence import Persistence
from tensortable_server.resources.resource import Resource
from tensortable_server.storage.auth_file import Auth, check_auth, record_auth
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.directory import DataDirectory
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import shown

_log = logging.getLogger(__name__)


class Store:
    """The interface, and the store of a server that keeps everything in memory."""

    @property
    def has_failed(self) -> bool:
        """Whether it takes no more writes until a restart."""
        return False

    async def read_catalog(
        self, budget: MemoryBudget
    ) -> tuple[list[tuple[Resource, list[str]]], list[Receipt]]:
        """Each resource, not yet loaded, with its names; and the receipts of changes to names."""
        return [], []

    async def load(self, resource: Resource, name: str) -> None:
        """Fills a resource from read_catalog(), or marks it as damaged."""

    async def create_folder(self, resource: Resource) -> None:
        """Gives a resource a folder, so that its next contents are stored as they are built."""

    def is_persisted(self, resource: Resource) -> bool:
        """Whether it is ready to be named."""
        return True

    async def persist(self, resource: Resource) -> None:
        """Stores it, and from now on its writes, so that it can be named."""

    async def relink(
        self, container: str, links: Mapping[str, Resource | None], receipt: Receipt | None
    ) -> None:
        """Records a change of names, all or nothing."""

    def discard(self, resource: Resource) -> None:
        """Starts deleting what was stored of a resource that has been freed."""

    async def finish_discarding(self) -> None:
        """Waits for the deletions that have been started."""

    async def close(self) -> None:
        """Stops snapshots and unlocks the directory. No call may be running."""


class DiskStore(Store):
    """The store of a server that has a data directory."""

    def __init__(self, path: Path, auth: Auth) -> None:
        self._directory = DataDirectory(path, create=True)
        self._auth = auth
        self._persistences: dict[str, Persistence] = {}
        self._discarding: set[asyncio.Future[None]] = set()
        self._snapshot_pace = asyncio.Lock()

    @property
    def has_failed(self) -> bool:
        return self._directory.volume.has_failed

    async def read_catalog(
        self, budget: MemoryBudget
    ) -> tuple[list[tuple[Resource, list[str]]], list[Receipt]]:
        listings, receipts = await work.in_thread(self._read_and_tidy)
        named = []
        for listing in listings:
            resource = Resource(listing.container, listing.spec, budget, listing.uid)
            resource.unusable = UnavailableError("the server is still loading it", Reason.STARTING)
            self._attach(resource, self._directory.files_of(listing))
            named.append((resource, listing.names))
        return named, receipts

    def _read_and_tidy(self) -> tuple[list[Listing], list[Receipt]]:
        """Deletes unnamed resources, and gives the others, smallest first, to be loaded."""
        directory = self._directory
        # A killed process may have committed without syncing this.
        directory.volume.sync_directory(directory.path)
        listings, receipts = directory.catalog.read()
        check_auth(directory, self._auth)
        directory.write_format()
        record_auth(directory, self._auth)
        directory.restore_folder_and_ballast()
        for folder in directory.unlisted_folders(listings):
            _log.warning("leaving %s alone, as the catalog does not list it", shown(folder))
        for listing in listings:
            if not listing.names:
                directory.remove(listing.uid)
        named = [listing for listing in listings if listing.names]
        return sorted(named, key=lambda each: directory.files_of(each).size_on_disk()), receipts

    def _attach(self, resource: Resource, files: ResourceFiles) -> None:
        persistence = Persistence(files, self._snapshot_pace)
        resource.persistence = self._persistences[resource.uid] = persistence

    async def load(self, resource: Resource, name: str) -> None:
        persistence, started = self._persistences[resource.uid], time.monotonic()
        files, subject = persistence.files, label(resource.spec.kind, resource.container, name)
        try:
            meter = resource.budget.charge
            contents = await work.in_thread(lambda: files.load(meter, resource.receipts))
            await work.in_thread(files.resume)
        except DataLossError as error:
            _log.error("%s is damaged: %s", subject, error)
            resource.unusable = DataLossError(str(error), error.reason)
            return
        resource.unusable = None
        resource.replace(contents, None if resource.spec.mutable else files.unmapped_bytes)
        await work.in_thread(files.remove_superseded)
        await writer.compact_if_wasteful(resource)
        if (seconds := time.monotonic() - started) > 1:
            _log.info("loaded %s in %.1f s", subject, seconds)

    async def create_folder(self, resource: Resource) -> None:
        if resource.persistence is None:
            listing = Listing(resource.uid, resource.container, resource.spec)

            async def add() -> None:
                self._attach(resource, await work.in_thread(lambda: self._directory.add(listing)))

            await work.uncancellable(add())

    def is_persisted(self, resource: Resource) -> bool:
        return resource.persistence is not None and resource.persistence.files.is_installed

    async def persist(self, resource: Resource) -> None:
        async with resource.write_lock:
            if not self.is_persisted(resource):
                await self.create_folder(resource)
                await writer.replace_contents(resource, resource.contents, None)

    async def relink(
        self, container: str, links: Mapping[str, Resource | None], receipt: Receipt | None
    ) -> None:
        uids = {name: resource.uid if resource else None for name, resource in links.items()}
        await work.in_thread(lambda: self._directory.catalog.relink(container, uids, receipt))

    def discard(self, resource: Resource) -> None:
        uid, resource.persistence = resource.uid, None

        def remove() -> None:
            # The volume has logged it, and the next start tries again.
            with contextlib.suppress(TensorTableError):
                self._directory.remove(uid)

        if self._persistences.pop(uid, None):
            removal = asyncio.ensure_future(work.in_thread(remove))
            self._discarding.add(removal)
            removal.add_done_callback(self._discarding.discard)

    async def finish_discarding(self) -> None:
        if self._discarding:
            await asyncio.wait(self._discarding)

    async def close(self) -> None:
        for persistence in list(self._persistences.values()):
            await persistence.stop()
        await self.finish_discarding()
        self._directory.close()
