"""The write path: a resource's waiting writes are planned, journaled and applied as one group.

As in LevelDB, the first call in a resource's queue is its writer. It commits its own write together
with those behind it, with one sync, and wakes the next. A group that fails before its commit is
tried again with its first half, so a write is only ever refused on its own.

A shard that has followers commits through its Replica, which waits for their syncs too.

A write must not be cancelled between its sync and its application. Use `work.uncancellable`.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from time import time_ns

from google.protobuf.message import Message

from tensortable_core.errors import (
    DataLossError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.changes import Edit, Steps
from tensortable_core.kernels.contents import Contents, compacted
from tensortable_core.kernels.expired import with_expired_keys
from tensortable_core.kernels.index import Index
from tensortable_core.kernels.pending import GroupConflictError
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.writes import Plan, Write, plan_writes
from tensortable_core.limits import MIB
from tensortable_server import work
from tensortable_server.memory import Account
from tensortable_server.receipts import Receipt
from tensortable_server.replication.messages import Records, Snapshot, tip
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.shipping import shipment_of
from tensortable_server.resources.snapshotting import snapshot_if_due
from tensortable_server.storage.records import Body, Record, body_to_keep, encode_record, memory_of
from tensortable_server.storage.snapshots import SnapshotWriter
from tensortable_server.storage.timeline import Timeline

_log = logging.getLogger(__name__)

# These bound a group's memory, and how long its first write waits for the others' work.
_GROUP_WRITES = 64
_GROUP_BYTES = 4 * MIB
# An edit that works through more than this would keep readers out for over 10 ms or so.
_LONG_EDIT_COST = 8 * MIB


@dataclass(eq=False, slots=True)
class Transaction:
    """One call's writes, one to each resource. None is journaled until all have been planned."""

    # Each write is removed once it is committed.
    writes: dict[Resource, Write]
    receipt: Receipt | None
    # Whether to skip the resources that have the receipt, because an earlier attempt wrote them.
    is_resumable: bool = False
    # Gives the receipt's reply, if that is known only once the writes have been planned.
    planned_reply: Callable[[], Message] | None = None
    has_changed_anything: bool = False
    # The resource that an error from commit() is about.
    failed_at: Resource | None = None
    # The receipt with which a shard that has followers turned out to have the write already.
    earlier: Receipt | None = None
    # Set if a write may or may not have been made, so that only its caller can try it again.
    doubt: TensorTableError | None = None

    def check_is_certain(self) -> None:
        if doubt := self.doubt:
            raise error_from_status(doubt.code, str(doubt), doubt.reason)


@dataclass(frozen=True, slots=True)
class _Planned:
    """A group's writes to one resource, which only the disk can still refuse."""

    resource: Resource
    transactions: list[Transaction]
    plan: Plan
    apply: Callable[[], Awaitable[None]]
    # One for each write that makes a change.
    records: list[Record]
    # The same encoded, if they go to followers or the feed is to keep them in memory.
    bodies: Sequence[Body]


async def write(
    resource: Resource,
    write: Write,
    receipt: Receipt | None,
    planned_reply: Callable[[], Message] | None = None,
) -> Receipt | None:
    """Commits one write. If an earlier primary had done so, it gives that attempt's receipt."""
    transaction = Transaction({resource: write}, receipt, planned_reply=planned_reply)
    await commit(transaction)
    return transaction.earlier


async def commit(transaction: Transaction) -> None:
    """Returns once its writes are synced and applied, by this call or by one ahead of it."""
    # Locks are always taken in the order of uids, so no two calls wait for each other.
    resources = sorted(transaction.writes, key=lambda resource: resource.uid)
    if not resources:
        return
    queue = resources[0].write_queue
    woken = queue[transaction] = work.UncancellableFuture()
    try:
        if len(queue) > 1:
            await woken
        if transaction.writes:
            async with contextlib.AsyncExitStack() as turns:
                for resource in resources:
                    transaction.failed_at = resource
                    await turns.enter_async_context(turn(resource))
                await _commit_group(_next_group(list(islice(queue, _GROUP_WRITES)), resources))
    finally:
        if queue.pop(transaction, None):
            for committed in [each for each in islice(queue, _GROUP_WRITES) if not each.writes]:
                queue.pop(committed).set_result(None)
            if queue:
                next(iter(queue.values())).set_result(None)
    transaction.check_is_certain()


