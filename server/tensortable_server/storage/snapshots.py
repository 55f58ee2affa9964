"""Reading a snapshot back into contents."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensortable_core.arrays import raw_bytes
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import Workspace, buffer_layouts
from tensortable_core.kernels.columns import Column, column_from
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.index import BLOCK, Index
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents, Meter
from tensortable_core.limits import MAX_ELEMENTS
from tensortable_core.spec import Field, Kind, Spec
from tensortable_core.wire.map_encoding import decode_map
from tensortable_server.storage.array_files import ArrayReader
from tensortable_server.storage.manifest import MANIFEST, Snapshot
from tensortable_server.storage.volume import damaged


def open_snapshot(directory: Path, spec: Spec, snapshot: Snapshot, meter: Meter) -> Contents:
    readers = [ArrayReader(directory, file) for file in snapshot.arrays]
    if len(readers) != _array_count(spec) or snapshot.rows > MAX_ELEMENTS:
        raise damaged(directory / MANIFEST, f"does not describe a {spec}")
    if spec.kind is Kind.MAP:
        return _open_map(readers[0], meter)
    if spec.mutable:
        columns = _columns(spec, iter(readers), snapshot.rows)
        _check_columns(directory, columns)
        kind = TableContents if spec.kind is Kind.TABLE else MatrixContents
        return kind.from_columns(spec, columns, snapshot.rows, Workspace())
    for reader in readers:
        reader.verify()
    contents = map_snapshot(directory, spec, snapshot)
    _check_columns(directory, contents.columns)
    if isinstance(contents, TableContents):
        _check_index(readers[-2], contents)
    return contents


def map_snapshot(directory: Path, spec: Spec, snapshot: Snapshot) -> TableContents | MatrixContents:
    """Static contents over files that are known to be sound."""
    readers = (ArrayReader(directory, file) for file in snapshot.arrays)
    columns = _columns(spec, readers, snapshot.rows)
    if spec.kind is Kind.EMBEDDING:
        return MatrixContents(spec, columns[0], snapshot.rows)
    index = Index(next(readers).map(np.int64, (2,), None).array)
    is_live = next(readers).map(np.bool_, (), snapshot.rows)
    size = int(np.count_nonzero(is_live.array))
    return TableContents(spec, columns, index, snapshot.seed, is_live, size)


def _array_count(spec: Spec) -> int:
    if spec.kind is Kind.MAP:
        return 1
    has_index = spec.kind is Kind.TABLE and not spec.mutable
    return sum(len(buffer_layouts(field)) for field in spec.stored_fields) + 2 * has_index


def _columns(spec: Spec, readers: Iterator[ArrayReader], rows: int) -> list[Column]:
    def buffers(field: Field) -> Iterator[Buffer]:
        counts = [rows * field.width, None] if field.dtype.is_string else [rows]
        for layout, count in zip(buffer_layouts(field), counts, strict=True):
            reader = next(readers)
            yield reader.load(*layout, count) if spec.mutable else reader.map(*layout, count)

    return [column_from(field, list(buffers(field))) for field in spec.stored_fields]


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
