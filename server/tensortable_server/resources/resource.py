"""A resource: its contents, who refers to it, and the locks on its reads and writes."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from tensortable_core.errors import Reason, TensorTableError, UnavailableError, error_from_status
from tensortable_core.kernels.changes import Steps
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.shared_errors import not_initialized
from tensortable_core.spec import Spec
from tensortable_server import allocator, work
from tensortable_server.memory import Account, MemoryBudget
from tensortable_server.receipts import Receipts
from tensortable_server.replication.replica import Replica
from tensortable_server.resources.feed import Feed
from tensortable_server.resources.load_parts import LoadParts
from tensortable_server.resources.locks import ReadWriteLock
from tensortable_server.resources.persistence import Persistence
from tensortable_server.storage.resource_files import ResourceFiles

T = TypeVar("T")
C = TypeVar("C", bound=Contents)

# How long the steps of a long write shut readers out at a time.
_TURN_SECONDS = 0.004
# Why a follower's replica is unusable. It may have writes that are not committed.
FOLLOWING = UnavailableError("this node is no longer the shard's primary", Reason.NOT_PRIMARY)


class Resource:
    """A table, an embedding or a map. It is freed when no name, pin or call refers to it."""

    def __init__(self, container: str, spec: Spec, budget: MemoryBudget, uid: str = "") -> None:
        self.uid = uid or uuid.uuid4().hex
        self.container = container
        self.spec = spec
        self.budget = budget
        # None until it is filled, which for a static table may be long after it is named.
        self.contents: Contents | None = None
        self.memory = Account(budget)
        # None while it is in memory alone.
        self.persistence: Persistence | None = None
        self.receipts = Receipts()
        self.feed = Feed()
        # Set if it is a shard that has followers.
        self.replica: Replica | None = None
        # Identifies the order of the rows, which changes whenever the contents are swapped.
        self.order = 0
        # Set if it only stands for a load.
        self.load_parts: LoadParts | None = None
        # Why it cannot be used: it is still being loaded, it is damaged, or it is FOLLOWING.
        self.unusable: TensorTableError | None = None
        # While it is False, a job that does not await may read the contents without a lock.
        self.is_being_written = False
        self.hits = self.misses = 0
        # When its contents last changed, in nanoseconds since 1970, or 0.
        self.last_write = 0
        # How many names and pins refer to it.
        self.references = 0
        self.on_freed: Callable[[Resource], None] = lambda resource: None
        self._calls = 0
        # The transactions that wait for writer.py, in order, each with the future that wakes it.
        self.write_queue: dict[Any, asyncio.Future[None]] = {}
        # Held for the whole of a write. Readers are shut out only while it changes the contents.
        self.write_lock = asyncio.Lock()
        self._access = ReadWriteLock()
        # The reads that hold no lock between their parts. Each, when called, reads what it must
        # not see changed, and removes itself.
        self.unfinished_reads: set[Callable[[], Awaitable[None]]] = set()
        # An overlay serves only readers of keys, so scans wait for all of a write's steps.
        self._scanning = ReadWriteLock()

    def retain(self) -> None:
        self.references += 1

    def release(self) -> None:
        self.references -= 1
        self.feed.wake()
        self._free_if_unused()

    def begin_call(self) -> None:
        self._calls += 1

    def end_call(self) -> None:
        self._calls -= 1
        self._free_if_unused()

    @contextlib.contextmanager
    def held(self) -> Iterator[Resource]:
        """Keeps the resource from being freed during the block."""
        self.begin_call()
        try:
            yield self
        finally:
            self.end_call()

    def _free_if_unused(self) -> None:
        if not self.references and not self._calls:
            self.on_freed(self)
            self.replace(None)
            self.feed.clear()
            if self.load_parts:
                self.load_parts.close()

    def check_usable(self) -> None:
        if error := self.unusable:
            raise error_from_status(error.code, str(error), error.reason)

    def check_sound(self) -> None:
        """As check_usable(), for the upkeep that a follower does too."""
        if self.unusable is not FOLLOWING:
            self.check_usable()

    def contents_as(self, kind: type[C]) -> C:
        """Its contents, or an error that says why it has none."""
        if self.contents is None:
            self.check_usable()
            raise not_initialized()
        assert isinstance(self.contents, kind)
        return self.contents

    def rows(self) -> RowContents:
        return self.contents_as(RowContents)  # type: ignore[type-abstract]

    @property
    def stored_files(self) -> ResourceFiles | None:
        """Its files, once they hold its contents. Every later write must be journaled there."""
        persistence = self.persistence
        return persistence.files if persistence and persistence.files.is_installed else None

    @property
    def progress(self) -> Progress:
        return self.contents.progress if isinstance(self.contents, RowContents) else NO_PROGRESS

    @property
    def live_bytes(self) -> int:
        return self.contents.live_bytes if self.contents else 0

    @property
    def expiry_cost(self) -> int:
        """The cost of counting expired rows. While a write is applied, it is taken to be large."""
        if not self.progress.settings.is_timed:
            return 0
        return work.INLINE_COST + 1 if self.is_being_written else self.rows().expiry_cost

    async def read(self, cost: int, job: Callable[[], T]) -> T:
        """Runs a job that sees no write half done."""
        if cost <= work.INLINE_COST and not self.is_being_written:
            return job()
        async with self._access.shared():
            return await work.run(cost, job)

    async def scan(self, cost: int, job: Callable[[], T]) -> T:
        """As read(), for a job that goes through the rows by their numbers."""
        async with self._scanning.shared():
            return await self.read(cost, job)

    async def mutate(self, cost: int, job: Callable[[], T]) -> T:
        """Runs a job that changes the contents, with readers shut out. Hold the write lock."""
        while self.unfinished_reads:
            await asyncio.gather(*(finish() for finish in self.unfinished_reads))
        if cost <= work.INLINE_COST and not self._access.has_readers:
            return job()
        async with self._access.exclusive():
            self.is_being_written = True
            try:
                return await work.run(cost, job)
            finally:
                self.is_being_written = False

    async def mutate_in_steps(self, steps: Steps) -> None:
        """As mutate(), but readers of keys get a turn every few milliseconds."""
        async with self._scanning.exclusive():
            while await self.mutate(work.INLINE_COST + 1, partial(_take_a_turn, steps)):
                pass

    def replace(self, contents: Contents | None, nbytes: int | None = None) -> None:
        """Swaps the contents. Calls that are reading the old ones finish with them."""
        old, self.contents = [self.contents], contents
        self.order = secrets.randbits(64)
        self.memory.close()
        self.memory = Account(self.budget)
        if contents is not None:
            self.memory.correct_to(contents.own_bytes if nbytes is None else nbytes)
        if isinstance(contents, MapContents):
            contents.dispose_with(partial(_free_entries, self.budget))
        if isinstance(old[0], RowContents) and old[0].nbytes > work.INLINE_COST:
            work.start(partial(_discard, old))


def _take_a_turn(steps: Steps) -> bool:
    """Runs steps for a short time, and says whether any may be left."""
    deadline = time.monotonic() + _TURN_SECONDS
    return any(time.monotonic() >= deadline for _ in steps)


def _free_entries(budget: MemoryBudget, entries: dict[Any, Any], nbytes: int) -> None:
    """Frees a large map's entries in a thread. A write that needs their room is told to retry."""

    def free() -> None:
        try:
            _discard(entries)
        finally:
            budget.freeing.remove(token)

    if nbytes > work.INLINE_COST:
        budget.freeing.add(token := object())
        work.start(free)


def _discard(contents: list[Any] | dict[Any, Any]) -> None:
    # Unmapping gigabytes takes long enough to keep off the loop.
    contents.clear()
    allocator.return_free_pages()