@contextlib.asynccontextmanager
async def turn(resource: Resource) -> AsyncIterator[None]:
    """Holds the write lock, and afterwards starts any compaction or snapshot that is due.

    If the journal has grown too far during a snapshot, it first waits for the snapshot to end.
    """
    while True:
        async with resource.write_lock:
            persistence = resource.persistence
            snapshot = persistence and persistence.snapshot_to_wait_for(resource.live_bytes)
            if not snapshot:
                resource.check_sound()
                yield
                await compact_if_wasteful(resource)
                snapshot_if_due(resource)
                return
        await asyncio.wait([snapshot])


async def write_in_turn(resource: Resource, write: Write, receipt: Receipt | None) -> None:
    """Commits one write for a caller that holds the resource's turn."""
    await _commit_group([transaction := Transaction({resource: write}, receipt)])
    transaction.check_is_certain()


def has_committed(resource: Resource, receipt: Receipt | None) -> bool:
    """Whether a shard with followers has this write, perhaps from an earlier primary.

    It raises unless the shard can be written here, as a receipt may be of a write in doubt.
    """
    if resource.replica is None:
        return False
    resource.replica.check_writable()
    resource.check_usable()
    return receipt is not None and resource.receipts.has(receipt)


def _next_group(waiting: Sequence[Transaction], locked: Sequence[Resource]) -> list[Transaction]:
    """The first waiting transaction, and as many of the next as can be committed with it."""
    group: list[Transaction] = []
    nbytes, resources, writers = 0, set(locked), set()
    for transaction in waiting:
        writes, receipt = transaction.writes, transaction.receipt
        # A removal counts as its rows, because a group may hold copies of them.
        for resource, write in writes.items():
            nbytes += max(write.given.nbytes, write.given.keys.size * resource.spec.row_bytes)
        # A second attempt at a batch has to see the receipts of the first.
        is_repeat = receipt is not None and receipt.writer in writers
        if group and (nbytes > _GROUP_BYTES or is_repeat or not writes.keys() <= resources):
            break
        if receipt:
            writers.add(receipt.writer)
        if receipt and transaction.is_resumable:
            transaction.writes = {
                r: w for r, w in writes.items() if r.replica or not r.receipts.has(receipt)
            }
        group.append(transaction)
    return group


