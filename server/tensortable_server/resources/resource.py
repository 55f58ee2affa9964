"""A resource: its contents, who refers to it, and the order of its reads and writes."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.contents import Change, Contents
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.spec import Kind, Spec
from tensortable_server import allocator, work
from tensortable_server.resources.locks import ReadWriteLock

T = TypeVar("T")
C = TypeVar("C", bound=Contents)


class Resource:
    def __init__(self, container: str, spec: Spec, contents: Contents | None) -> None:
        self.uid = uuid.uuid4().hex
        self.container = container
        self.spec = spec
        # None for a static table that awaits its rows.
        self.contents = contents
        self.hits = self.misses = 0
        # Names and pins.
        self.references = 0
        self.on_freed: Callable[[Resource], None] = lambda resource: None
        self._calls = 0
        # Held for the whole of a write. Readers are shut out only for its last step.
        self.writing = asyncio.Lock()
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

    @contextmanager
    def held(self) -> Iterator[None]:
        self.begin_call()
        try:
            yield
        finally:
            self.end_call()

    def _free_if_unused(self) -> None:
        if not self.references and not self._calls:
            self.on_freed(self)
            self.replace(None)

    def contents_as(self, kind: type[C]) -> C:
        if self.contents is None:
            raise FailedPreconditionError(
                "it is static and has not been initialized yet", Reason.NOT_INITIALIZED
            )
        assert isinstance(self.contents, kind)
        return self.contents

    def rows(self) -> RowContents:
        if self.spec.kind is Kind.TABLE:
            return self.contents_as(TableContents)
        return self.contents_as(MatrixContents)

    async def read(self, cost: int, job: Callable[[], T]) -> T:
        """Runs a job that sees no write half done."""
        if cost <= work.INLINE_COST and not self._access.is_being_written:
            return job()
        async with self._access.shared():
            return await work.run(cost, job)

    async def write(self, change: Change) -> None:
        """Makes the change, all at once. The caller holds `writing`."""
        contents = self.contents
        assert contents is not None
        cost = contents.planning_cost(change)
        edit = await work.run(cost, lambda: contents.plan(change))
        if edit.extra_bytes:
            await work.run(edit.extra_bytes, edit.prepare)
            async with self._access.exclusive():
                await work.run(edit.extra_bytes, edit.grow)
        async with self._access.exclusive():
            await work.run(cost, edit.apply)
        if isinstance(contents, RowContents) and contents.is_wasteful:
            cost = contents.planning_cost(change) + 16 * contents.live_bytes
            self.replace(await work.run(cost, lambda: contents.compacted(Workspace())))

    def replace(self, contents: Contents | None) -> None:
        """Calls that are already reading the old contents finish with them."""
        old, self.contents = [self.contents], contents
        if old[0] is not None and old[0].nbytes > work.INLINE_COST:
            work.in_background(lambda: _discard(old))


def _discard(contents: list[Contents | None]) -> None:
    # Unmapping gigabytes takes long enough to keep off the loop.
    contents.clear()
    allocator.return_free_pages()
