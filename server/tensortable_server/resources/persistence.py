"""When a stored resource's files need a snapshot, and when writes must wait for one."""

from __future__ import annotations

import asyncio
import time

from tensortable_core.limits import KIB, MIB
from tensortable_server.storage.resource_files import ResourceFiles

# A small resource may have this much journal, or every few writes would cost a snapshot.
SLACK_BYTES = 2 * MIB
SLACK_RECORDS = 4096
# A small table in training rewrites all its rows every few steps. So while a resource's files are
# under this size, it takes one snapshot in each interval.
BURST_BYTES = 32 * MIB
BURST_SECONDS = 1.0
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
        # Runs for BURST_SECONDS after each snapshot.
        self.burst_timer: asyncio.TimerHandle | None = None
        # Whether the last snapshot reused or spared a journal, whose room a later one must free.
        self.reuses_journals = False
        self.failed_snapshots = 0
        # The size of the files that the snapshot under way has replaced, but not yet deleted.
        self.superseded_bytes = 0

    def snapshot_to_wait_for(self, live_bytes: int) -> asyncio.Task[None] | None:
        """The snapshot under way, if the journals have grown so far that writes must wait for it.

        This caps a large resource's disk at three times the data: the old snapshot, the journals,
        and the new one.
        """
        if self.snapshot is None:
            return None
        stored = (self.superseded_bytes or self.files.snapshot_bytes) + self.files.journal_bytes
        most = max(live_bytes * 15 // 8 + 2 * SLACK_BYTES, BURST_BYTES * 3 // 2)
        return self.snapshot if stored > most else None

    def is_snapshot_due(self, live_bytes: int) -> bool:
        if self.snapshot or time.monotonic() < self.no_snapshot_before:
            return False
        return self._has_outgrown(live_bytes) or (self.reuses_journals and not self.burst_timer)

    def should_reuse_journals(self, live_bytes: int) -> bool:
        """Whether the snapshot that is due is one of a run that quick writes cause.

        A large resource has no room for a spare journal, and a feed keeps the old ones.
        """
        if live_bytes > BURST_BYTES // 2 or self.files.timeline.is_followed:
            return False
        if self.reuses_journals:
            return self._has_outgrown(live_bytes)
        stored = self.files.snapshot_bytes + self.files.journal_bytes
        return self.burst_timer is not None and stored >= BURST_BYTES

    def _has_outgrown(self, live_bytes: int) -> bool:
        if self.files.journal_records > live_bytes // _RECORD_WEIGHT + SLACK_RECORDS:
            return True
        journal_bytes = self.files.journal_bytes
        stored = self.files.snapshot_bytes + journal_bytes
        if self.burst_timer and stored < BURST_BYTES:
            return False
        return (
            journal_bytes > live_bytes // 2 + SLACK_BYTES
            or stored > live_bytes * 3 // 2 + SLACK_BYTES
        )

    async def stop(self) -> None:
        """Ends any snapshot, and allows no more."""
        self.no_snapshot_before = float("inf")
        await self.cancel_snapshot()

    async def cancel_snapshot(self) -> None:
        if self.snapshot:
            self.snapshot.cancel()
            await asyncio.wait([self.snapshot])
