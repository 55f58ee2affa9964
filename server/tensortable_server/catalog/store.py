"""Where a catalog's names and resources are stored: nowhere, or in a data directory."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import shutil
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tensortable_core.errors import DataLossError, Reason, TensorTableError, UnavailableError
from tensortable_core.names import label
from tensortable_core.spec import Spec
from tensortable_server import work
from tensortable_server.memory import MemoryBudget
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.feed import Rings
from tensortable_server.resources.persistence import Persistence
from tensortable_server.resources.resource import Resource
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.directory import Auth, DataDirectory
from tensortable_server.storage.resource_files import ResourceFiles

_log = logging.getLogger(__name__)


class Store:
    """Keeps names and resources in a data directory. Without one, it does nothing."""

    def __init__(
        self, path: Path | None, auth: Auth, feed_memory: int, feed_disk: int | None
    ) -> None:
        self._directory = DataDirectory(path, create=True) if path else None
        if self._directory:
            self._directory.volume.retention = feed_disk
        # The records of the resources that it does not store.
        self.rings = Rings(feed_memory)
        self._auth = auth
        self._persistences: dict[str, Persistence] = {}
        self._discarding: set[asyncio.Future[None]] = set()
        self._snapshot_pace = asyncio.Lock()

    @property
    def has_failed(self) -> bool:
        """Whether it takes no more writes until a restart."""
        return self._directory is not None and self._directory.volume.has_failed

    def disk_space(self) -> tuple[int, int]:
        """The bytes that the data directory's file system can hold, and those that are free."""
        with contextlib.suppress(OSError):
            if self._directory:
                usage = shutil.disk_usage(self._directory.path)
                return usage.used + usage.free, usage.free
        return 0, 0

    async def read_catalog(
        self, budget: MemoryBudget
    ) -> tuple[list[tuple[Resource, list[str]]], list[Receipt]]:
        """Gives each resource, not yet loaded, with its names, and the receipts of name changes."""
        if (directory := self._directory) is None:
            return [], []
        listings, receipts = await work.in_thread(lambda: directory.prepare_to_serve(self._auth))
        named = []
        for listing in listings:
            resource = Resource(listing.container, listing.spec, budget, listing.uid)
            resource.unusable = UnavailableError("the server is still loading it", Reason.STARTING)
            self._attach(resource, directory.files_of(listing))
            named.append((resource, listing.names))
        return named, receipts

    def _attach(self, resource: Resource, files: ResourceFiles) -> None:
        persistence = Persistence(files, self._snapshot_pace)
        resource.persistence = self._persistences[resource.uid] = persistence

    async def load(self, resource: Resource, name: str) -> None:
        """Fills a resource from read_catalog(), or marks it as damaged."""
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
        resource.unusable, resource.last_write = None, files.last_write
        resource.feed.timeline = files.timeline
        resource.replace(contents, None if resource.spec.mutable else files.unmapped_bytes)
        await work.in_thread(files.remove_superseded)
        await writer.compact_if_wasteful(resource)
        if (seconds := time.monotonic() - started) > 1:
            _log.info("loaded %s in %.1f s", subject, seconds)

    async def create_folder(self, resource: Resource) -> None:
        """Gives a resource a folder, so that its next contents are stored as they are built."""
        if (directory := self._directory) and resource.persistence is None:
            listing = Listing(resource.uid, resource.container, resource.spec)

            async def add() -> None:
                self._attach(resource, await work.in_thread(lambda: directory.add(listing)))

            await work.uncancellable(add())

    async def record_spec(self, resource: Resource, spec: Spec) -> None:
        """Commits a changed specification. The files stay, as fields that they lack are null."""
        if (directory := self._directory) and (persistence := resource.persistence):
            record = partial(directory.catalog.add_resource, resource.uid, resource.container, spec)
            await work.in_thread(record)
            persistence.files.spec = spec

    def is_persisted(self, resource: Resource) -> bool:
        """Whether the resource is ready to be named."""
        return self._directory is None or resource.stored_files is not None

    async def persist(self, resource: Resource) -> None:
        """Stores the resource, and from now on its writes, so that it can be named."""
        if self._directory is None:
            return
        async with resource.write_lock:
            if not self.is_persisted(resource):
                await self.create_folder(resource)
                await writer.replace_contents(resource, resource.contents, None)

    async def relink(
        self, container: str, links: Mapping[str, Resource | None], receipt: Receipt | None
    ) -> None:
        """Records a change of names, all or nothing."""
        if directory := self._directory:
            uids = {name: resource.uid if resource else None for name, resource in links.items()}
            await work.in_thread(lambda: directory.catalog.relink(container, uids, receipt))

    def discard(self, resource: Resource) -> None:
        """Starts deleting what was stored of a resource that has been freed."""
        uid, resource.persistence = resource.uid, None

        def remove(directory: DataDirectory) -> None:
            # The volume has logged it, and the next start tries again.
            with contextlib.suppress(TensorTableError):
                directory.remove(uid)

        if self._directory and self._persistences.pop(uid, None):
            removal = asyncio.ensure_future(work.in_thread(partial(remove, self._directory)))
            self._discarding.add(removal)
            removal.add_done_callback(self._discarding.discard)

    async def finish_discarding(self) -> None:
        if self._discarding:
            await asyncio.wait(self._discarding)

    async def close(self) -> None:
        """Stops snapshots and unlocks the directory. No call may be running."""
        for persistence in list(self._persistences.values()):
            await persistence.stop()
        await self.finish_discarding()
        if self._directory:
            self._directory.close()
