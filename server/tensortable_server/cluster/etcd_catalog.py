"""Commits changes to the cluster's catalog in etcd.

A change is planned on the view, and commits only if the head is still the one that the view has.
That puts all changes in one order, so a plan can rely on anything that it reads in the view. The
one exception is a key with an etcd lease, such as a heartbeat, which can expire at any time.
"""

from __future__ import annotations

import asyncio
import copy
import random
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

from tensortable_core.errors import FailedPreconditionError, NotFoundError, Reason, TensorTableError
from tensortable_core.limits import KIB, WRITE_MEMORY_SECONDS
from tensortable_core.proto.cluster_records_pb2 import HeadRecord, ReceiptRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_server import work
from tensortable_server.calls.deduplication import check_writer
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import Etcd, Operation
from tensortable_server.cluster.view import View
from tensortable_server.cluster.watcher import FIRST_FORMAT, FORMAT, CatalogWatcher, new_head

# etcd's default limits are 128 operations and 1.5 MiB. These leave room for two more records.
_OPERATIONS_PER_CHANGE = 100
_BYTES_PER_CHANGE = 256 * KIB
_RECEIPT_LEASE_SECONDS = 60

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def editable_copy(record: M) -> M:
    """Copies a record for a plan to edit. The view's records change only after etcd commits."""
    return copy.deepcopy(record)


class Changes:
    """The operations of one transaction."""

    def __init__(self, version: int, receipt_lease: int) -> None:
        self.version = version
        # The etcd lease of keys that are needed only for as long as clients retry.
        self.receipt_lease = receipt_lease
        self.operations: dict[str, Operation] = {}
        # If not 0, the change records that every node has confirmed this version.
        self.confirmed = 0
        # The earliest format of the catalog that has all that the change writes.
        self.format = FIRST_FORMAT

    @property
    def is_full(self) -> bool:
        """Whether a job that can be done in parts should leave the rest for another change."""
        size = sum(len(each.value or b"") for each in self.operations.values())
        return len(self.operations) >= _OPERATIONS_PER_CHANGE or size >= _BYTES_PER_CHANGE

    def put(self, key: str, record: Message, lease: int = 0) -> None:
        self.operations[key] = Operation(key, record.SerializeToString(), lease)

    def put_receipt(self, write_id: WriteId, reply: Message) -> None:
        receipt = ReceiptRecord(sequence=write_id.sequence, reply=reply.SerializeToString())
        self.put(keys.RECEIPTS + write_id.writer.hex(), receipt, self.receipt_lease)

    def put_resource(self, uid: str, record: ResourceRecord) -> None:
        is_replicated = record.spec.mutable and (record.replica_count > 1 or record.moves)
        has_epoch = any(replicas.epoch for replicas in record.shards)
        if is_replicated or has_epoch or record.generation or record.fence:
            self.format = FORMAT
        if record.is_freed and not record.tombstones:
            self.delete(keys.RESOURCES + uid)
        else:
            self.put(keys.RESOURCES + uid, record)

    def delete(self, key: str, *, is_prefix: bool = False) -> None:
        self.operations[key] = Operation(key, is_prefix=is_prefix)


class EtcdCatalog(CatalogWatcher):
    """The cluster's catalog as one node uses it: a watched view, and the way to change it."""

    def __init__(self, etcd: Etcd, view: View) -> None:
        super().__init__(etcd, view)
        self._lock = asyncio.Lock()
        self._receipt_lease, self._receipt_lease_until = 0, 0.0

    async def change(self, plan: Callable[[Changes], T]) -> T:
        """Commits the operations that `plan` adds, and plans again if another node was first."""
        async with self._lock:
            is_fresh = False
            while True:
                self.check_usable()
                receipt_lease = await self._current_receipt_lease()
                changes = Changes(self.view.version + 1, receipt_lease)
                # A commit proves that the view was current. Any other outcome needs a sync.
                try:
                    result = plan(changes)
                except TensorTableError:
                    if is_fresh:
                        raise
                else:
                    has_effect = changes.operations or changes.confirmed
                    if await self._commit(changes) if has_effect else is_fresh:
                        return result
                if is_fresh:
                    await asyncio.sleep(random.uniform(0, 0.005))
                await self.sync()
                is_fresh = True

    async def change_once(
        self, write_id: WriteId, response: type[M], plan: Callable[[Changes], M]
    ) -> M:
        """Commits a change with a receipt, so that a retry on any node gets the first reply."""
        check_writer(write_id)
        # Even a call with no write id needs a receipt, as it may be resent to another etcd member.
        write_id = write_id if write_id.writer else WriteId(writer=secrets.token_bytes(16))

        def plan_once(changes: Changes) -> M:
            if (earlier := self.earlier_reply(write_id)) is not None:
                return response.FromString(earlier)
            changes.put_receipt(write_id, reply := plan(changes))
            return reply

        return await work.uncancellable(self.change(plan_once))

    def earlier_reply(self, write_id: WriteId) -> bytes | None:
        """The reply to this write, if the view has its receipt. It refuses a superseded write."""
        receipt = self.view.receipts.get(write_id.writer.hex())
        if receipt and receipt.sequence > write_id.sequence:
            raise FailedPreconditionError(
                "its writer has since sent a later write", Reason.SUPERSEDED
            )
        return receipt.reply if receipt and receipt.sequence == write_id.sequence else None

    async def _commit(self, changes: Changes) -> bool:
        """Sends one transaction, and returns False if the head has changed since the plan."""
        head, known_head = self._next_head(changes), self.view.head_bytes
        changes.put(keys.HEAD, head)
        operations = list(changes.operations.values())
        try:
            if not await self.ask(lambda: self.etcd.change_if(keys.HEAD, known_head, operations)):
                return False
        except NotFoundError:
            # etcd does not say which lease has expired, so replace the receipts' lease.
            self._receipt_lease_until = 0
            raise
        await self.catch_up_with(head)
        return True

    def _next_head(self, changes: Changes) -> HeadRecord:
        """Makes the head that a change commits, which tracks the moves of names to confirm."""
        known = self.view.head
        head = new_head(
            known.catalog_id, known.restores, changes.version, max(known.format, changes.format)
        )
        head.moved_at, head.unconfirmed_since = known.moved_at, known.unconfirmed_since
        if changes.confirmed >= known.moved_at:
            head.unconfirmed_since = 0
        elif known.unconfirmed_since:
            head.unconfirmed_since = max(known.unconfirmed_since, changes.confirmed + 1)
        if any(map(self.view.is_name_in_use, changes.operations)):
            head.moved_at = changes.version
            head.unconfirmed_since = head.unconfirmed_since or changes.version
        return head

    async def _current_receipt_lease(self) -> int:
        """Returns an etcd lease that outlasts any retry. One is shared for a minute at a time."""
        if time.monotonic() > self._receipt_lease_until:
            seconds = int(WRITE_MEMORY_SECONDS) + _RECEIPT_LEASE_SECONDS
            self._receipt_lease = await self.ask(lambda: self.etcd.grant(seconds))
            self._receipt_lease_until = time.monotonic() + _RECEIPT_LEASE_SECONDS
        return self._receipt_lease
