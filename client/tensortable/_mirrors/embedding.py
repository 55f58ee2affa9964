"""The mirror of an embedding."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, NDArray

from tensortable._arrays.inputs import to_integers
from tensortable._mirrors.mirror import Mirror, collect
from tensortable._plans.reads import checked_norm
from tensortable._values import CombinerName
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.reads import Cursor, Lookup
from tensortable_core.kernels.scans import Scan


class EmbeddingMirror(Mirror):
    """Made by `Embedding.mirror`. Its reads are the embedding's, and give the same answers."""

    def lookup(
        self, ids: ArrayLike, *, max_norm: float | None = None, timeout: float | None = None
    ) -> NDArray[Any]:
        def reading(matrix: MatrixContents) -> Cursor:
            return Lookup(matrix.spec, checked_norm(max_norm)).open(matrix, to_integers(ids, "ids"))

        return self._read(reading, timeout)[0]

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
        return self._pool(
            ids,
            offsets,
            timeout,
            combiner=combiner,
            weights=weights,
            max_norm=max_norm,
            padding_id=padding_id,
        )

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        matrix = self._contents(timeout)
        return collect(Scan(matrix), [matrix.spec.fields], matrix.size)[0].result()
