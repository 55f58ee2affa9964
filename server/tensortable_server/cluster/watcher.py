"""Keeps a node's view of the catalog in step with etcd."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, TypeVar

from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import CompactedError, Entry, Etcd, Operation
from tensortable_server.cluster.etcd_log import check_log
from tensortable_server.cluster.view import View

_log = logging.getLogger(__name__)

# A catalog takes the second format with its first follower, which earlier releases would misread.
FIRST_FORMAT, FORMAT = 1, 2
T = TypeVar("T")

# How long the watch gets to bring a change, before the whole catalog is read instead.
_WATCH_SECONDS = 2.0
# A read waits this long for etcd or for the view, and then uses the view as it is.
_READ_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 0.25
# How often a node checks that etcd takes writes, as reads go on under its NOSPACE alarm.
_PROBE_SECONDS = 2.0
_RESTORED = "a restored catalog, which takes a restart of the node"


def new_head(catalog_id: str, restores: int, version: int, format_: int) -> HeadRecord:
    """Makes the record that each change writes to the key `head`, with a new nonce."""
    nonce = secrets.token_bytes(8)
    return HeadRecord(
        catalog_id=catalog_id, format=format_, restores=restores, version=version, nonce=nonce
    )


class CatalogWatcher:
    """Updates the view from a watch on etcd, and tracks whether etcd can be used.

    It refuses a catalog that is another cluster's, of a later format, or restored from a snapshot.
    """

    def __init__(self, etcd: Etcd, view: View) -> None:
        self.etcd = etcd
        self.view = view
        # Why etcd cannot be used. While this is not empty, calls to etcd fail at once.
        self.problem = ""
        # Each is called on the loop whenever the view has changed.
        self.listeners: list[Callable[[], None]] = []
        self._changed = asyncio.Event()
        self._stopped = threading.Event()
        self._monitoring: asyncio.Task[None] | None = None

    async def open(self, known: HeadRecord | None) -> None:
        """Reads the catalog and starts to watch it.

        `known` is the last head that this node saw. With None, the node takes whichever catalog
        etcd holds, or creates one.
        """
        catalog_id = known.catalog_id if known else ""
        while True:
            entry = await self._ask(partial(self.etcd.get, keys.HEAD))
            log = await self._ask(partial(check_log, self.etcd))
            operations = [log.new_record]
            if entry is None and known is None:
                head = new_head(uuid.uuid4().hex, restores=0, version=1, format_=FIRST_FORMAT)
                operations.append(Operation(keys.HEAD, head.SerializeToString()))
            else:
                head = self._checked_head(entry, HeadRecord(catalog_id=catalog_id))
                latest = max(head, known or head, key=_age)
                if log.is_restored or latest is not head:
                    # Count the restore in the head, so that every node learns of it.
                    version = max(head.version, latest.version) + 1
                    head = new_head(head.catalog_id, latest.restores + 1, version, head.format)
                    operations.append(Operation(keys.HEAD, head.SerializeToString()))
                    operations.append(Operation(keys.RESTORE, b""))
                elif not log.is_due:
                    break
            change = partial(self.etcd.change_if, keys.HEAD, entry and entry.value, operations)
            if await self._ask(change):
                break
        if not log.present.index:
            _log.warning(
                "etcd does not show its status to this user, so a restore may go unnoticed unless "
                "it is given a new --initial-cluster-token"
            )
        # Another node may have counted a restore since the head was read.
        self.view.head = HeadRecord(catalog_id=head.catalog_id)
        await self._reload()
        self._report("")
        self._monitoring = asyncio.create_task(self._monitor())
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._watch, args=(loop,), name="tensortable-watch", daemon=True
        ).start()

    def close(self) -> None:
        self._stopped.set()
        if self._monitoring:
            self._monitoring.cancel()
        self.etcd.close()

    def check_usable(self) -> None:
        if self.problem:
            raise UnavailableError(self.problem, Reason.CATALOG_DOWN)

    async def ask(self, call: Callable[[], T]) -> T:
        """Runs one of `etcd`'s blocking calls in a thread, or fails at once if etcd is down."""
        self.check_usable()
        return await self._ask(call)

    async def sync(self) -> None:
        """Brings the view up to etcd's current version."""
        self.check_usable()
        await self.catch_up_with(await self._read_head())
        self.view.uptime.advance()

    async def catch_up_with(self, head: HeadRecord) -> None:
        """Waits for the watch to deliver this head, and reloads the catalog if it does not."""
        await self._wait_until(head.version, _WATCH_SECONDS)
        if self.view.version <= head.version and self.view.head != head:
            await self._reload()

    async def sync_within(self, seconds: float) -> bool:
        """Syncs, and returns whether that succeeded within `seconds`."""

        async def is_synced() -> bool:
            try:
                await self.sync()
            except TensorTableError:
                return False
            return True

        syncing = asyncio.ensure_future(is_synced())
        await asyncio.wait([syncing], timeout=seconds)
        return syncing.done() and syncing.result()

    async def refresh(self, least_version: int) -> None:
        """Syncs before a read. If etcd is slow or down, having `least_version` is enough."""
        # After a sync the version needs no check: a later one is from before a restore of etcd.
        if not await self.sync_within(_READ_WAIT_SECONDS):
            self.check_version(least_version)

    async def wait_for(self, version: int, seconds: float = _READ_WAIT_SECONDS) -> None:
        """Waits briefly for the view to reach this version, unless etcd is down."""
        if self.view.version < version and not self.problem:
            await self._wait_until(version, seconds)

    async def wait_for_change(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def check_version(self, least: int) -> None:
        if self.view.version < least:
            raise UnavailableError(
                f"the node has version {self.view.version} of the cluster's catalog, and the call "
                f"needs {least}" + (f"; {self.problem}" if self.problem else ""),
                Reason.CATCHING_UP,
            )

    async def _ask(self, call: Callable[[], T]) -> T:
        try:
            return await self.etcd.in_thread(call)
        except UnavailableError as error:
            self._report(str(error))
            raise

    def _report(self, problem: str) -> None:
        """Records why etcd cannot be used, or with "" that it can, and logs the change."""
        if problem and not self.problem:
            _log.warning("%s", problem)
        elif self.problem and not problem:
            _log.info("the cluster's catalog can be used again")
        self.problem = problem

    async def _wait_until(self, version: int, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.view.version < version:
                    await self._changed.wait()

    async def _read_head(self) -> HeadRecord:
        known = self.view.head
        return self._checked_head(await self._ask(partial(self.etcd.get, keys.HEAD)), known)

    async def _reload(self) -> None:
        known, known_revision = self.view.head, self.view.revision
        entries, revision = await self._ask(self.etcd.get_all)
        self._checked_head(next((each for each in entries if each.key == keys.HEAD), None), known)
        # Keep the view if the watch has meanwhile delivered a later revision.
        if self.view.revision == known_revision or self.view.revision <= revision:
            self.view.replace(entries, revision)
            self._notify_waiters()

    def _checked_head(self, entry: Entry | None, known: HeadRecord) -> HeadRecord:
        """Parses a head, and raises unless it can be a successor of `known`.

        `known` was seen before this head was asked for. It may hold only the catalog's id.
        """
        head = HeadRecord.FromString(entry.value) if entry and entry.value else None
        if head is None:
            found = "no catalog"
        elif known.catalog_id not in ("", head.catalog_id):
            found = f"another cluster's catalog, {head.catalog_id}"
        elif head.format > FORMAT:
            found = f"a catalog in format {head.format}, from a later release"
        elif known.version and (head.restores != known.restores or head.version < known.version):
            found = _RESTORED
        else:
            return head
        raise self._refusal(found, known)

    async def _check_log(self) -> None:
        """Raises if etcd was restored, even to the head that this node has."""
        known_head = self.view.head_bytes
        log = await self._ask(partial(check_log, self.etcd))
        if log.is_restored:
            raise self._refusal(_RESTORED, self.view.head)
        if log.is_due:
            await self._ask(partial(self.etcd.change_if, keys.HEAD, known_head, [log.new_record]))

    def _refusal(self, found: str, known: HeadRecord) -> UnavailableError:
        ours = known.catalog_id or "none yet"
        problem = f"etcd holds {found}; this node belongs to {ours}, and leaves its data as it is"
        if self.problem not in ("", problem):
            _log.warning("%s", problem)
        self._report(problem)
        return UnavailableError(problem, Reason.WRONG_CLUSTER)

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        for listener in self.listeners:
            listener()

    async def _monitor(self) -> None:
        """Probes etcd for ever, to notice when it stops taking writes and when it recovers."""
        probe_at = 0.0
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            with contextlib.suppress(TensorTableError):
                if self.problem:
                    await self._read_head()
                    await self._check_log()
                    await self._ask(self.etcd.check_writable)
                    await self._reload()
                    self._report("")
                elif time.monotonic() >= probe_at:
                    probe_at = time.monotonic() + _PROBE_SECONDS
                    await self._check_log()
                    await self._ask(self.etcd.check_writable)

    async def _watch_revision(self) -> int:
        """Returns the revision to start a watch from, after bringing the view up to date."""
        self.check_usable()
        # A watch alone would not notice that etcd was restored or replaced while it was broken.
        await self._check_log()
        if await self._read_head() != self.view.head:
            await self._reload()
        return self.view.revision

    async def _apply_events(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.key == keys.HEAD and entry.revision > self.view.revision:
                self._checked_head(entry, self.view.head)
        self.view.apply(entries)
        self._notify_waiters()

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Runs the watch in its own thread, and starts it again whenever it breaks."""

        def on_loop(step: Coroutine[Any, Any, T]) -> T:
            return asyncio.run_coroutine_threadsafe(step, loop).result()

        while not self._stopped.is_set():
            started = time.monotonic()
            # CancelledError and RuntimeError mean that the node or the interpreter is stopping.
            with contextlib.suppress(TensorTableError, CancelledError, RuntimeError):
                try:
                    for entries in self.etcd.watch(on_loop(self._watch_revision())):
                        if self._stopped.is_set():
                            return
                        on_loop(self._apply_events(entries))
                except CompactedError:
                    on_loop(self._reload())
            self._stopped.wait(started + _RETRY_SECONDS - time.monotonic())


def _age(head: HeadRecord) -> tuple[int, int]:
    return head.restores, head.version
