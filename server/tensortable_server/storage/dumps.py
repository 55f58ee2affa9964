"""Writes a resource's folder from a dump, and reads a folder as one."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Shape, run_bytes
from tensortable_core.dumps import Dump, joined_bytes
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import Column, rows_within, typical_row_bytes
from tensortable_core.kernels.contents import Contents, contents_from
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import MapContents, unmetered
from tensortable_core.limits import MIB
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.map_encoding import decode_map, encode_map
from tensortable_server.receipts import Receipts
from tensortable_server.storage.journal import Journal
from tensortable_server.storage.manifest import MANIFEST, read_manifest
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.snapshots import map_rows

# A larger index is built in a mapped file, which is slower.
_MAX_INDEX_BYTES = 256 * MIB


def write_dump(files: ResourceFiles, dump: Dump) -> int:
    """Stores the contents in a new folder, as a lone server would, and gives their size."""
    spec = dump.spec
    if dump.parts is None:
        files.store(None, None, [], 0)
        return 0
    if spec.kind is Kind.MAP:
        entries = decode_map(memoryview(joined_bytes(dump.parts())))
        contents = MapContents.from_entries(entries, unmetered)
        files.store(contents, None, [], 0)
        return contents.size
    with closing(files.snapshot_writer()) as writer:
        state = spec.state_fields(dump.progress.settings)
        builder = ColumnsBuilder((*spec.stored_fields, *state), writer)
        for arrays in dump.parts():
            builder.append(arrays)
        # Rows that expire meanwhile are still sent, so the count is exact.
        if builder.rows != dump.size:
            raise DataLossError(f"{builder.rows:,} rows came of {dump.size:,}", Reason.DAMAGED)
        if spec.mutable:
            files.start_journal()
            # Each shard has its own horizon, and has sent no row from before it.
            snapshot = writer.finish_rows(builder, replace(dump.progress, horizon=0))
            files.install_snapshot(writer, snapshot, [])
        else:
            # No key is repeated, so the rows need no sorting by their event times.
            unsorted, space = replace(spec, event_time=""), _Spilling(files)
            rows = contents_from(unsorted, builder.finish(), builder.rows, space, Duplicates.ERROR)
            files.store(rows, writer, [], 0)
    return builder.rows


class _Spilling(Workspace):
    """Puts a large index in a scratch file, as no one machine may have the memory for it."""

    def __init__(self, files: ResourceFiles) -> None:
        super().__init__()
        self._files = files

    def zeros(self, dtype: Any, row_shape: Shape, rows: int) -> Buffer:
        nbytes = rows * np.empty(row_shape, dtype).nbytes
        if nbytes <= _MAX_INDEX_BYTES:
            return super().zeros(dtype, row_shape, rows)
        folder = self._files.path
        with self._files.volume.recoverable_errors(folder), tempfile.TemporaryFile(dir=folder) as f:
            # The zeros are written, because a full disk kills a process that fills a sparse file.
            f.writelines(bytes(min(MIB, nbytes - start)) for start in range(0, nbytes, MIB))
            f.flush()
            mapping = mmap.mmap(f.fileno(), nbytes)
        return Buffer(np.frombuffer(mapping, dtype).reshape(rows, *row_shape))


def read_dump(files: ResourceFiles, *, may_exceed_memory: bool) -> Dump:
    """Verifies a resource as a server would, but repairs nothing. Raises DataLossError."""
    if may_exceed_memory and (dump := _mapped(files)):
        return dump
    return _dump_of(files.spec, files.load(unmetered, Receipts()))


def _dump_of(spec: Spec, contents: Contents | None) -> Dump:
    if contents is None:
        return Dump(spec)
    if isinstance(contents, MapContents):
        return Dump(spec, contents.size, parts=partial(encoded_parts, contents))

    def parts() -> Iterator[list[Array]]:
        scan = Scan(contents, with_state=True)
        return (piece.arrays for piece in scan.pieces(scan.piece_bytes))

    return Dump(spec, contents.size, contents.saved_progress(), parts)


def encoded_parts(contents: MapContents) -> Iterator[list[Array]]:
    """A map's encoding, in parts of at most 1 MiB."""
    encoded = np.frombuffer(b"".join(encode_map(contents.entries())), np.uint8)
    return ([encoded[start : start + MIB]] for start in range(0, len(encoded), MIB))


def _mapped(files: ResourceFiles) -> Dump | None:
    """Mutable rows straight from their snapshot, if they are still as write_dump() left them."""
    spec, uid = files.spec, files.manifest.uid
    if not spec.mutable or spec.kind is Kind.MAP:
        return None
    manifest = read_manifest(files.path / MANIFEST, uid)
    snapshot, journals = manifest.snapshot, manifest.journals
    # A server may have run on the backup since.
    if snapshot is None or snapshot.progress.horizon or not journals:
        return None
    if any(any(Journal(files.volume, files.path / name, uid).replay()) for name in journals):
        return None
    if (mapped := map_rows(files.path, spec, snapshot)) is None:
        return None
    columns, progress = mapped
    return Dump(spec, snapshot.rows, progress, partial(_runs, columns, snapshot.rows))


def _runs(columns: list[Column], count: int) -> Iterator[list[Array]]:
    nbytes, start = run_bytes(MIB, len(columns)), 0
    step = max(nbytes // typical_row_bytes(columns, count), 1)
    while True:
        rows = np.arange(start, min(start + step, count))
        rows = rows[: rows_within(nbytes, columns, rows)]
        yield [column.take(rows) for column in columns]
        if (start := start + len(rows)) == count:
            return
