"""Keeps a resource's files in step with it, and its journals short."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial

from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.builders import ColumnsBuilder
from tensortable_core.kernels.contents import Change, Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.limits import KIB, MIB
from tensortable_server import work
from tensortable_server.receipts import Receipt
from tensortable_server.resources.resource import Resource
from tensortable_server.storage.drafts import Draft
from tensortable_server.storage.manifest import Snapshot
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import disk_full

_log = logging.getLogger(__name__)

# A small resource may have this much journal, or every few writes would cost a snapshot.
SLACK_BYTES = 2 * MIB
SLACK_RECORDS = 4096
# Replaying a record takes about as long as loading this much of a snapshot.
_RECORD_WEIGHT = 64 * KIB
_RETRY_SECONDS = 10.0


class Persistence:
    def __init__(self, resource: Resource, files: ResourceFiles, pace: asyncio.Lock) -> None:
        self._resource = resource
        self.files = files
        # All the server's snapshots take turns at it, a piece each.
        self._pace = pace
        self._snapshot: asyncio.Task[None] | None = None
        self._next_attempt = 0.0
        # Counts replacements of the whole contents, each of which outdates a snapshot under way.
        self._generation = 0
        # The files that the snapshot under way has replaced, but not yet deleted.
        self._superseded_bytes = 0
        self.failed_snapshots = 0

    @property
    def is_taking_snapshot(self) -> bool:
        return self._snapshot is not None

    async def append(self, change: Change, receipt: Receipt | None) -> None:
        if self.files.is_installed:
            await work.in_thread(lambda: self.files.append(change, receipt))

    async def store(
        self, contents: Contents | None, draft: Draft | None, receipts: Sequence[Receipt]
    ) -> None:
        """Makes these the resource's contents, on disk and then in memory. Hold `write_lock`."""
        stored = await work.in_thread(lambda: self.files.store(contents, draft, receipts))
        self._generation += 1
        if stored is not self._resource.contents:
            is_mapped = not self._resource.spec.mutable
            self._resource.replace(stored, self.files.unmapped_bytes if is_mapped else None)
        await work.in_thread(self.files.remove_superseded)

    async def store_view(self, view: RowContents, receipts: Sequence[Receipt]) -> None:
        """Stores what the contents are about to become in place. Hold `write_lock`."""
        if self.files.is_installed:
            await work.in_thread(lambda: self.files.store(view, None, receipts))
            self._generation += 1
            await work.in_thread(self.files.remove_superseded)

    @property
    def _live_bytes(self) -> int:
        return self._resource.contents.live_bytes if self._resource.contents else 0

    @property
    def _stored_bytes(self) -> int:
        return self.files.snapshot_bytes + self.files.journal_bytes

    def backlog(self) -> asyncio.Task[None] | None:
        """The snapshot that writes have to wait for, as they are outrunning it.

        This caps the disk at three times the data: the old snapshot, the journals, and the new one.
        """
        stored = (self._superseded_bytes or self.files.snapshot_bytes) + self.files.journal_bytes
        return self._snapshot if stored > self._live_bytes * 15 // 8 + 2 * SLACK_BYTES else None

    def snapshot_if_due(self) -> None:
        files, live = self.files, self._live_bytes
        is_due = (
            files.journal_bytes > live // 2 + SLACK_BYTES
            or self._stored_bytes > live * 3 // 2 + SLACK_BYTES
            or files.journal_records > live // _RECORD_WEIGHT + SLACK_RECORDS
        )
        may_start = self._resource.references and time.monotonic() >= self._next_attempt
        if is_due and may_start and self._resource.spec.mutable and not self._snapshot:
            self._resource.begin_call()
            self._snapshot = asyncio.create_task(self._take_snapshot())
            self._snapshot.add_done_callback(self._after_snapshot)

    def _after_snapshot(self, task: asyncio.Task[None]) -> None:
        self._snapshot, self._superseded_bytes = None, 0
        if not task.cancelled():
            if error := task.exception():
                self._next_attempt = time.monotonic() + _RETRY_SECONDS
                self.failed_snapshots += 1
                trace = None if isinstance(error, TensorTableError) else error
                _log.error("no snapshot of %s: %s", self._resource.uid, error, exc_info=trace)
            else:
                self.snapshot_if_due()
        self._resource.end_call()

    async def stop(self) -> None:
        self._next_attempt = float("inf")
        if self._snapshot:
            self._snapshot.cancel()
            await asyncio.wait([self._snapshot])

    async def _take_snapshot(self) -> None:
        """Copies rows while writes go on. The new journal, replayed over the copy, evens it out."""
        resource, files = self._resource, self.files
        if shutil.disk_usage(files.path).free < self._live_bytes:
            raise disk_full(files.path, "no room for a snapshot")
        async with resource.write_lock:
            resource.check_usable()
            await work.in_thread(files.start_journal)
            generation, contents = self._generation, resource.contents
            entries = list(contents.entries()) if isinstance(contents, MapContents) else []
            scan = None
            if isinstance(rows := contents, RowContents):
                scan = await work.run(rows.expiry_cost, lambda: Scan(rows, with_state=True))

        def is_wanted() -> bool:
            return generation == self._generation and resource.references > 0

        draft = files.draft()
        try:
            if scan:
                snapshot = await self._copy_rows(scan, draft, is_wanted)
            else:
                snapshot = await work.in_thread(lambda: draft.of_map(entries))
            async with resource.write_lock:
                resource.check_usable()
                if snapshot and is_wanted():
                    receipts, before = resource.receipts.all(), self._stored_bytes
                    await work.in_thread(lambda: files.install_snapshot(draft, snapshot, receipts))
                    self._superseded_bytes = before - files.journal_bytes
        finally:
            await work.in_thread(lambda: files.close_draft(draft))
        await work.in_thread(files.remove_superseded)

    async def _copy_rows(
        self, scan: Scan, draft: Draft, is_wanted: Callable[[], bool]
    ) -> Snapshot | None:
        resource = self._resource
        with resource.memory.share():
            builder, start = await work.in_thread(lambda: ColumnsBuilder(scan.fields, draft)), 0
            while start < scan.count:
                if not is_wanted():
                    return None
                nbytes = scan.piece_bytes
                piece = await resource.read(nbytes, partial(scan.piece, start, nbytes))
                async with self._pace:
                    await work.in_thread(partial(builder.append, piece.arrays))
                start = piece.stop
            return await work.in_thread(lambda: draft.of_rows(builder, scan.progress))
