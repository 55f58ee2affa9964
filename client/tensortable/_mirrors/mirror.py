"""The mirrors, which run the server's kernels on a local copy."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.outputs import exported, exported_as_arrow, in_batches
from tensortable._errors import about
from tensortable._mirrors.sources import Source
from tensortable._operations import reads
from tensortable._operations.searches import TopK
from tensortable._progress import ProgressOption
from tensortable._reading import EmbeddingReads, TableReads
from tensortable._tracing import traced
from tensortable._transport.deadlines import Deadline, obey_cancellation
from tensortable._values import ResourceInfo, info_from
from tensortable.display import types_of
from tensortable_core.arrays import Array, Numbers
from tensortable_core.errors import DeadlineExceededError, Reason, TensorTableError
from tensortable_core.kernels.copies import as_read
from tensortable_core.kernels.matches import Ranking
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.search import Search
from tensortable_core.kernels.sweeps import run_search
from tensortable_core.limits import ATOMIC_BYTES, PART_BYTES
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.reads import ReadOperation
from tensortable_core.wire.specs import spec_from_message

# A read of more keys runs beside other reads, which repays its slower lock.
_SHORT_READ_KEYS = 4096


class Mirror:
    """A local, memory-mapped copy of a table or an embedding. Its reads make no call.

    A live one follows every write and publish. Any other has one version of a static resource.
    It is thread-safe and survives fork. It pickles as a reference to the copy, which all the
    processes of a host share. Once it is open in a process, only `top_k` can time out.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._session = source.subject.session
        self._strict = self._session.settings.strict

    @property
    def name(self) -> str | None:
        return self._source.subject.name

    @property
    def container(self) -> str:
        return self._source.subject.container

    @property
    def lag(self) -> float:
        """It has every write and publish that was acknowledged more than this many seconds ago."""
        return self._source.lag

    @property
    def error(self) -> TensorTableError | None:
        """What keeps a live mirror from following or from saving its copy now, if anything does."""
        return self._source.error

    def size(self, *, timeout: float | None = None) -> int:
        return self._source.size(timeout)

    def info(self, *, timeout: float | None = None) -> ResourceInfo:
        """The resource's info from when it was downloaded, with the mirror's own size."""
        size, description = self.size(timeout=timeout), copy.deepcopy(self._source.description)
        description.size = size
        return info_from(description)

    @traced
    def sync(self, *, timeout: float | None = None) -> None:
        """Waits until it has every write and publish that was acknowledged before this call."""
        self._source.sync(False, timeout)

    @traced
    def refresh(self, *, progress: ProgressOption = None, timeout: float | None = None) -> bool:
        """As `sync`, and returns whether it moved to another resource during the call.

        Reads go on meanwhile. If it raises, a mirror that is not live stays as it was.
        """
        return self._source.sync(progress, timeout)

    def close(self) -> None:
        """Unmaps the copy, and lets it be cleaned up. Dropping the mirror does the same."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return type(self)(copy.copy(self._source))

    def __repr__(self) -> str:
        name, version = repr(self.name) if self.name else "(private)", self._source.description
        types = types_of(spec_from_message(version.spec), version.size)
        where = f"{name} in {self.container!r}"
        return f"<{type(self).__name__} of {where}, {types}, uid {version.uid}>"

    def _last_seen(self) -> tuple[Spec, int | None]:
        spec = spec_from_message((description := self._source.description).spec)
        return spec, None if spec.mutable and spec.kind is Kind.TABLE else description.size

    @property
    def _subject(self) -> tuple[str, str | None]:
        return self.container, self.name

    @property
    def _is_mapped(self) -> bool:
        return self._source.is_open_here

    def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        """Runs the server's own prepared read on the copy."""
        opened = self._source.copy(timeout)
        try:
            bound = reads.bind(opened.resolved, operation, options, arrays, out, self._strict)
            if (lock := opened.lock) is None:
                return _run(bound, opened.contents)
            is_short = bound.arrays[0].size <= _SHORT_READ_KEYS
            with lock.short_read() if is_short else lock.long_read():
                lock.check()
                return _run(bound, opened.contents)
        except TensorTableError as error:
            raise error.about(self._source.subject.label) from None

    def _top_k(self, given: tuple[Any, ...], timeout: float | None) -> tuple[Numbers, Numbers]:
        """Runs the server's own search on the copy, in the calling thread."""
        opened = self._source.copy(timeout)
        obey_cancellation(deadline := Deadline(self._session.seconds(timeout)))

        def check_time() -> None:
            if deadline.has_passed:
                message = f"the search was not over after {deadline.timeout:g} s"
                raise DeadlineExceededError(message, Reason.TIMED_OUT)

        def run(search: Search) -> Ranking:
            with opened.searching() as contents:
                return run_search(search, contents, check_time)

        with about(self._source.subject.label):
            return TopK(*given).answer(opened.contents.spec, run, strict=self._strict)

    def _scan(self, timeout: float | None) -> tuple[Spec, Iterator[list[Array]], int]:
        """The specification, and the parts and the count of the rows of one instant."""
        opened = self._source.copy(timeout)
        spec, (size, parts) = opened.contents.spec, opened.scan()
        return spec, map(partial(as_read, spec), parts), size


class TableMirror(Mirror, TableReads):
    """Made by `Table.mirror`. Its reads are the table's, and give the same answers."""

    def export(self, *, timeout: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        keys, values = exported(*self._scan(timeout))
        return keys, values

    def export_arrow(self, *, timeout: float | None = None) -> Any:
        return exported_as_arrow(*self._open_parts(timeout))

    def scan(
        self, batch_rows: int = 65536, *, timeout: float | None = None
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        batch_rows = checked_integer(batch_rows, "batch_rows", least=1)
        return in_batches(*self._scan(timeout), batch_rows)

    def _open_parts(self, timeout: float | None) -> tuple[Spec, Iterator[list[Array]]]:
        return self._scan(timeout)[:2]


class EmbeddingMirror(Mirror, EmbeddingReads):
    """Made by `Embedding.mirror`. Its reads are the embedding's, and give the same answers."""

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        return exported(*self._scan(timeout))[0]


def _run(bound: reads.Bound, contents: RowContents) -> Any:
    cursor, out = bound.prepared.read.open(contents, *bound.arrays), bound.out
    answer, start = bound.new_answer(), 0
    # Rows that are then copied into the result are read a piece at a time.
    is_whole = contents.spec.is_plain_numbers and out is None
    max_bytes = sys.maxsize if is_whole else ATOMIC_BYTES if out is None else PART_BYTES
    while True:
        piece = cursor.piece(start, max_bytes)
        answer.add(piece.arrays, is_new=True)
        if (start := piece.stop) >= cursor.count:
            return reads.result_of(answer)
