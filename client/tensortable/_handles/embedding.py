"""The handle of an embedding."""

from __future__ import annotations

import os
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import Keep
from tensortable._handles.copying import Copying
from tensortable._handles.saving import Saving
from tensortable._mirrors.embedding import EmbeddingMirror
from tensortable._plans import reads, scans, training, writes
from tensortable._values import CombinerName
from tensortable_core.optimizers import Optimizer


class Embedding(Copying, Saving):
    """A dense matrix, addressed by row number. An id outside it raises InvalidArgumentError."""

    def lookup(
        self, ids: ArrayLike, *, max_norm: float | None = None, timeout: float | None = None
    ) -> NDArray[Any]:
        """The rows, bit for bit, in the shape `ids.shape + matrix.shape[1:]`.

        With `max_norm`, a row whose L2 norm is above it comes back scaled down to it.
        """
        return self._read_rows(
            ids,
            "" if max_norm is None else None,
            lambda _, reach: reads.lookup(reach, ids, max_norm),
            timeout,
        )

    def pool(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        padding_id: int | None = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """One row for each bag `ids[offsets[i]:offsets[i + 1]]`, or for each row of 2-D ids.

        Rows are clipped to `max_norm`, then weighted, then combined. `padding_id` is left out of
        its bags, and an empty bag gives zeros.
        """
        return self._attempt(
            lambda _, reach: reads.pool(
                reach,
                ids,
                offsets,
                combiner=combiner,
                weights=weights,
                max_norm=max_norm,
                padding_id=padding_id,
            ).plan(),
            timeout,
        )[0]

    def update(self, ids: ArrayLike, rows: ArrayLike, *, timeout: float | None = None) -> None:
        """Overwrites rows, atomically up to 64 MiB. The last of a repeated id wins."""
        self._attempt(lambda context, reach: writes.update(context, reach, ids, rows), timeout)

    def add(self, ids: ArrayLike, deltas: ArrayLike, *, timeout: float | None = None) -> None:
        """Adds to the rows, atomically up to 64 MiB. Repeats are summed first.

        A result that overflows or is not finite raises InvalidArgumentError.
        """
        self._attempt(lambda context, reach: training.add(context, reach, ids, deltas), timeout)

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
        self._attempt(
            lambda context, reach: training.apply_gradients(context, reach, ids, gradients, lr),
            timeout,
        )

    def configure(
        self, *, optimizer: Optimizer | Keep | None = Keep.KEEP, timeout: float | None = None
    ) -> None:
        """Changes the optimizer, as `Table.configure` does."""
        self._attempt(lambda _, reach: training.configure(reach, optimizer=optimizer), timeout)

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        """The whole matrix."""
        return self._attempt(lambda _, reach: scans.export(reach), timeout)[0]

    def mirror(
        self, cache_dir: str | os.PathLike[str] | None = None, *, timeout: float | None = None
    ) -> EmbeddingMirror:
        """For a static embedding: a local, memory-mapped copy, downloaded once for the whole host.

        `cache_dir` falls back to TENSORTABLE_CACHE_DIR, then to ~/.cache/tensortable.
        """
        return EmbeddingMirror(self._session, self._target, cache_dir, timeout)
