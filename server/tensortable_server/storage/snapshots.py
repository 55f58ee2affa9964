"""Writes contents as a snapshot, and reads a snapshot back into contents."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensortable_core.arrays import Numbers, Shape, raw_bytes
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace, buffer_layouts
from tensortable_core.kernels.columns import Column
from tensortable_core.kernels.contents import (
    Contents,
    NextArray,
    contents_from,
    index_arrays,
    open_columns,
    open_static,
    seed_of,
    with_added_fields,
)
from tensortable_core.kernels.index import BLOCK
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import Entry, MapContents, Meter
from tensortable_core.limits import MAX_ELEMENTS, MIB
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.map_encoding import decode_map, encode_map
from tensortable_server.storage.array_files import ArrayReader, ArrayWriter
from tensortable_server.storage.manifest import MANIFEST, Snapshot
from tensortable_server.storage.volume import Volume, damaged

_READERS = 2


class SnapshotWriter(Workspace):
    """Writes a snapshot's array files, which count for nothing until a manifest names them.

    As a workspace it puts columns in those files, so static contents may be larger than memory.
    """

    def __init__(
        self, volume: Volume, new_path: Callable[[], Path], reserve: Callable[[int], None]
    ) -> None:
        super().__init__(reserve)
        self._volume, self._new_path = volume, new_path
        self._writers: list[ArrayWriter] = []
        # The files that close() removes. Installing the snapshot empties this list.
        self.paths: list[Path] = []

    def sink(self, dtype: Any, row_shape: Shape) -> ArrayWriter:
        # A bound method would make a reference cycle, which `serve` is slow to collect.
        paths, new_path = self.paths, self._new_path

        def claim_path() -> Path:
            paths.append(new_path())
            return paths[-1]

        self._writers.append(ArrayWriter(self._volume, claim_path, dtype, row_shape))
        return self._writers[-1]

    def _seal(self, rows: int = 0, seed: int = 0) -> Snapshot:
        return Snapshot(tuple(writer.seal() for writer in self._writers), rows, seed)

    def write(self, contents: Contents) -> Snapshot:
        """Writes contents that do not change meanwhile."""
        if isinstance(contents, MapContents):
            return self.write_map(contents.entries())
        if contents.spec.mutable:
            return self.finish_rows(contents.copy_to(self), contents.saved_progress())
        return self._write_static(contents)

    def finish_rows(self, builder: ColumnsBuilder, progress: Progress) -> Snapshot:
        """Ends a mutable resource's snapshot, whose rows were appended to a builder on this."""
        if progress.settings.admit_after:
            self.sink(np.uint8, ()).append(np.frombuffer(progress.waiting, np.uint8))
        return replace(self._seal(builder.rows), progress=replace(progress, waiting=b""))

    def _write_static(self, contents: RowContents) -> Snapshot:
        """Writes the arrays as they are, index included, so that they only need mapping."""
        arrays: list[Numbers] = []
        # If the contents were built on this writer, their columns are in its files already.
        if not self._writers:
            arrays += [buffer.array for column in contents.columns for buffer in column.buffers]
        for array in arrays + index_arrays(contents):
            self.sink(array.dtype, array.shape[1:]).append(array)
        return self._seal(contents.end, seed_of(contents))

    def write_map(self, entries: Iterable[Entry]) -> Snapshot:
        """Writes a map's encoding as one array, joining small pieces into larger writes."""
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
        """Removes the files, unless they were installed."""
        for writer in self._writers:
            writer.close()
        while self.paths:
            self._volume.remove(self.paths.pop())


def open_snapshot(directory: Path, spec: Spec, snapshot: Snapshot, meter: Meter) -> Contents:
    """Verifies a snapshot, and loads it if it is mutable or maps it if it is static."""
    readers = [ArrayReader(directory, file) for file in snapshot.arrays]
    try:
        spec.check_settings(snapshot.progress.settings)
    except InvalidArgumentError as error:
        raise damaged(directory / MANIFEST, f"does not describe a {spec}: {error}") from None
    current, spec = spec, _spec_when_written(spec, snapshot)
    if len(readers) != _array_count(spec, snapshot) or snapshot.rows > MAX_ELEMENTS:
        raise damaged(directory / MANIFEST, f"does not describe a {spec}")
    if spec.kind is Kind.MAP:
        return _open_map(readers[0], meter)
    if spec.mutable:
        try:
            loaded = _load_rows(directory, spec, snapshot, readers)
        except InvalidArgumentError as error:
            raise damaged(directory / MANIFEST, f"does not describe a {spec}: {error}") from None
        return with_added_fields(loaded, current, Workspace())
    for reader in readers:
        reader.verify()
    contents = map_snapshot(directory, spec, snapshot)
    _check_columns(directory, contents.columns)
    if isinstance(contents, TableContents):
        _check_index(readers[-2], contents)
    return contents


