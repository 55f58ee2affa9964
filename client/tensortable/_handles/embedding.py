"""The handle of an embedding."""

from __future__ import annotations

import os
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import Keep
from tensortable._handles.rows import RowHandle
from tensortable._mirrors.mirror import EmbeddingMirror
from tensortable._mirrors.sources import open_source
from tensortable._mirrors.subjects import Subject
from tensortable._operations import scans, writes
from tensortable._progress import ProgressOption
from tensortable._reading import EmbeddingReads
from tensortable._tracing import traced_methods
from tensortable_core.optimizers import Optimizer


@traced_methods
class Embedding(RowHandle, EmbeddingReads):
    """A dense matrix, addressed by row number. An id outside it raises InvalidArgumentError."""

    # Named here so that it is traced as one call.
    head = EmbeddingReads.head

    def update(self, ids: ArrayLike, rows: ArrayLike, *, timeout: float | None = None) -> None:
        """Overwrites rows, atomically up to 64 MiB. The last of a repeated id wins."""
        self._attempt(timeout, writes.update, ids, rows)

    def add(self, ids: ArrayLike, deltas: ArrayLike, *, timeout: float | None = None) -> None:
        """Adds to the rows, atomically up to 64 MiB. Repeats are summed first.

        A result that overflows or is not finite raises InvalidArgumentError.
        """
        self._attempt(timeout, writes.add, ids, deltas)

    def apply_gradients(
        self,
        ids: ArrayLike,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """One atomic step of the optimizer, which moves only these rows. Repeats are summed first.

        `lr` replaces the optimizer's for this step. A result that is not finite is refused.
        """
        self._attempt(timeout, writes.apply_gradients, ids, gradients, lr)

    def configure(
        self,
        *,
        optimizer: Optimizer | Keep | None = Keep.KEEP,
        replicas: int | Keep = Keep.KEEP,
        timeout: float | None = None,
    ) -> None:
        """Changes the optimizer or the count of replicas, as `Table.configure` does."""
        self._attempt(timeout, writes.configure, replicas=replicas, optimizer=optimizer)

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        """The whole matrix."""
        return self._attempt(timeout, scans.export)[0]

    def mirror(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        live: bool = False,
        max_staleness: float | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> EmbeddingMirror:
        """A local, memory-mapped copy, as from `Table.mirror`."""
        subject = Subject.of(self._session, self._target, cache_dir)
        return EmbeddingMirror(open_source(subject, live, max_staleness, progress, timeout))