async def _commit_group(group: list[Transaction]) -> None:
    """Commits the first transaction and as many others as it can, or raises the first's error."""
    while True:
        try:
            return await _commit_together(group)
        except Exception as error:
            if len(group) == 1:
                raise
            if not isinstance(error, TensorTableError | GroupConflictError | MemoryError):
                _log.exception("a group of %d writes failed, and is halved", len(group))
            group = group[: len(group) // 2]


async def _commit_together(group: list[Transaction]) -> None:
    """Plans on every resource, syncs their journals side by side, and then applies the edits."""
    first = group[0]
    with contextlib.ExitStack() as memory:
        plans = []
        for resource in {resource: None for each in group for resource in each.writes}:
            first.failed_at = resource
            for each in group if resource.replica else ():
                if resource in each.writes and has_committed(resource, each.receipt):
                    del each.writes[resource]
                    each.has_changed_anything, each.earlier = (
                        True,
                        resource.receipts.latest(each.receipt),
                    )
            if transactions := [each for each in group if resource in each.writes]:
                plans.append(await _plan(resource, transactions, memory))
        failures = []
        for planned, synced in [(planned, _journal(planned)) for planned in plans]:
            try:
                await _apply_once_synced(planned, synced)
            except Exception as error:
                # The other resources' records are on their way to the disk, and must be applied.
                failures.append((planned.resource, error))
        if failures:
            first.failed_at = failures[0][0]
            # An error that this frame still held would keep the plans until a garbage collection.
            del failures[1:]
            raise failures.pop()[1]


async def _plan(
    resource: Resource, transactions: list[Transaction], memory: contextlib.ExitStack
) -> _Planned:
    """Validates the writes, and reserves their memory until `memory` is closed."""
    resource.check_usable()
    resource.check_fence()
    if files := resource.stored_files:
        # A write that met a failed sync may be on the disk, so it must not now be told otherwise.
        files.volume.check_writable()
    contents, writes = resource.contents, [each.writes[resource] for each in transactions]
    assert contents is not None
    cost = sum(write.cost(contents) for write in writes) + resource.expiry_cost
    working_bytes = sum(write.working_bytes(contents) for write in writes)
    only_removes = not any(write.given.values for write in writes)
    memory.enter_context(resource.budget.transit(working_bytes, is_essential=only_removes))
    memory.callback(lambda: resource.memory.correct_to(contents.own_bytes))
    plan = await _plan_with_room(resource, contents, writes, cost)
    for each in transactions:
        if each.receipt and each.planned_reply:
            each.receipt = replace(each.receipt, reply=each.planned_reply().SerializeToString())
    feed, time = resource.feed, time_ns()
    names_expired = feed.timeline.is_followed and resource.progress.settings.is_timed
    if names_expired and isinstance(contents, TableContents):
        name = partial(with_expired_keys, contents, plan)
        plan = await work.run(cost + plan.edit.extra_cost, name)
    pairs = zip(plan.changes, transactions, strict=True)
    records = [Record(change, each.receipt, time, feed.epoch) for change, each in pairs if change]
    bodies = await _encoded(resource, records)
    apply = await prepare(resource, plan.edit, cost)
    return _Planned(resource, transactions, plan, apply, records, bodies)


def _ring_room(resource: Resource) -> int:
    feed = resource.feed
    return feed.rings.limit if feed.rings and not resource.stored_files else feed.tail_room


async def _encoded(resource: Resource, records: list[Record]) -> Sequence[Body]:
    """Encodes the records for followers, or for the feed's ring if they fit there."""
    nbytes = sum(record.change.nbytes for record in records)
    if resource.replica and resource.replica.has_members:
        return await work.run(nbytes, lambda: [b"".join(encode_record(each)) for each in records])
    if nbytes >= _ring_room(resource):
        return []
    # At worst this is one plain copy, which is several times as quick as other work on the bytes.
    return await work.run(nbytes // 4, lambda: list(map(body_to_keep, records)))


async def _plan_with_room(
    resource: Resource, contents: Contents, writes: list[Write], cost: int
) -> Plan:
    """Plans the writes, and grows the contents so that applying them cannot run out of room."""
    plan = await work.run(cost, lambda: plan_writes(contents, writes))
    if not (extra_bytes := plan.edit.extra_bytes):
        return plan
    try:
        resource.memory.reserve(extra_bytes)
    except ResourceExhaustedError:
        if not (isinstance(contents, RowContents) and contents.is_worth_repacking):
            raise
        await resource.mutate_in_steps(await work.in_thread(contents.repack_strings))
        return await _plan_with_room(resource, contents, writes, cost)
    await work.run(extra_bytes, plan.edit.prepare)
    await resource.mutate(extra_bytes, plan.edit.grow)
    return plan


def _journal(planned: _Planned) -> Awaitable[None] | None:
    """Starts to append a record for each write that makes a change, with one sync."""
    resource, records, bodies = planned.resource, planned.records, planned.bodies
    files, replica = resource.stored_files, resource.replica
    if not (replica and records):
        return work.in_thread(partial(files.append, records, bodies)) if files and records else None

    async def store() -> None:
        if files:
            await work.in_thread(partial(files.append, records, bodies))

    end = tip(resource.feed.timeline.advanced(len(records), resource.feed.epoch))
    entry = Records(bodies, sum(map(memory_of, bodies)))
    return asyncio.ensure_future(replica.commit(entry, end, store))


async def _apply_once_synced(planned: _Planned, synced: Awaitable[None] | None) -> None:
    """The commit step: the sync makes the writes final, and only then can anything see them."""
    resource = planned.resource
    try:
        if synced:
            await synced
    except UnavailableError as error:
        if error.reason != Reason.NOT_PRIMARY:
            raise
        _leave_in_doubt(planned, error)
        for transaction in planned.transactions:
            del transaction.writes[resource]
        return
    await planned.apply()
    if planned.records:
        resource.feed.advance(len(planned.records), planned.bodies, _ring_room(resource))
        resource.last_write = planned.records[0].time
    for change, transaction in zip(planned.plan.changes, planned.transactions, strict=True):
        del transaction.writes[resource]
        if change:
            transaction.has_changed_anything = True
            resource.receipts.add(transaction.receipt)
    if resource.replica:
        try:
            resource.replica.check_copies()
        except UnavailableError as error:
            _leave_in_doubt(planned, error)


def _leave_in_doubt(planned: _Planned, error: UnavailableError) -> None:
    for transaction in planned.transactions:
        transaction.doubt, transaction.failed_at = error.with_traceback(None), planned.resource


async def prepare(resource: Resource, edit: Edit, cost: int) -> Callable[[], Awaitable[None]]:
    """Builds the overlay of a long edit, and gives the function that applies the edit.

    Call that function once the change is stored, and hold the write lock throughout.
    """
    cost, steps = cost + edit.extra_cost, None
    if cost > _LONG_EDIT_COST and edit.overlaid_steps:
        steps = await work.in_thread(edit.overlaid_steps)
    return partial(_apply, resource, edit, cost, steps)


async def _apply(resource: Resource, edit: Edit, cost: int, overlaid_steps: Steps | None) -> None:
    try:
        if overlaid_steps:
            await resource.mutate_in_steps(overlaid_steps)
        else:
            await resource.mutate(cost, edit.apply)
    except Exception as error:
        raise stopped_midway(resource, error) from None


def stopped_midway(resource: Resource, error: Exception) -> DataLossError:
    """Marks the resource as damaged, as half a write must never be served."""
    _log.critical("a write to %s stopped midway", resource.uid, exc_info=error)
    problem = (
        f"a write stopped midway ({type(error).__name__}); if the resource is "
        "stored, restarting the server mends it"
    )
    resource.unusable = DataLossError(problem, Reason.DAMAGED)
    return DataLossError(problem, Reason.DAMAGED)


async def replace_contents(
    resource: Resource,
    contents: Contents | None,
    receipt: Receipt | None,
    written_by: SnapshotWriter | None = None,
) -> None:
    """Commits whole new contents, on disk and then in memory. Hold the write lock."""
    if has_committed(resource, receipt):
        return
    resource.check_fence()
    nbytes, files = None, resource.persistence and resource.persistence.files
    feed, is_new = resource.feed, contents is not resource.contents
    time = time_ns() if is_new else resource.last_write
    timeline = feed.timeline.replaced(feed.epoch) if is_new else feed.timeline
    if resource.replica and contents:
        await store_snapshot(resource, contents, receipt, time, timeline)
    elif files:
        receipts = resource.receipts.all(receipt)
        contents = await work.in_thread(
            partial(files.store, contents, written_by, receipts, time, timeline)
        )
        nbytes = None if resource.spec.mutable else files.unmapped_bytes
    if contents is not resource.contents:
        resource.replace(contents, nbytes)
    if is_new:
        feed.restart(timeline)
    resource.receipts.add(receipt)
    resource.last_write = time
    if files:
        await work.in_thread(files.remove_superseded)
    if resource.replica:
        resource.replica.check_copies()


async def store_snapshot(
    resource: Resource, contents: Contents, receipt: Receipt | None, time: int, timeline: Timeline
) -> None:
    """Syncs a mutable resource's new contents, on any followers too. Hold the write lock."""
    resource.check_fence()
    files, receipts = resource.stored_files, resource.receipts.all(receipt)

    async def store() -> None:
        if files:
            await work.in_thread(partial(files.store, contents, None, receipts, time, timeline))

    if resource.replica is None:
        await store()
        return
    shipment = await work.in_thread(partial(shipment_of, resource.spec, contents, receipts, time))
    snapshot = Snapshot(timeline, shipment, contents.live_bytes)
    await resource.replica.commit(snapshot, tip(timeline), store)


async def compact_if_wasteful(resource: Resource) -> None:
    """Gives back the room of what was removed, if there is memory to do so."""
    contents = resource.contents
    if not (resource.spec.mutable and isinstance(contents, RowContents) and contents.is_wasteful):
        return
    needed = contents.live_bytes + Index.bytes_for(contents.size) + contents.waiting.nbytes
    if not resource.budget.has_room_for(needed):
        return
    with Account(resource.budget) as temporary, contextlib.suppress(MemoryError):
        temporary.correct_to(needed)
        resource.replace(await work.run(16 * needed, lambda: compacted(contents, Workspace())))
