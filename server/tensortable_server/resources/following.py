"""Reads a resource's feed: from a cursor, what comes next. Nothing is kept between two reads.

A reset's contents are read a part at a time while writes go on, as a snapshot's are. Records hold
results and never deltas, so those that are sent meanwhile make the parts exact.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from tensortable_core.arrays import Array, run_bytes, zeros
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.copies import as_read
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.writes import Store
from tensortable_core.limits import DEFAULT_FEED_BYTES, MAX_FEED_BYTES, MIB
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.spec import Kind
from tensortable_core.wire.codec import Packet, encode, size_of, tag_of
from tensortable_core.wire.fields import Pieces, field_header
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import spec_to_message
from tensortable_server import work
from tensortable_server.resources import writer
from tensortable_server.resources.feed import Rings
from tensortable_server.resources.resource import Resource
from tensortable_server.storage.records import Body, as_sent, joined, receipt_to_message

_CONTENTS, _RECORDS = (tag_of(ChangesResponse, name) for name in ("contents", "records"))
# The most that the ring holds of a stored resource's writes. Each read leaves half of it free.
_TAIL_BYTES = 12 * MIB
# How often readers that wait have an idle table's expired rows removed.
SWEEP_SECONDS = 0.1


async def follow(resource: Resource, rings: Rings) -> None:
    """Has all later records kept for readers, across restarts too."""
    feed = resource.feed

    async def start() -> None:
        # With the lock, as a write that is already planned has not named its expired keys.
        async with resource.write_lock:
            if (files := resource.stored_files) and not feed.timeline.is_followed:
                await work.in_thread(files.follow)
            feed.timeline, feed.rings = feed.timeline.followed(), rings

    if resource.spec.mutable and feed.rings is None:
        await work.uncancellable(start())


@asynccontextmanager
async def with_cursors(
    scanning: AbstractAsyncContextManager[Scan],
    resource: Resource,
    request: ScanRequest,
    rings: Rings,
) -> AsyncIterator[tuple[Scan, list[Cursor]]]:
    """Begins a scan, and gives the cursor of its instant if the request asks for it."""
    async with AsyncExitStack() as stack:
        if request.with_cursor and request.with_state and not request.instant:
            await follow(resource, rings)
            async with resource.write_lock:
                cursors = [latest(resource, request.resource)]
                scan = await stack.enter_async_context(scanning)
        else:
            scan, cursors = await stack.enter_async_context(scanning), []
        yield scan, cursors


def latest(resource: Resource, ref: Ref) -> Cursor:
    """The cursor of a reader that has everything. The Ref is the one that led to the resource."""
    timeline, spec = resource.feed.timeline, resource.rows().spec
    cursor = Cursor(uid=ref.shard.uid or resource.uid, spec_id=spec.id, fields=len(spec.fields))
    # The replicas of a static shard have the same rows, and timelines of their own.
    if spec.mutable or not ref.shard.uid:
        cursor.position, cursor.epoch = timeline.position, timeline.epoch
    return cursor


async def sweep(resource: Resource, *, is_urgent: bool) -> None:
    """Commits the removal of expired rows, which otherwise waits for the next write."""
    feed = resource.feed

    async def remove_expired() -> None:
        # The write is made in its turn, as fields may be added while it waits.
        async with writer.turn(resource):
            fields = resource.spec.stored_fields
            keys, *values = (zeros(field.dtype, (0, *field.shape)) for field in fields)
            await writer.write_in_turn(resource, Store(Change(keys, values)), None)

    if resource.progress.settings.ttl is None:
        return
    if not is_urgent and time.monotonic() < feed.swept_at + SWEEP_SECONDS:
        return
    feed.swept_at = time.monotonic()
    if await resource.scan(0, lambda: resource.rows().expiry_cost):
        await work.uncancellable(remove_expired())


async def read(resource: Resource, request: ChangesRequest) -> tuple[ChangesResponse, Pieces]:
    """The next response: its small fields, and its contents and records, encoded."""
    max_bytes = min(request.max_bytes or DEFAULT_FEED_BYTES, MAX_FEED_BYTES)
    may_go_on = request.HasField("cursor")
    while True:
        response, pieces = ChangesResponse(cursor=request.cursor), Pieces()
        cursor = response.cursor
        if not (may_go_on and _can_go_on(resource, cursor, latest(resource, request.resource))):
            await _reset(resource, request, response)
        download = cursor.download
        if download.next_row < download.end_row and cursor.position >= download.position:
            pieces += await _next_part(resource, request, cursor, max_bytes)
        # A part may have been read after a replacement, so the cursor is checked again.
        now, timeline = latest(resource, request.resource), resource.feed.timeline
        if not _can_go_on(resource, cursor, now):
            continue
        if cursor.position < now.position:
            bodies = await _kept_bodies(resource, cursor.position, now.position, max_bytes)
            if not (bodies or response.reset):
                may_go_on = False
                continue
            for body in bodies:
                sent = as_sent(
                    body, with_state=request.with_state, with_receipt=request.with_receipts
                )
                pieces += [field_header(_RECORDS, size_of(sent)), *sent]
            cursor.position += len(bodies)
            cursor.epoch = timeline.epoch_at(cursor.position) or 0
        if download.next_row >= download.end_row and cursor.position >= download.position:
            cursor.ClearField("download")
        if response.reset or cursor.spec_id != now.spec_id:
            if (spec := resource.rows().spec).id != now.spec_id:
                continue
            response.spec.CopyFrom(spec_to_message(spec))
            cursor.spec_id = now.spec_id
        resource.check_usable()
        if request.follow:
            _keep_tail(resource)
        response.latest.CopyFrom(now)
        return response, pieces


def _keep_tail(resource: Resource) -> None:
    """Has the next writes kept in memory, so a reader that keeps up reads no journal back."""
    feed = resource.feed
    if resource.stored_files and feed.rings:
        feed.drop_oldest(feed.ring_bytes - _TAIL_BYTES // 2)
        feed.tail_room = min(_TAIL_BYTES - feed.ring_bytes, feed.rings.limit)


def _can_go_on(resource: Resource, cursor: Cursor, now: Cursor) -> bool:
    """Whether the cursor is of this history, and any download of it can be continued."""
    if (cursor.uid, cursor.fields) != (now.uid, now.fields):
        return False
    download = cursor.download
    if download.next_row < download.end_row and download.order != resource.order:
        return False
    if download.position > now.position:
        return False
    if cursor.position == now.position:
        return cursor.epoch == now.epoch
    return resource.spec.mutable and cursor.epoch == resource.feed.timeline.epoch_at(
        cursor.position
    )


async def _reset(resource: Resource, request: ChangesRequest, response: ChangesResponse) -> None:
    """Makes the response the first of a download."""
    contents, cursor = resource.rows(), response.cursor
    cursor.CopyFrom(latest(resource, request.resource))
    cursor.download.order = resource.order
    if request.with_receipts:
        response.receipts.extend(map(receipt_to_message, resource.receipts.all()))

    def describe() -> None:
        response.reset, response.size, cursor.download.end_row = True, contents.size, contents.end
        if request.with_state:
            response.progress.CopyFrom(progress_to_message(contents.saved_progress()))

    await resource.scan(request.with_state * contents.waiting.nbytes, describe)


async def _next_part(
    resource: Resource, request: ChangesRequest, cursor: Cursor, max_bytes: int
) -> Pieces:
    """Encodes the next rows of a download, and moves the cursor past them."""
    contents, download = resource.rows(), cursor.download
    if download.order != resource.order:
        return []
    download.end_row = min(download.end_row, contents.end)
    download.next_row = min(download.next_row, download.end_row)
    job = partial(_rows_from, contents, request, download.next_row, max_bytes)
    with resource.memory.share():
        download.next_row, (keys, *values), state = await resource.scan(2 * max_bytes, job)
    download.position = latest(resource, request.resource).position
    if download.order != resource.order:
        # The rows were those of contents that have been replaced, so the download starts over.
        download.next_row = 0
    part = encode(Packet(JournalRecord(), keys=keys, values=values, state=state))
    return [field_header(_CONTENTS, size_of(part)), *part]


def _rows_from(
    contents: RowContents, request: ChangesRequest, start: int, max_bytes: int
) -> tuple[int, list[Array], list[Array]]:
    """The row to go on from, the keys and values, and the state."""
    spec, width = contents.spec, len(contents.columns)
    columns = contents.stored_columns if request.with_state else contents.columns
    dequantizes = spec.quantization and not request.accepts_quantized
    max_bytes = run_bytes(max_bytes // 8 if dequantizes else max_bytes, len(columns))
    if spec.kind is Kind.EMBEDDING:
        # Each row is sent with its id.
        max_bytes = max_bytes * spec.row_bytes // (spec.row_bytes + 8) or max_bytes // 8
    # A row that has expired is sent, and then removed by the record that names it.
    rows, stop = contents.rows_from(start, max_bytes, columns, with_expired=True)
    arrays = [column.take(rows) for column in columns]
    values = as_read(spec, arrays[:width]) if dequantizes else arrays[:width]
    ids = [rows] if spec.kind is Kind.EMBEDDING else []
    return stop, [*ids, *values], arrays[width:]


async def bodies_of(
    resource: Resource, after: int, until: int, max_bytes: int
) -> list[bytes | memoryview]:
    """The records from the position after `after`, or none if that one is no longer kept."""
    return list(map(joined, await _kept_bodies(resource, after, until, max_bytes)))


async def _kept_bodies(
    resource: Resource, after: int, until: int, max_bytes: int
) -> Sequence[Body]:
    if bodies := resource.feed.in_ring(after, until, max_bytes):
        return bodies
    if (files := resource.stored_files) is None:
        return []
    job = partial(files.read, after, until, max_bytes)
    return job() if files.is_cached(after, work.INLINE_COST // 4) else await work.in_thread(job)
