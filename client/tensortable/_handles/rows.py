"""What the handles of tables and embeddings share: searching, copying, saving and restoring."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from tensortable._arguments import Keep, checked_flag
from tensortable._files.increments import as_columns, in_runs, net_changes_for
from tensortable._files.layout import Layout
from tensortable._files.writers.contents import Contents
from tensortable._files.writers.destination import Destination
from tensortable._files.writers.formats import FormatName, Writer
from tensortable._handles.changes import Changes
from tensortable._handles.handle import Handle, target_of
from tensortable._loading import Restore
from tensortable._operations import copies, scans, searches
from tensortable._operations.changes import FeedReader, read_between
from tensortable._operations.instants import Source, at_one_instant
from tensortable._operations.target import Resolved
from tensortable._progress import Progress, ProgressOption, showing
from tensortable._session import Context
from tensortable._tracing import traced, traced_methods
from tensortable._transport.scans import check_row_count, head_and_parts
from tensortable._values import QuantizationName
from tensortable_core.arrays import Array, Numbers
from tensortable_core.errors import FailedPreconditionError, Reason, UnavailableError
from tensortable_core.initializers import Initializer
from tensortable_core.wire.changes import decode_cursor, encode_cursor
from tensortable_core.wire.settings import progress_from_message

# A save starts again if it loses a primary.
_MOST_SAVE_ATTEMPTS = 5


@dataclass(frozen=True)
class Saved:
    """What a save wrote."""

    # The path, or the URL without its secrets.
    location: str
    format: str
    rows: int
    # Of the file. None for a pipe.
    nbytes: int | None
    # A checkpoint's place in the feed, and whether it has only the rows that changed.
    cursor: bytes | None = None
    is_increment: bool = False


@traced_methods
class RowHandle(Handle):
    """The handle of a table or of an embedding."""

    @traced
    def _top_k(self, given: tuple[Any, ...], timeout: float | None) -> tuple[Numbers, Numbers]:
        return self._attempt(timeout, searches.top_k, searches.TopK(*given))

    def copy(
        self,
        name: str | None = None,
        *,
        container: str | None = None,
        mutable: bool = False,
        initializer: Initializer | Keep | None = Keep.KEEP,
        quantize: QuantizationName | None = None,
        replace: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Self:
        """An independent resource with the contents as of one step. Writes go on meanwhile.

        It goes into this resource's container unless `container` is given. A mutable copy keeps the
        settings and the optimizer's state. With `initializer=None`, a table's copy has no rows for
        unknown keys. A taken name raises
        AlreadyExistsError, unless `replace` or it has the same static contents. Unless they are
        given, it has this resource's `shards`, and the `replicas` of what it replaces.

        With `quantize`, a static copy keeps rows of floats in fewer bytes, and reads give float32.
        A static copy of such a copy stays quantised, and a mutable one is float32.
        """
        (target,) = copies.copy(
            self._begin(timeout),
            [self._target],
            name,
            container=container,
            initializer=initializer,
            mutable=mutable,
            quantize=quantize,
            replace=replace,
            shards=shards,
            replicas=replicas,
        )
        return type(self)(self._session, target)

    def changes(
        self, cursor: bytes | None = None, follow: bool = True, *, timeout: float | None = None
    ) -> Changes:
        """The committed writes after a cursor, in order. Applying them gives the exact contents.

        With no cursor, or one that is too old, it begins with a reset and the present contents.
        It follows a `publish` over the name in the same way. Without `follow`, it ends once it has
        caught up. `timeout` bounds the time for which the server may be away.
        """
        reader = FeedReader(self._session, self._target, cursor, timeout=timeout)
        return Changes(reader, follow=checked_flag(follow, "follow"))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool = False,
        since: bytes | None = None,
        format: FormatName | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> bytes | None:
        """Writes the contents of one instant to a path or a URL, while writes go on.

        The name's ending gives the format, and the file appears only when it is complete. With
        `state` it is a checkpoint, from which `load_table` or `load_embedding` resumes, and its
        cursor is returned. With a checkpoint's cursor as `since`, it is a checkpoint of only the
        rows that have changed, or of all if the feed has a reset. `timeout` bounds each step.
        """
        return self._save(
            path, state=state, since=since, format=format, timeout=timeout, progress=progress
        ).cursor

    def restore(
        self,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> None:
        """Puts back a checkpoint's rows, state, settings and step count, all or nothing.

        A list is a checkpoint and then its increments. The resource stays the same one, so its
        names, pins and handles all see the result. `timeout` bounds each step.
        """
        with showing(progress, "Restoring", self.name) as counted:
            Restore(self._session, self._target, timeout).run(path, self._target.kind, counted)

    def _save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool = False,
        since: bytes | None = None,
        format: str | None = None,
        timeout: float | None = None,
        progress: ProgressOption = None,
    ) -> Saved:
        """`save`, which also says what it wrote."""
        state = checked_flag(state, "state") or since is not None
        since = None if since is None else encode_cursor(decode_cursor(since, "since"))
        destination = Destination(path, state=state, since=since)
        writer = Writer(destination.name, format, state=state)

        def write(counted: Progress) -> Saved:
            with destination.writing() as file:
                contents = since and self._increment(since, timeout)
                if not contents:
                    contents = self._attempt(timeout, _open_contents, counted, state=state)
                layout = replace(contents.layout, since=since)
                with closing(contents):
                    writer.write(replace(contents, layout=layout), file)
            written = writer.format, contents.rows, destination.nbytes
            return Saved(destination.name, *written, layout.cursor, layout.is_increment)

        with showing(progress, "Saving", self.name) as counted:
            for _ in range(_MOST_SAVE_ATTEMPTS):
                try:
                    return write(counted)
                except FailedPreconditionError as error:
                    if error.reason != Reason.INSTANT_ENDED:
                        raise
                    cause = str(error)
        message = f"the save was cut short {_MOST_SAVE_ATTEMPTS} times, and at last by: {cause}"
        raise UnavailableError(message, Reason.UNREACHABLE)

    def _increment(self, since: bytes, timeout: float | None) -> Contents | None:
        """The rows that have changed since the cursor, if the feed still has every write."""
        # A scan's first response has the progress and the cursor of one instant.
        with closing(self._attempt(timeout, _open_contents, None, state=True)) as whole:
            layout = replace(whole.layout, is_increment=True)
        if not (layout.spec.mutable and layout.cursor):
            return None
        net = net_changes_for(layout)
        if not read_between(self._session, self._target, since, layout.cursor, net.add, timeout):
            return None
        arrays = as_columns(layout, net)
        return Contents(layout, len(arrays[0]), map(layout.split, in_runs(arrays)), lambda: None)


def save_together(handles: Mapping[Any, RowHandle]) -> list[int]:
    """Writes each resource's checkpoint to its path, as of one step, and gives the step counts.

    The resources are on one server or cluster. Each file appears when it is complete, so a save
    that is cut short may have replaced only some.
    """

    def save_each(sources: list[Source]) -> list[int]:
        steps = []
        for path, source in zip(handles, sources, strict=True):
            destination = Destination(path, state=True)
            writer = Writer(destination.name, None, state=True)
            with destination.writing() as file:
                contents = _open_contents(context, source.resolved, None, state=True, source=source)
                with closing(contents):
                    writer.write(contents, file)
            steps.append(contents.layout.progress.steps if contents.layout.progress else 0)
        return steps

    if not handles:
        return []
    first = next(iter(handles.values()))
    targets = [target_of(each, first._session, "each resource") for each in handles.values()]
    context = first._begin(None)
    return at_one_instant(context, targets, save_each, with_state=True)


def _open_contents(
    context: Context,
    resolved: Resolved,
    counted: Progress | None,
    *,
    state: bool,
    source: Source | None = None,
) -> Contents:
    """The resource's contents at one instant, as a writer takes them."""
    spec, responses = scans.open_scan(
        context, resolved, at_one_instant=True, with_state=state, with_cursor=state, source=source
    )
    head, received = head_and_parts(responses)

    def parts() -> Iterator[list[Array]]:
        rows = 0
        for arrays in received:
            if len(arrays[0]):
                rows += len(arrays[0])
                yield layout.split(arrays)
            if counted:
                counted.done, counted.total = rows, head.size
        check_row_count(rows, head.size)

    progress = progress_from_message(head.progress) if state else None
    cursor = encode_cursor(head.cursors) if head.cursors else None
    layout = Layout(spec, progress, head.shards or 1, cursor)
    return Contents(layout, head.size, parts(), cast("Generator[Any, Any, Any]", responses).close)
