"""The mirrors, which follow a name, pickle, and run the server's kernels on a local copy."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.typing import NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.outputs import exported, exported_as_arrow, in_batches
from tensortable._errors import about
from tensortable._mirrors.files import Version, download
from tensortable._operations import catalog, reads
from tensortable._operations.searches import TopK
from tensortable._operations.target import Resolved, Target
from tensortable._progress import Progress, ProgressOption, showing
from tensortable._reading import EmbeddingReads, TableReads
from tensortable._session import Session
from tensortable._tracing import traced
from tensortable._transport.deadlines import Deadline, obey_cancellation
from tensortable._values import ResourceInfo, info_from
from tensortable.display import types_of
from tensortable_core.arrays import Array, Numbers
from tensortable_core.errors import (
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    NotFoundError,
    Reason,
    TensorTableError,
)
from tensortable_core.kernels.copies import as_read
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.sweeps import run_search
from tensortable_core.limits import ATOMIC_BYTES, PART_BYTES
from tensortable_core.names import label
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Spec
from tensortable_core.wire.reads import ReadOperation
from tensortable_core.wire.specs import spec_from_message

if TYPE_CHECKING:
    from tensortable._mirrors.cache import Cache, Copy

# How soon a wait for another refresh notices its deadline or a cancellation.
_POLL_SECONDS = 0.05


class _Mapped(NamedTuple):
    """An open copy, and the reads that have been prepared for it."""

    files: Copy
    resolved: Resolved


class Mirror:
    """A local, memory-mapped copy of one version of a static resource. Its reads make no call.

    It is thread-safe and survives fork. It pickles as a reference to the copy, which all the
    processes of a host share. Of its reads, only `top_k` can time out.
    """

    def __init__(
        self,
        session: Session,
        target: Target,
        cache_dir: str | os.PathLike[str] | None,
        timeout: float | None,
        progress: ProgressOption = False,
    ) -> None:
        self._session = session
        self._strict = session.settings.strict
        self._cache_dir = None if cache_dir is None else _checked_directory(cache_dir)
        self._kind, self._container, self._name = target.kind, target.container, target.name
        self._is_closed = False
        # By process, as a forked child may inherit one that is held.
        self._moving: dict[int, threading.Lock] = {}
        # The version, and its copy. The copy is None in a process that has yet to open it.
        self._state: tuple[Description, _Mapped | None]
        self._move_to(lambda: target.describe(session.begin(timeout)), timeout, progress)

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def container(self) -> str:
        return self._container

    def size(self, *, timeout: float | None = None) -> int:
        return self._state[0].size

    def info(self, *, timeout: float | None = None) -> ResourceInfo:
        """The resource's info from when this version was mirrored."""
        return info_from(self._state[0])

    @traced
    def refresh(self, *, progress: ProgressOption = None, timeout: float | None = None) -> bool:
        """Moves to what the name means now, and returns whether that is another resource.

        Reads go on meanwhile. If it raises, the mirror stays as it was.
        """
        self._check_open()
        name = self._name
        if name is None:
            return False

        def describe() -> Description:
            return catalog.describe(self._session.begin(timeout), self._container, name)

        # One at a time, or a slow one could move it back after a later one.
        moving = self._moving.setdefault(os.getpid(), threading.Lock())
        deadline = self._session.begin(timeout).deadline
        while not moving.acquire(timeout=_POLL_SECONDS):
            if deadline.has_passed:
                message = f"another refresh was still running after {deadline.timeout:g} s"
                raise DeadlineExceededError(message, Reason.TIMED_OUT).about(self._label)
        try:
            before = self._state[0].uid
            self._move_to(describe, timeout, progress, unless=before)
            if self._is_closed:
                self.close()
            return self._state[0].uid != before
        finally:
            moving.release()

    def close(self) -> None:
        """Unmaps the copy, and lets it be cleaned up. Dropping the mirror does the same."""
        self._is_closed, self._state = True, (self._state[0], None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        version, copy = self._state
        if copy:
            copy.files.lend()
        return {**self.__dict__, "_state": (version, None), "_moving": {}}

    def __repr__(self) -> str:
        name = repr(self._name) if self._name else "(private)"
        where, types = f"{name} in {self._container!r}", types_of(*self._last_seen())
        return f"<{type(self).__name__} of {where}, {types}, uid {self._state[0].uid}>"

    def _last_seen(self) -> tuple[Spec, int]:
        version = self._state[0]
        return spec_from_message(version.spec), version.size

    @property
    def _subject(self) -> tuple[str, str | None]:
        return self._container, self._name

    @property
    def _label(self) -> str:
        return f"the mirror of {label(self._kind, self._container, self._name)}"

    @property
    def _is_mapped(self) -> bool:
        return self._state[1] is not None

    def _check_open(self) -> None:
        if self._is_closed:
            raise NotFoundError(f"{self._label} was closed", Reason.CLOSED)

    def _move_to(
        self,
        describe: Callable[[], Description],
        timeout: float | None,
        progress: ProgressOption,
        unless: str = "",
    ) -> None:
        """Opens the version that `describe` gives, unless its uid is `unless`."""
        missed = ""
        while (version := describe()).uid != unless:
            try:
                self._check_mirrorable(version)
                with showing(progress, "Mirroring", self._name) as counted:
                    self._state = version, self._open(version, timeout, counted, reread=True)
            except TensorTableError as error:
                # A publish may have freed this version between the two calls.
                if error.reason != Reason.RESOURCE_NOT_FOUND or version.uid == missed:
                    raise error.about(self._label) from None
                missed = version.uid
            else:
                self._cache(version).clean_up()
                return

    def _check_mirrorable(self, version: Description) -> None:
        spec = spec_from_message(version.spec)
        spec.check_kind(self._kind)
        if spec.mutable:
            raise FailedPreconditionError(
                "only a static resource can be mirrored, and this one is mutable", Reason.MUTABLE
            )
        if version.damage:
            raise DataLossError(version.damage, Reason.DAMAGED)
        if not version.initialized:
            raise FailedPreconditionError("it has not been initialized yet", Reason.NOT_INITIALIZED)

    def _cache(self, version: Description) -> Cache:
        # Here, so that the rest of the client imports where there is no fcntl.
        from tensortable._mirrors.cache import Cache, default_directory

        directory = self._cache_dir or default_directory().expanduser()
        # A private resource has no successor, so its uid stands for its name.
        origin = (self._session.settings.address, self._container, self._name or version.uid)
        return Cache(directory, ascii(origin), Version(version))

    def _open(
        self, version: Description, timeout: float | None, counted: Progress, *, reread: bool
    ) -> _Mapped:
        def fetch(folder: Path) -> None:
            self._session.begin(timeout).call(download(Version(version), folder, counted)).commit()

        files = self._cache(version).open(fetch, self._session.seconds(timeout), reread=reread)
        return _Mapped(files, Resolved.of(version, None))

    def _open_here(self, timeout: float | None) -> _Mapped:
        """The mapped copy, which an unpickled mirror opens at its first read."""
        state = self._state
        version, copy = state
        if copy is None:
            self._check_open()
            with about(self._label):
                copy = self._open(version, timeout, Progress(), reread=False)
            if self._state is state:
                self._state = version, copy
        return copy

    def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        """Runs the server's own prepared read on the copy."""
        copy = self._state[1] or self._open_here(timeout)
        contents, strict = copy.files.contents, self._strict
        try:
            bound = reads.bind(copy.resolved, operation, options, arrays, out, strict)
            cursor = bound.prepared.read.open(contents, *bound.arrays)
            answer, start = bound.new_answer(), 0
            # Rows that are then copied into the result are read a piece at a time.
            is_whole = contents.spec.is_plain_numbers and out is None
            max_bytes = sys.maxsize if is_whole else ATOMIC_BYTES if out is None else PART_BYTES
            while True:
                piece = cursor.piece(start, max_bytes)
                answer.add(piece.arrays, is_new=True)
                if (start := piece.stop) >= cursor.count:
                    return reads.result_of(answer)
        except TensorTableError as error:
            raise error.about(self._label) from None

    def _top_k(self, given: tuple[Any, ...], timeout: float | None) -> tuple[Numbers, Numbers]:
        """Runs the server's own search on the copy, in the calling thread."""
        contents = self._open_here(timeout).files.contents
        obey_cancellation(deadline := Deadline(self._session.seconds(timeout)))

        def check_time() -> None:
            if deadline.has_passed:
                message = f"the search was not over after {deadline.timeout:g} s"
                raise DeadlineExceededError(message, Reason.TIMED_OUT)

        with about(self._label):
            run = partial(run_search, contents=contents, between_steps=check_time)
            return TopK(*given).answer(contents.spec, run, strict=self._strict)


class TableMirror(Mirror, TableReads):
    """Made by `Table.mirror`. Its reads are the table's, and give the same answers."""

    def export(self, *, timeout: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        table = self._open_here(timeout).files.contents
        keys, values = exported(table.spec, _parts(table), table.size)
        return keys, values

    def export_arrow(self, *, timeout: float | None = None) -> Any:
        table = self._open_here(timeout).files.contents
        return exported_as_arrow(table.spec, _parts(table))

    def scan(
        self, batch_rows: int = 65536, *, timeout: float | None = None
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        batch_rows = checked_integer(batch_rows, "batch_rows", least=1)
        table = self._open_here(timeout).files.contents
        return in_batches(table.spec, _parts(table), table.size, batch_rows)

    def _open_parts(self, timeout: float | None) -> tuple[Spec, Iterator[list[Array]]]:
        table = self._open_here(timeout).files.contents
        return table.spec, _parts(table)


class EmbeddingMirror(Mirror, EmbeddingReads):
    """Made by `Embedding.mirror`. Its reads are the embedding's, and give the same answers."""

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        matrix = self._open_here(timeout).files.contents
        return exported(matrix.spec, _parts(matrix), matrix.size)[0]


def _parts(contents: RowContents) -> Iterator[list[Array]]:
    scan = Scan(contents)
    return (as_read(contents.spec, piece.arrays) for piece in scan.pieces(scan.piece_bytes))


def _checked_directory(given: object) -> Path:
    if isinstance(given, str | os.PathLike) and given != "" and "\0" not in str(given):
        with contextlib.suppress(RuntimeError, TypeError):
            return Path(given).expanduser().absolute()
    raise bad_argument("cache_dir", "a path", given)
