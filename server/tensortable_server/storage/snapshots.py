"""Reading a snapshot back into contents."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tensortable_core.arrays import raw_bytes
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import Workspace, buffer_layouts
from tensortable_core.kernels.columns import Column
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.index import BLOCK
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.stored import NextArray, contents_type, open_columns, open_static
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents, Meter
from tensortable_core.limits import MAX_ELEMENTS
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.map_encoding import decode_map
from tensortable_server.storage.array_files import ArrayReader
from tensortable_server.storage.manifest import MANIFEST, Snapshot
from tensortable_server.storage.volume import damaged

_READERS = 2


def open_snapshot(directory: Path, spec: Spec, snapshot: Snapshot, meter: Meter) -> Contents:
    readers = [ArrayReader(directory, file) for file in snapshot.arrays]
    try:
        spec.check_settings(snapshot.progress.settings)
    except InvalidArgumentError as error:
        raise damaged(directory / MANIFEST, f"does not describe a {spec}: {error}") from None
    if len(readers) != _array_count(spec, snapshot) or snapshot.rows > MAX_ELEMENTS:
        raise damaged(directory / MANIFEST, f"does not describe a {spec}")
    if spec.kind is Kind.MAP:
        return _open_map(readers[0], meter)
    if spec.mutable:
        return _load_rows(directory, spec, snapshot, readers)
    for reader in readers:
        reader.verify()
    contents = map_snapshot(directory, spec, snapshot)
    _check_columns(directory, contents.columns)
    if isinstance(contents, TableContents):
        _check_index(readers[-2], contents)
    return contents


def _fields(spec: Spec, snapshot: Snapshot) -> tuple[Field, ...]:
    return spec.stored_fields + spec.state_fields(snapshot.progress.settings)


def _load_rows(
    directory: Path, spec: Spec, snapshot: Snapshot, readers: list[ArrayReader]
) -> Contents:
    rows, width = snapshot.rows, len(spec.stored_fields)
    columns = open_columns(
        _fields(spec, snapshot), rows, _each_in_turn(readers, ArrayReader.allocate)
    )
    remaining = iter(readers)
    # The index is built from the keys while other threads read the numbers beside them.
    with ThreadPoolExecutor(_READERS) as meanwhile:
        later = []
        for column in columns:
            for buffer in column.buffers:
                if column is columns[0] or column.field.dtype.is_string:
                    next(remaining).read_into(buffer)
                else:
                    read = partial(next(remaining).read_into, buffer, shares=_READERS)
                    later += [meanwhile.submit(read, share) for share in range(_READERS)]
        _check_columns(directory, columns)
        contents = contents_type(spec).from_columns(spec, columns[:width], rows, Workspace())
        contents.resume(snapshot.progress, Workspace(), columns[width:])
        for reading in later:
            reading.result()
    return contents


def map_snapshot(directory: Path, spec: Spec, snapshot: Snapshot) -> TableContents | MatrixContents:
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
    return sum(len(buffer_layouts(field)) for field in _fields(spec, snapshot)) + 2 * has_index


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
