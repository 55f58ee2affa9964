"""The mirror of an embedding."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from tensortable._mirrors.mirror import Mirror, collect
from tensortable._reading import EmbeddingReads
from tensortable_core.kernels.scans import Scan


class EmbeddingMirror(Mirror, EmbeddingReads):
    """Made by `Embedding.mirror`. Its reads are the embedding's, and give the same answers."""

    def export(self, *, timeout: float | None = None) -> NDArray[Any]:
        matrix = self._contents(timeout)
        return collect(Scan(matrix), [matrix.spec.fields], matrix.size)[0].result()
