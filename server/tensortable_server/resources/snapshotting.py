"""Takes a resource's snapshot in the background, so that its journals stay short."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from functools import partial

from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.builders import ColumnsBuilder
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_server import work
from tensortable_server.resources.persistence import BURST_SECONDS, Persistence
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.scanning import pieces_of
from tensortable_server.storage.manifest import Snapshot
from tensortable_server.storage.snapshots import SnapshotWriter
from tensortable_server.storage.volume import disk_full

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 10.0


def snapshot_if_due(resource: Resource) -> None:
    """Starts a snapshot if the resource's files have grown too large for its data."""
    persistence = resource.persistence
    if not (persistence and resource.references and resource.spec.mutable):
        return
    if persistence.is_snapshot_due(resource.live_bytes):
        resource.begin_call()
        persistence.snapshot = asyncio.create_task(_take_snapshot(resource, persistence))
        persistence.snapshot.add_done_callback(partial(_after_snapshot, resource, persistence))


def _after_snapshot(resource: Resource, persistence: Persistence, task: asyncio.Task[None]) -> None:
    """Logs a failure or starts the next snapshot if one is due, and lets go of the resource."""
    persistence.snapshot, persistence.superseded_bytes = None, 0
    if not task.cancelled():
        if error := task.exception():
            persistence.no_snapshot_before = time.monotonic() + _RETRY_SECONDS
            persistence.failed_snapshots += 1
            trace = None if isinstance(error, TensorTableError) else error
            _log.error("no snapshot of %s: %s", resource.uid, error, exc_info=trace)
        else:
            if persistence.burst_timer:
                persistence.burst_timer.cancel()
            later = asyncio.get_running_loop().call_later
            persistence.burst_timer = later(BURST_SECONDS, _after_burst, resource, persistence)
            snapshot_if_due(resource)
    resource.end_call()


def _after_burst(resource: Resource, persistence: Persistence) -> None:
    persistence.burst_timer = None
    snapshot_if_due(resource)


async def _take_snapshot(resource: Resource, persistence: Persistence) -> None:
    """Copies rows while writes go on. Replaying the new journal over the copy makes it exact."""
    files, reuse = persistence.files, persistence.should_reuse_journals(resource.live_bytes)
    while shutil.disk_usage(files.path).free < resource.live_bytes:
        if not await work.in_thread(files.volume.make_room):
            raise disk_full(files.path, "no room for a snapshot")
    async with resource.write_lock:
        resource.check_sound()
        await work.in_thread(partial(files.start_journal, reuse=reuse))
        generation, contents = files.generation, resource.contents
        entries = list(contents.entries()) if isinstance(contents, MapContents) else []
        scan = None
        if isinstance(rows := contents, RowContents):
            cost = rows.expiry_cost + rows.waiting.nbytes
            scan = await work.run(cost, lambda: Scan(rows, with_state=True, with_expired=True))

    def is_wanted() -> bool:
        return generation == files.generation and resource.references > 0

    writer = files.snapshot_writer()
    try:
        if scan:
            snapshot = await _copy_rows(resource, persistence, scan, writer, is_wanted)
        else:
            snapshot = await work.in_thread(lambda: writer.write_map(entries))
        async with resource.write_lock:
            resource.check_sound()
            if snapshot and is_wanted():
                receipts = resource.receipts.all()
                before = files.snapshot_bytes + files.journal_bytes
                await work.in_thread(lambda: files.install_snapshot(writer, snapshot, receipts))
                persistence.superseded_bytes = before - files.journal_bytes
                persistence.reuses_journals = reuse
                if reuse:
                    files.spare_a_journal()
    finally:
        await work.in_thread(writer.close)
    await work.in_thread(files.remove_superseded)


async def _copy_rows(
    resource: Resource,
    persistence: Persistence,
    scan: Scan,
    writer: SnapshotWriter,
    is_wanted: Callable[[], bool],
) -> Snapshot | None:
    """Writes the rows a piece at a time. It gives None if the snapshot is no longer wanted."""
    with resource.memory.share():
        builder = await work.in_thread(lambda: ColumnsBuilder(scan.fields, writer))
        async for arrays in pieces_of(resource, scan):
            if not is_wanted():
                return None
            async with persistence.snapshot_pace:
                await work.in_thread(partial(builder.append, arrays))
        return await work.in_thread(lambda: writer.finish_rows(builder, scan.progress))
