"""Writing a snapshot: new array files, which count for nothing until a manifest names them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensortable_core.arrays import Numbers, Shape
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.stored import index_arrays, seed_of
from tensortable_core.kernels.tensor_map import Entry, MapContents
from tensortable_core.limits import MIB
from tensortable_core.settings import Progress
from tensortable_core.wire.map_encoding import encode_map
from tensortable_server.storage.array_files import ArrayWriter
from tensortable_server.storage.manifest import Snapshot
from tensortable_server.storage.volume import Volume


class Draft(Workspace):
    """A workspace whose columns go to files, so that static contents may be larger than memory."""

    def __init__(
        self, volume: Volume, new_path: Callable[[], Path], reserve: Callable[[int], None]
    ) -> None:
        super().__init__(reserve)
        self._volume, self._new_path = volume, new_path
        self._writers: list[ArrayWriter] = []
        self.paths: list[Path] = []

    def sink(self, dtype: Any, row_shape: Shape) -> ArrayWriter:
        self._writers.append(ArrayWriter(self._volume, self._claim_path, dtype, row_shape))
        return self._writers[-1]

    def _claim_path(self) -> Path:
        self.paths.append(self._new_path())
        return self.paths[-1]

    def _seal(self, rows: int = 0, seed: int = 0) -> Snapshot:
        return Snapshot(tuple(writer.seal() for writer in self._writers), rows, seed)

    def of(self, contents: Contents) -> Snapshot:
        """Of contents that do not change meanwhile."""
        if isinstance(contents, MapContents):
            return self.of_map(contents.entries())
        assert isinstance(contents, RowContents)
        if contents.spec.mutable:
            return self.of_rows(contents.copy_to(self), contents.progress)
        return self._of_static(contents)

    def of_rows(self, builder: ColumnsBuilder, progress: Progress) -> Snapshot:
        """For a mutable resource: the live rows that were appended to a builder in this draft."""
        return replace(self._seal(builder.rows), progress=progress)

    def _of_static(self, contents: RowContents) -> Snapshot:
        """The arrays just as they are, index included, so that they only need mapping."""
        arrays: list[Numbers] = []
        # Unless the contents were built here, and their columns are these files already.
        if not self._writers:
            arrays += [buffer.array for column in contents.columns for buffer in column.buffers]
        for array in arrays + index_arrays(contents):
            self.sink(array.dtype, array.shape[1:]).append(array)
        return self._seal(contents.end, seed_of(contents))

    def of_map(self, entries: Iterable[Entry]) -> Snapshot:
        writer, waiting = self.sink(np.uint8, ()), bytearray()
        for piece in encode_map(entries):
            if len(waiting) + len(piece) > MIB:
                writer.append(np.frombuffer(bytes(waiting), np.uint8))
                waiting.clear()
            if len(piece) > MIB:
                writer.append(np.frombuffer(piece, np.uint8))
            else:
                waiting += piece
        writer.append(np.frombuffer(bytes(waiting), np.uint8))
        return self._seal()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()
