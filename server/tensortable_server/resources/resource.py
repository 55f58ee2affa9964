"""A resource: its contents, who refers to it, and the order of its reads and writes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tensortable_core.conflicts import not_initialized
from tensortable_core.errors import (
    DataLossError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    error_from_status,
)
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.contents import Change, Contents, Edit
from tensortable_core.kernels.index import Index
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.writes import Store, Write
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.spec import Kind, Spec
from tensortable_server import allocator, work
from tensortable_server.memory import Account, MemoryBudget
from tensortable_server.receipts import Receipt, Receipts
from tensortable_server.resources.locks import ReadWriteLock

if TYPE_CHECKING:
    from tensortable_server.resources.persistence import Persistence

_log = logging.getLogger(__name__)

T = TypeVar("T")
C = TypeVar("C", bound=Contents)
Commit: TypeAlias = Callable[[Receipt | None], Awaitable[None]]


class Resource:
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
        # Why it cannot be used: it is still being loaded, or it is damaged.
        self.unusable: TensorTableError | None = None
        # While it is False, a job that does not await may read the contents without a lock.
        self.is_being_written = False
        self.hits = self.misses = 0
        # Names and pins.
        self.references = 0
        self.on_freed: Callable[[Resource], None] = lambda resource: None
        self._calls = 0
        # Held for the whole of a write. Readers are shut out only for its last step.
        self.write_lock = asyncio.Lock()
        self._access = ReadWriteLock()

    def retain(self) -> None:
        self.references += 1

    def release(self) -> None:
        self.references -= 1
        self._free_if_unused()

    def begin_call(self) -> None:
        self._calls += 1

    def end_call(self) -> None:
        self._calls -= 1
        self._free_if_unused()

    @contextlib.contextmanager
    def held(self) -> Iterator[Resource]:
        self.begin_call()
        try:
            yield self
        finally:
            self.end_call()

    def _free_if_unused(self) -> None:
        if not self.references and not self._calls:
            self.on_freed(self)
            self.replace(None)

    def check_usable(self) -> None:
        if error := self.unusable:
            raise error_from_status(error.code, str(error), error.reason)

    def contents_as(self, kind: type[C]) -> C:
        if self.contents is None:
            self.check_usable()
            raise not_initialized()
        assert isinstance(self.contents, kind)
        return self.contents

    def rows(self) -> RowContents:
        if self.spec.kind is Kind.TABLE:
            return self.contents_as(TableContents)
        return self.contents_as(MatrixContents)

    @property
    def progress(self) -> Progress:
        return self.contents.progress if isinstance(self.contents, RowContents) else NO_PROGRESS

    @property
    def expiry_cost(self) -> int:
        """For read(). It can be known only while no write is being applied."""
        if not self.progress.settings.is_timed:
            return 0
        return work.INLINE_COST + 1 if self.is_being_written else self.rows().expiry_cost

    async def read(self, cost: int, job: Callable[[], T]) -> T:
        """Runs a job that sees no write half done."""
        if cost <= work.INLINE_COST and not self.is_being_written:
            return job()
        async with self._access.shared():
            return await work.run(cost, job)

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._access.exclusive():
            self.is_being_written = True
            try:
                yield
            finally:
                self.is_being_written = False

    @contextlib.asynccontextmanager
    async def turn_to_write(self) -> AsyncIterator[None]:
        while True:
            async with self.write_lock:
                backlog = self.persistence.backlog() if self.persistence else None
                if backlog is None:
                    self.check_usable()
                    yield
                    return
            await asyncio.wait([backlog])

    async def write(self, write: Write | Change, receipt: Receipt | None) -> None:
        """Makes room, journals the change, and applies it. It must be the caller's turn."""
        async with self.prepared(Store(write) if isinstance(write, Change) else write) as commit:
            await commit(receipt)

    @contextlib.asynccontextmanager
    async def prepared(self, write: Write) -> AsyncIterator[Commit]:
        """Validates a write and makes room for it. Only storage can then refuse the commit."""
        contents = self.contents
        assert contents is not None
        cost = write.cost(contents)

        async def commit(receipt: Receipt | None) -> None:
            if self.persistence:
                await self.persistence.append(change, receipt)
            await self.apply(edit, cost)
            self.receipts.add(receipt)

        is_removal = not write.given.values
        with self.budget.transit(write.working_bytes(contents), is_essential=is_removal):
            try:
                change, edit = await self._make_room(contents, write, cost)
                yield commit
            finally:
                self.memory.correct_to(contents.own_bytes)
        await self.compact_if_wasteful()
        if self.persistence:
            self.persistence.snapshot_if_due()

    async def _make_room(self, contents: Contents, write: Write, cost: int) -> tuple[Change, Edit]:
        change, edit = await work.run(cost, lambda: write.plan(contents))
        if not edit.extra_bytes:
            return change, edit
        try:
            self.memory.reserve(edit.extra_bytes)
        except ResourceExhaustedError:
            if not (isinstance(contents, RowContents) and contents.is_worth_repacking):
                raise
            async with self._exclusive():
                await work.in_thread(contents.repack_strings)
            return await self._make_room(contents, write, cost)
        await work.run(edit.extra_bytes, edit.prepare)
        async with self._exclusive():
            await work.run(edit.extra_bytes, edit.grow)
        return change, edit

    async def apply(self, edit: Edit, cost: int) -> None:
        async with self._exclusive():
            try:
                await work.run(cost + edit.extra_cost, edit.apply)
            except Exception as error:
                # Half a write must never be served. The journal has all of it.
                _log.critical("a write to %s stopped midway", self.uid, exc_info=error)
                self.unusable = DataLossError(
                    f"a write stopped midway ({type(error).__name__}); if the resource is "
                    "stored, restarting the server mends it",
                    Reason.DAMAGED,
                )
                self.check_usable()

    async def compact_if_wasteful(self) -> None:
        """Gives back the room of what was removed, if there is memory to do so."""
        contents = self.contents
        if not (self.spec.mutable and isinstance(contents, RowContents) and contents.is_wasteful):
            return
        needed = contents.live_bytes + Index.bytes_for(contents.size)
        if not self.budget.has_room_for(needed):
            return
        with Account(self.budget) as meanwhile, contextlib.suppress(MemoryError):
            meanwhile.correct_to(needed)
            self.replace(await work.run(16 * needed, lambda: contents.compacted(Workspace())))

    def replace(self, contents: Contents | None, nbytes: int | None = None) -> None:
        """Calls that are reading the old contents finish with them, and share their account."""
        old, self.contents = [self.contents], contents
        self.memory.close()
        self.memory = Account(self.budget)
        if contents is not None:
            self.memory.correct_to(contents.own_bytes if nbytes is None else nbytes)
        if old[0] is not None and old[0].nbytes > work.INLINE_COST:
            # A map's entries give their memory back as they go, and the next call may need it.
            if self.spec.kind is Kind.MAP:
                old.clear()
            work.in_background(lambda: _discard(old))


def _discard(contents: list[Contents | None]) -> None:
    # Unmapping gigabytes takes long enough to keep off the loop.
    contents.clear()
    allocator.return_free_pages()
