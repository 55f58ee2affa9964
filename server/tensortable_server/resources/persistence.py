"""A stored resource's files, as the event loop uses them, and when they need a snapshot."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Sequence

from tensortable_core.kernels.contents import Contents
from tensortable_core.limits import KIB, MIB
from tensortable_server import work
from tensortable_server.receipts import Receipt
from tensortable_server.storage.journal import Record
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.snapshots import SnapshotWriter

# A small resource may have this much journal, or every few writes would cost a snapshot.
SLACK_BYTES = 2 * MIB
SLACK_RECORDS = 4096
# Replaying a record takes about as long as loading this much of a snapshot.
_RECORD_WEIGHT = 64 * KIB


class Persistence:
    """One resource's files, and the state of its background snapshots."""

    def __init__(self, files: ResourceFiles, snapshot_pace: asyncio.Lock) -> None:
        self.files = files
        # All the server's snapshots share this lock, so only one writes a piece at a time.
        self.snapshot_pace = snapshot_pace
        self.snapshot: asyncio.Task[None] | None = None
        self.no_snapshot_before = 0.0
        self.failed_snapshots = 0
        # Counts replacements of the whole contents, each of which outdates a snapshot under way.
        self.generation = 0
        # The size of the files that the snapshot under way has replaced, but not yet deleted.
        self.superseded_bytes = 0

    @property
    def is_taking_snapshot(self) -> bool:
        return self.snapshot is not None

    def check_writable(self) -> None:
        if self.files.is_installed:
            self.files.volume.check_writable()

    def append(self, records: Sequence[Record]) -> Awaitable[None] | None:
        """Starts to journal and sync the records, if there are any and the resource is stored."""
        if records and self.files.is_installed:
            return work.in_thread(lambda: self.files.append(records))
        return None

    async def store(
        self,
        contents: Contents | None,
        receipts: Sequence[Receipt],
        written_by: SnapshotWriter | None = None,
    ) -> Contents | None:
        """See ResourceFiles.store. Hold the resource's write lock."""
        stored = await work.in_thread(lambda: self.files.store(contents, written_by, receipts))
        self.generation += 1
        return stored

    def outrun_snapshot(self, live_bytes: int) -> asyncio.Task[None] | None:
        """The snapshot under way, if the journals have grown so far that writes must wait for it.

        This caps the disk at three times the data: the old snapshot, the journals, and the new one.
        """
        if self.snapshot is None:
            return None
        stored = (self.superseded_bytes or self.files.snapshot_bytes) + self.files.journal_bytes
        return self.snapshot if stored > live_bytes * 15 // 8 + 2 * SLACK_BYTES else None

    def is_snapshot_due(self, live_bytes: int) -> bool:
        if self.snapshot or time.monotonic() < self.no_snapshot_before:
            return False
        journal_bytes = self.files.journal_bytes
        return (
            journal_bytes > live_bytes // 2 + SLACK_BYTES
            or self.files.snapshot_bytes + journal_bytes > live_bytes * 3 // 2 + SLACK_BYTES
            or self.files.journal_records > live_bytes // _RECORD_WEIGHT + SLACK_RECORDS
        )

    async def stop(self) -> None:
        """Ends any snapshot, and allows no more."""
        self.no_snapshot_before = float("inf")
        if self.snapshot:
            self.snapshot.cancel()
            await asyncio.wait([self.snapshot])