def _spec_when_written(spec: Spec, snapshot: Snapshot) -> Spec:
    """The specification without the last fields, if the snapshot has too few arrays for them."""
    count, lacking = len(spec.fields), _array_count(spec, snapshot) - len(snapshot.arrays)
    while spec.mutable and count and lacking > 0:
        count -= 1
        lacking -= len(buffer_layouts(spec.fields[count]))
    return spec.before_adding_fields(count)


def _fields(spec: Spec, snapshot: Snapshot) -> tuple[Field, ...]:
    return spec.stored_fields + spec.state_fields(snapshot.progress.settings)


def _load_rows(
    directory: Path, spec: Spec, snapshot: Snapshot, readers: list[ArrayReader]
) -> Contents:
    """Reads a mutable resource's arrays into memory, and indexes them."""
    rows, width = snapshot.rows, len(spec.stored_fields)
    columns = open_columns(
        _fields(spec, snapshot), rows, _each_in_turn(readers, ArrayReader.allocate)
    )
    remaining = iter(readers)
    # The index is built from the keys and any event times, while other threads read the numbers.
    indexed = columns[:1] + ([columns[1 + spec.event_field_number]] if spec.event_time else [])
    with ThreadPoolExecutor(_READERS) as threads:
        later = []
        for column in columns:
            for buffer in column.buffers:
                if column in indexed or column.field.dtype.is_string:
                    next(remaining).read_into(buffer)
                else:
                    read = partial(next(remaining).read_into, buffer, shares=_READERS)
                    later += [threads.submit(read, share) for share in range(_READERS)]
        _check_columns(directory, columns)
        contents = contents_from(spec, columns[:width], rows, Workspace())
        progress = snapshot.progress
        if progress.settings.admit_after:
            readers[-1].verify()
            progress = replace(
                progress, waiting=readers[-1].map(np.uint8, (), None).array.tobytes()
            )
        contents.resume(progress, Workspace(), columns[width:])
        for reading in later:
            reading.result()
    return contents


def map_rows(
    directory: Path, spec: Spec, snapshot: Snapshot
) -> tuple[list[Column], Progress] | None:
    """Verifies and maps a mutable snapshot's columns, with no index. None if it lacks a field."""
    readers, progress = [ArrayReader(directory, it) for it in snapshot.arrays], snapshot.progress
    if len(readers) != _array_count(spec, snapshot):
        return None
    for reader in readers:
        reader.verify()
    arrays = _each_in_turn(readers, ArrayReader.map)
    columns = open_columns(_fields(spec, snapshot), snapshot.rows, arrays)
    _check_columns(directory, columns)
    if progress.settings.admit_after:
        progress = replace(progress, waiting=arrays(np.uint8, (), None).array.tobytes())
    return columns, progress


def map_snapshot(directory: Path, spec: Spec, snapshot: Snapshot) -> RowContents:
    """Static contents over files that are known to be sound."""
    readers = [ArrayReader(directory, file) for file in snapshot.arrays]
    return open_static(spec, snapshot.rows, snapshot.seed, _each_in_turn(readers, ArrayReader.map))


def _each_in_turn(readers: list[ArrayReader], read: Callable[..., Buffer]) -> NextArray:
    remaining = iter(readers)
    return lambda *layout: read(next(remaining), *layout)


def _array_count(spec: Spec, snapshot: Snapshot) -> int:
    if spec.kind is Kind.MAP:
        return 1
    has_index = spec.kind is Kind.TABLE and not spec.mutable
    others = 2 * has_index + bool(snapshot.progress.settings.admit_after)
    return sum(len(buffer_layouts(field)) for field in _fields(spec, snapshot)) + others


def _open_map(reader: ArrayReader, meter: Meter) -> MapContents:
    reader.verify()
    encoded = raw_bytes(reader.map(np.uint8, (), None).array)
    try:
        return MapContents.from_entries(decode_map(encoded, meter), meter)
    except InvalidArgumentError as error:
        raise damaged(reader.path, f"makes no sense: {error}") from None


# Checksums show that files are as they were written. These two show that what was written cannot
# send a kernel out of bounds or round in circles.


def _check_columns(directory: Path, columns: list[Column]) -> None:
    """Raises unless every stored string lies inside its heap."""
    for column in columns:
        if not column.field.dtype.is_string:
            continue
        spans, heap = (buffer.array for buffer in column.buffers)
        for start in range(0, max(len(spans), 1), BLOCK):
            starts, lengths = spans[start : start + BLOCK].T
            is_inside = (starts >= 0) & (starts < len(heap)) & (lengths >= 0)
            if not len(heap) or not np.all(is_inside & (lengths <= 8 * (len(heap) - starts))):
                raise damaged(directory / MANIFEST, "names strings that lie outside their file")


def _check_index(reader: ArrayReader, table: TableContents) -> None:
    marks = table.index.slots[:, 1]
    is_sound = len(marks) > 1 and len(marks).bit_count() == 1
    if not (is_sound and marks.min() == 0 and marks.max() <= table.end):
        raise damaged(reader.path, "is not an index of its table")
