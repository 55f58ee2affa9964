"""Makes changes to the catalog.

A change is planned on the view, and commits only if the head is still the one that the view has.
That puts all changes in one order, so a plan can check whatever it likes. The one thing that can
happen behind its back is that a key with an etcd lease goes, such as a heartbeat.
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

from tensortable_core.errors import (
    FailedPreconditionError,
    NotFoundError,
    Reason,
    TensorTableError,
)
from tensortable_core.limits import KIB, WRITE_MEMORY_SECONDS
from tensortable_core.proto.cluster_records_pb2 import ReceiptRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_server import work
from tensortable_server.calls.deduplication import check_writer
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import Etcd, Operation
from tensortable_server.cluster.follower import Follower, new_head
from tensortable_server.cluster.view import View

# Within etcd's default limits of 128 and 1.5 MiB, with room for the head and one more record.
_OPERATIONS_PER_CHANGE = 100
_BYTES_PER_CHANGE = 256 * KIB
_RECEIPT_LEASE_SECONDS = 60

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def edited(record: M) -> M:
    """A copy to change. The view's own must stay as they are until etcd has agreed."""
    return copy.deepcopy(record)


class Changes:
    """The operations of one transaction."""

    def __init__(self, version: int, brief_lease: int) -> None:
        self.version = version
        # For what is remembered only for as long as clients retry.
        self.brief_lease = brief_lease
        self.operations: dict[str, Operation] = {}

    @property
    def is_full(self) -> bool:
        """Whether a job that can be done in parts should leave the rest for another change."""
        size = sum(len(each.value or b"") for each in self.operations.values())
        return len(self.operations) >= _OPERATIONS_PER_CHANGE or size >= _BYTES_PER_CHANGE

    def put(self, key: str, record: Message, lease: int = 0) -> None:
        self.operations[key] = Operation(key, record.SerializeToString(), lease)

    def put_resource(self, uid: str, record: ResourceRecord) -> None:
        if record.is_freed and not record.tombstones:
            self.delete(keys.RESOURCES + uid)
        else:
            self.put(keys.RESOURCES + uid, record)

    def delete(self, key: str, *, is_prefix: bool = False) -> None:
        self.operations[key] = Operation(key, is_prefix=is_prefix)


class Ledger(Follower):
    def __init__(self, etcd: Etcd, view: View) -> None:
        super().__init__(etcd, view)
        self._turn = asyncio.Lock()
        self._brief_lease, self._brief_lease_until = 0, 0.0

    async def change(self, plan: Callable[[Changes], T]) -> T:
        """Commits what `plan` asks for, which it may have to say several times."""
        async with self._turn:
            is_fresh = False
            while True:
                self.check_usable()
                brief_lease = await self._current_brief_lease()
                changes = Changes(self.view.version + 1, brief_lease)
                # A commit proves that the view was current. Any other outcome needs a sync.
                try:
                    result = plan(changes)
                except TensorTableError:
                    if is_fresh:
                        raise
                else:
                    if await self._commit(changes) if changes.operations else is_fresh:
                        return result
                if is_fresh:
                    await asyncio.sleep(random.uniform(0, 0.005))
                await self.sync()
                is_fresh = True

    async def change_once(
        self, write_id: WriteId, response: type[M], plan: Callable[[Changes], M]
    ) -> M:
        """A change whose retry, on whichever node, gets the first reply again."""
        check_writer(write_id)
        # One is needed anyway, as a transaction may be sent again to another member of etcd.
        writer = write_id.writer.hex() or secrets.token_hex(16)

        def plan_once(changes: Changes) -> M:
            receipt = self.view.receipts.get(writer)
            if receipt and receipt.sequence == write_id.sequence:
                return response.FromString(receipt.reply)
            if receipt and receipt.sequence > write_id.sequence:
                raise FailedPreconditionError(
                    "its writer has since sent a later write", Reason.SUPERSEDED
                )
            reply = plan(changes)
            receipt = ReceiptRecord(sequence=write_id.sequence, reply=reply.SerializeToString())
            changes.put(keys.RECEIPTS + writer, receipt, changes.brief_lease)
            return reply

        return await work.to_the_end(self.change(plan_once))

    async def _commit(self, changes: Changes) -> bool:
        known, known_head = self.view.head, self.view.head_bytes
        head = new_head(known.catalog_id, known.restores, changes.version)
        changes.put(keys.HEAD, head)
        operations = list(changes.operations.values())
        try:
            if not await self.ask(lambda: self.etcd.change_if(keys.HEAD, known_head, operations)):
                return False
        except NotFoundError:
            # Which lease has gone is not said, and it may be this one.
            self._brief_lease_until = 0
            raise
        await self.catch_up_with(head)
        return True

    async def _current_brief_lease(self) -> int:
        if time.monotonic() > self._brief_lease_until:
            seconds = int(WRITE_MEMORY_SECONDS) + _RECEIPT_LEASE_SECONDS
            self._brief_lease = await self.ask(lambda: self.etcd.grant(seconds))
            self._brief_lease_until = time.monotonic() + _RECEIPT_LEASE_SECONDS
        return self._brief_lease
