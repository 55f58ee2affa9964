"""New contents for a resource, built aside from an upload. Unless adopted, they leave no trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensortable_core.arrays import Array
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column
from tensortable_core.kernels.recency import bring_to_the_past
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.stored import contents_type
from tensortable_core.settings import NO_PROGRESS, NO_SETTINGS, Progress
from tensortable_server import work
from tensortable_server.memory import Account
from tensortable_server.receipts import Receipt
from tensortable_server.resources.resource import Resource


class ContentsBuilder:
    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._memory = Account(resource.budget)
        # Static rows go straight to the files that they will be mapped from.
        self._files = resource.persistence.files if resource.persistence else None
        is_mapped = self._files and not resource.spec.mutable
        self._draft = self._files.draft(self._memory.reserve) if self._files and is_mapped else None
        self._space = self._draft or Workspace(self._memory.reserve)
        self._builder: ColumnsBuilder | None = None
        # Set before the first rows if they come with their state.
        self.resumed: Progress | None = None

    async def __aenter__(self) -> ContentsBuilder:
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
            spec = self._resource.spec
            state = spec.state_fields(self.resumed.settings) if self.resumed else ()
            self._builder = ColumnsBuilder((*spec.stored_fields, *state), self._space)
        return self._builder

    async def append(self, check: Callable[[], Sequence[Array]]) -> None:
        """Appends the arrays that `check` returns."""
        await work.in_thread(lambda: self._columns().append(check()))

    def with_state(self, arrays: list[Array], state: Sequence[Array]) -> list[Array]:
        """The arrays, and then the state that came with them, checked."""
        settings = self.resumed.settings if self.resumed else NO_SETTINGS
        return arrays + self._resource.spec.checked_state(settings, state, len(arrays[0]))

    async def finish(self, duplicates: Duplicates | None = None) -> RowContents:
        spec = self._resource.spec

        def finish() -> RowContents:
            columns, width = self._columns().finish(), len(spec.stored_fields)
            contents = contents_type(spec).from_columns(
                spec, columns[:width], self.rows, self._space, duplicates
            )
            if self.resumed:
                if self.resumed.settings.is_timed:
                    bring_to_the_past(columns[-1].buffers[0].array, contents.clock.now())
                self._start(contents, replace(self.resumed, horizon=0), columns[width:])
            return contents

        return await work.in_thread(finish)

    def _start(self, contents: RowContents, progress: Progress, state: list[Column]) -> None:
        contents.resume(progress, self._space, state)
        contents.start_expiry(self._space)

    async def adopt(self, contents: RowContents, receipt: Receipt | None) -> None:
        """Makes them the resource's contents. Any that it had pass on their settings and steps."""
        resource = self._resource
        progress = resource.progress if resource.contents else Progress(resource.spec.settings)
        if not self.resumed and progress != NO_PROGRESS:
            await work.in_thread(partial(self._start, contents, replace(progress, horizon=0), []))
        if resource.persistence:
            receipts = [*resource.receipts.all(), *filter(None, [receipt])]
            await resource.persistence.store(contents, self._draft, receipts)
        else:
            resource.replace(contents)
        self._memory.correct_to(0)
        resource.receipts.add(receipt)
