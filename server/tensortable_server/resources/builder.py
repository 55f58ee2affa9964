"""Builds new contents for a table or an embedding, from an upload or a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensortable_core.arrays import Array
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column
from tensortable_core.kernels.contents import contents_from, with_added_fields
from tensortable_core.kernels.recency import shift_to_local_clock
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.settings import NO_PROGRESS, NO_SETTINGS, Progress, Settings
from tensortable_server import work
from tensortable_server.memory import Account
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource


class ContentsBuilder:
    """Gathers rows apart from the resource. Unless they are committed, they leave no trace."""

    def __init__(self, resource: Resource) -> None:
        self._resource, self.spec = resource, resource.spec
        self._memory = Account(resource.budget)
        # Static rows go straight to the files that they will be mapped from.
        self._files = None
        if resource.persistence and not resource.spec.mutable:
            self._files = resource.persistence.files.snapshot_writer(self._memory.reserve)
        self._space = self._files or Workspace(self._memory.reserve)
        self._builder: ColumnsBuilder | None = None
        # The progress that the rows come with. Set it before appending any.
        self.resumed: Progress | None = None
        # Whether they come without state, which rows that have taken no step may do.
        self._lacks_state: bool | None = None

    async def __aenter__(self) -> ContentsBuilder:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._memory.close()
        self._builder = None
        if self._files:
            await work.in_thread(self._files.close)

    @property
    def rows(self) -> int:
        return self._builder.rows if self._builder else 0

    def _columns(self) -> ColumnsBuilder:
        if self._builder is None:
            state = self.spec.state_fields(self._settings_of_state)
            self._builder = ColumnsBuilder((*self.spec.stored_fields, *state), self._space)
        return self._builder

    async def append(self, check: Callable[[], Sequence[Array]]) -> None:
        """Appends the arrays that `check` returns."""

        def append() -> None:
            # First, as the check decides whether there are columns of state.
            arrays = check()
            self._columns().append(arrays)

        await work.in_thread(append)

    def with_state(self, arrays: list[Array], state: Sequence[Array]) -> list[Array]:
        """The arrays, and then the state that came with them, checked."""
        if self._lacks_state is None:
            self._lacks_state = not (state or (self.resumed and self.resumed.steps))
        return arrays + self.spec.checked_state(self._settings_of_state, state, len(arrays[0]))

    @property
    def _settings_of_state(self) -> Settings:
        return self.resumed.settings if self.resumed and not self._lacks_state else NO_SETTINGS

    async def finish(self, duplicates: Duplicates | None = None) -> RowContents:
        """Indexes the rows, and gives them as contents."""
        spec = self.spec

        def finish() -> RowContents:
            columns, width = self._columns().finish(), len(spec.stored_fields)
            contents = contents_from(spec, columns[:width], self.rows, self._space, duplicates)
            if self.resumed:
                if self._settings_of_state.is_timed:
                    shift_to_local_clock(columns[-1].buffers[0].array, contents.clock.now())
                self._start(contents, replace(self.resumed, horizon=0), columns[width:])
            return contents

        return await work.in_thread(finish)

    def _start(self, contents: RowContents, progress: Progress, state: list[Column]) -> None:
        contents.resume(progress, self._space, state)
        contents.start_expiry(self._space)

    async def commit(self, contents: RowContents, receipt: Receipt | None) -> None:
        """Makes them the resource's contents, with the settings and step count that it had."""
        resource = self._resource
        progress = resource.progress if resource.contents else Progress(resource.spec.settings)
        if not self.resumed and progress != NO_PROGRESS:
            await work.in_thread(partial(self._start, contents, replace(progress, horizon=0), []))
        if resource.spec is not self.spec:
            await work.in_thread(partial(with_added_fields, contents, resource.spec, self._space))
        await writer.replace_contents(resource, contents, receipt, self._files)
        self._memory.correct_to(0)
