"""New contents for a resource, built aside from an upload. Unless adopted, they leave no trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tensortable_core.arrays import Array
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.stored import contents_type
from tensortable_server import work
from tensortable_server.memory import Account
from tensortable_server.receipts import Receipt
from tensortable_server.resources.resource import Resource


class Building:
    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._memory = Account(resource.budget)
        # Static rows go straight to the files that they will be mapped from.
        self._files = resource.persistence.files if resource.persistence else None
        is_mapped = self._files and not resource.spec.mutable
        self._draft = self._files.draft(self._memory.reserve) if self._files and is_mapped else None
        self._space = self._draft or Workspace(self._memory.reserve)
        self._builder: ColumnsBuilder | None = None

    async def __aenter__(self) -> Building:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._memory.close()
        self._builder = None
        if self._files and self._draft:
            await work.in_thread(partial(self._files.close_draft, self._draft))

    @property
    def rows(self) -> int:
        return self._builder.rows if self._builder else 0

    def _columns(self) -> ColumnsBuilder:
        if self._builder is None:
            self._builder = ColumnsBuilder(self._resource.spec.stored_fields, self._space)
        return self._builder

    async def append(self, check: Callable[[], Sequence[Array]]) -> None:
        """Appends the arrays that `check` returns."""
        await work.in_thread(lambda: self._columns().append(check()))

    async def finish(self, duplicates: Duplicates | None = None) -> RowContents:
        spec = self._resource.spec
        kind = contents_type(spec)
        return await work.in_thread(
            lambda: kind.from_columns(
                spec, self._columns().finish(), self.rows, self._space, duplicates
            )
        )

    async def adopt(self, contents: RowContents, receipt: Receipt | None) -> None:
        """Makes them the resource's contents."""
        resource = self._resource
        if resource.persistence:
            receipts = [*resource.receipts.all(), *filter(None, [receipt])]
            await resource.persistence.store(contents, self._draft, receipts)
        else:
            resource.replace(contents)
        self._memory.settle(0)
        resource.receipts.add(receipt)
