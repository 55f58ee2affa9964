"""Keeps the view in step with etcd, and makes changes to it.

A change is planned on the view, and commits only if the head is still the one that the view has.
That puts all changes in one order, so a plan can check whatever it likes. The one thing that can
happen behind its back is a lease running out, which only takes pins away.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import logging
import random
import secrets
import threading
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.limits import WRITE_MEMORY_SECONDS
from tensortable_core.proto.cluster_records_pb2 import HeadRecord, ReceiptRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_server import work
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import CompactedError, Entry, Etcd, Operation
from tensortable_server.cluster.view import View
from tensortable_server.rpc.replies import MAX_WRITER_BYTES

_log = logging.getLogger(__name__)

FORMAT = 1
# Within etcd's default limit of 128, with room for the head and a receipt.
OPERATIONS_PER_CHANGE = 100
M = TypeVar("M", bound=Message)
T = TypeVar("T")

# How long the watch gets to bring a change, before the whole catalog is read instead.
_WATCH_SECONDS = 2.0
# How long a read waits for etcd, or for the view, before it makes do.
_PATIENCE_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_RECEIPT_LEASE_SECONDS = 60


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

    def put(self, key: str, record: Message, lease: int = 0) -> None:
        self.operations[key] = Operation(key, record.SerializeToString(), lease)

    def put_resource(self, uid: str, record: ResourceRecord) -> None:
        if record.is_freed and not record.tombstones:
            self.delete(keys.RESOURCES + uid)
        else:
            self.put(keys.RESOURCES + uid, record)

    def delete(self, key: str, *, is_prefix: bool = False) -> None:
        self.operations[key] = Operation(key, is_prefix=is_prefix)


class Ledger:
    def __init__(self, etcd: Etcd, view: View) -> None:
        self.etcd = etcd
        self.view = view
        # Why etcd could not be used when it was last tried.
        self.problem = ""
        # Called on the loop whenever the view has changed.
        self.on_change: Callable[[], None] = lambda: None
        self._catalog_id = ""
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._stopped = threading.Event()
        self._brief_lease, self._brief_lease_until = 0, 0.0

    async def open(self, catalog_id: str | None) -> str:
        """Reads the catalog, which must be this one. With None, it is any, or a new one."""
        if catalog_id is None and await self.ask(lambda: self.etcd.get(keys.HEAD)) is None:
            head = HeadRecord(catalog_id=uuid.uuid4().hex, format=FORMAT, version=1)
            first = Operation(keys.HEAD, head.SerializeToString())
            await self.ask(lambda: self.etcd.change_if(keys.HEAD, None, [first]))
        self._catalog_id = catalog_id or ""
        await self._reload()
        self._catalog_id = self.view.head.catalog_id
        self._report("")
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._follow, args=(loop,), name="tensortable-watch", daemon=True
        ).start()
        return self._catalog_id

    def close(self) -> None:
        self._stopped.set()
        self.etcd.close()

    async def sync(self) -> None:
        """Brings the view up to now."""
        known = self.view.version
        entry = await self.ask(lambda: self.etcd.get(keys.HEAD))
        version = self._checked_head(entry, known).version
        if not await self._reaches(version, _WATCH_SECONDS):
            await self._reload()
        self._report("")

    async def refresh(self, least_version: int) -> None:
        """For a read: up to now if etcd is quick to answer, and otherwise to this version."""
        if not self.problem:
            syncing = asyncio.ensure_future(self._sync_quietly())
            await asyncio.wait([syncing], timeout=_PATIENCE_SECONDS)
            if syncing.done() and syncing.result():
                # Even if the caller has seen a later one: etcd may have been restored since.
                return
        self.check_version(least_version)

    async def wait_for(self, version: int) -> None:
        """For a short while, and only if it can be expected to come."""
        if self.view.version < version and not self.problem:
            await self._reaches(version, _PATIENCE_SECONDS)

    def check_version(self, least: int) -> None:
        if self.view.version < least:
            raise UnavailableError(
                f"the node has version {self.view.version} of the cluster's catalog, and the call "
                f"needs {least}" + (f"; {self.problem}" if self.problem else ""),
                Reason.CATCHING_UP,
            )

    async def change(self, plan: Callable[[Changes], T]) -> T:
        """Commits what `plan` asks for, which it may have to say several times."""
        async with self._turn:
            is_fresh = False
            while True:
                # The watch's thread keeps trying, so no call need wait to find out again.
                if self.problem:
                    raise UnavailableError(self.problem, Reason.CATALOG_DOWN)
                brief_lease = await self._current_brief_lease()
                changes, head = Changes(self.view.version + 1, brief_lease), self.view.head_bytes
                # A commit proves that the view was current. Any other outcome needs a sync to.
                try:
                    result = plan(changes)
                except TensorTableError:
                    if is_fresh:
                        raise
                else:
                    if await self._commit(changes, head) if changes.operations else is_fresh:
                        return result
                if is_fresh:
                    await asyncio.sleep(random.uniform(0, 0.005))
                await self.sync()
                is_fresh = True

    async def change_once(
        self, write_id: WriteId, response: type[M], plan: Callable[[Changes], M]
    ) -> M:
        """A change whose retry, on whichever node, gets the first reply again."""
        if len(write_id.writer) > MAX_WRITER_BYTES:
            raise InvalidArgumentError(
                f"a write id's writer is at most {MAX_WRITER_BYTES} bytes", Reason.OVER_LIMIT
            )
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

    async def _commit(self, changes: Changes, known_head: bytes) -> bool:
        head = HeadRecord(catalog_id=self._catalog_id, format=FORMAT, version=changes.version)
        changes.put(keys.HEAD, head)
        operations = list(changes.operations.values())
        try:
            if not await self.ask(lambda: self.etcd.change_if(keys.HEAD, known_head, operations)):
                return False
        except NotFoundError:
            # Which lease has gone is not said, and it may be this one.
            self._brief_lease_until = 0
            raise
        if not await self._reaches(changes.version, _WATCH_SECONDS):
            await self._reload()
        return True

    async def _current_brief_lease(self) -> int:
        if time.monotonic() > self._brief_lease_until:
            seconds = int(WRITE_MEMORY_SECONDS) + _RECEIPT_LEASE_SECONDS
            self._brief_lease = await self.ask(lambda: self.etcd.grant(seconds))
            self._brief_lease_until = time.monotonic() + _RECEIPT_LEASE_SECONDS
        return self._brief_lease

    async def ask(self, call: Callable[[], T]) -> T:
        try:
            return await self.etcd.in_thread(call)
        except UnavailableError as error:
            self._report(str(error))
            raise

    def _report(self, problem: str) -> None:
        if problem and not self.problem:
            _log.warning("%s", problem)
        elif self.problem and not problem:
            _log.info("the cluster's catalog can be used again")
        self.problem = problem

    async def _reaches(self, version: int, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.view.version < version:
                    await self._changed.wait()
        return self.view.version >= version

    async def _reload(self) -> None:
        known = self.view.version
        entries, revision = await self.ask(self.etcd.get_all)
        head = self._checked_head(next((e for e in entries if e.key == keys.HEAD), None), known)
        if head.version > self.view.version or revision >= self.view.revision:
            self.view.replace(entries, revision)
            self._announce()

    def _checked_head(self, entry: Entry | None, known_version: int) -> HeadRecord:
        head = HeadRecord.FromString(entry.value) if entry and entry.value else None
        if head is None:
            found = "no catalog"
        elif self._catalog_id not in ("", head.catalog_id):
            found = f"another cluster's catalog, {head.catalog_id}"
        elif head.format > FORMAT:
            found = f"a catalog in format {head.format}, from a later release"
        elif head.version < known_version:
            found = f"version {head.version} of a catalog that had reached {known_version}"
        else:
            return head
        self._report(f"etcd holds {found}; this node belongs to {self._catalog_id or 'none yet'}")
        raise UnavailableError(
            f"{self.problem}, and leaves its data as it is", Reason.WRONG_CLUSTER
        )

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self.on_change()

    async def _sync_quietly(self) -> bool:
        with contextlib.suppress(TensorTableError):
            await self.sync()
        return not self.problem

    async def _take_in(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.key == keys.HEAD:
                self._checked_head(entry, 0)
        self.view.apply(entries)
        self._announce()

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopped.is_set():
            started = time.monotonic()
            # RuntimeError: the interpreter is exiting.
            with contextlib.suppress(TensorTableError, RuntimeError):
                if asyncio.run_coroutine_threadsafe(self._sync_quietly(), loop).result():
                    try:
                        for entries in self.etcd.watch(self.view.revision):
                            if self._stopped.is_set():
                                return
                            asyncio.run_coroutine_threadsafe(self._take_in(entries), loop).result()
                    except CompactedError:
                        asyncio.run_coroutine_threadsafe(self._reload(), loop).result()
            self._stopped.wait(started + _RETRY_SECONDS - time.monotonic())
