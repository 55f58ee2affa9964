"""One copy's files: an array in each, and a record that is written last and vouches for them."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tensortable._mirrors.mappings import Memory, map_shared, map_with_room, view
from tensortable._progress import Progress
from tensortable._transport.calls import Call, streamed
from tensortable._transport.scans import check_checksum, check_row_count, scanned_arrays
from tensortable_core.arrays import Numbers, Shape, raw_bytes
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.contents import contents_from, index_arrays, open_static, seed_of
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_from_message

# A release that lays a copy out otherwise takes another name, and downloads afresh.
_RECORD = "record-1.json"
# Whole huge pages, so that a file system which can may map the file with them.
_WRITE_BYTES = 1 << 22
# A copy has rows that may have taken a token to read.
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


class Version(NamedTuple):
    """What identifies the rows of a copy."""

    spec: Spec
    # The name of the copy's folder.
    uid: str
    identity: str

    @staticmethod
    def of(description: Description) -> Version:
        """The version of a static resource."""
        spec = spec_from_message(description.spec)
        identity = f"{spec.id} {description.contents_id} {description.size}"
        return Version(spec, description.uid, identity)


class _ArrayFile:
    """The file of one array, which a ColumnsBuilder appends to."""

    def __init__(self, path: Path, dtype: Any, row_shape: Shape) -> None:
        self._path, self._dtype, self._row_shape = path, dtype, row_shape
        self._waiting = bytearray()
        self._rows = 0
        self._digest = xxhash.xxh3_64()
        path.touch(PRIVATE_FILE)

    def append(self, rows: Numbers) -> None:
        data = raw_bytes(np.ascontiguousarray(rows))
        self._digest.update(data)
        self._rows += len(rows)
        while len(data):
            room = _WRITE_BYTES - len(self._waiting)
            self._waiting += data[:room]
            data = data[room:]
            if len(self._waiting) == _WRITE_BYTES:
                self._flush()

    def _flush(self, *, sync: bool = False) -> None:
        with self._path.open("ab") as file:
            file.write(self._waiting)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._waiting.clear()

    def finish(self) -> Buffer:
        self._flush(sync=True)
        return view(map_shared(self._path), self._dtype, self._row_shape, self._rows)

    def entry(self) -> dict[str, int]:
        status = self._path.stat()
        checksum = self._digest.intdigest()
        return {"nbytes": status.st_size, "modified": status.st_mtime_ns, "checksum": checksum}


class CopyWriter(Workspace):
    """Writes a copy afresh. Only the holder of the folder's download lock may make one."""

    def __init__(self, folder: Path, version: Version) -> None:
        super().__init__()
        self._folder, self._version = folder, version
        # Unlinked and never overwritten, as another process may still have them mapped.
        for path in (folder / _RECORD, *folder.glob("*.array")):
            path.unlink(missing_ok=True)
        self._files: list[_ArrayFile] = []
        self.builder = ColumnsBuilder(version.spec.stored_fields, self)

    def sink(self, dtype: Any, row_shape: Shape) -> _ArrayFile:
        self._files.append(
            _ArrayFile(_array_path(self._folder, len(self._files)), dtype, row_shape)
        )
        return self._files[-1]

    def commit(self) -> None:
        """Builds and writes the index, and then the record. A repeated key keeps its last row."""
        spec, rows = replace(self._version.spec.as_static(), event_time=""), self.builder.rows
        contents = contents_from(spec, self.builder.finish(), rows, self, Duplicates.LAST)
        for array in index_arrays(contents):
            file = self.sink(array.dtype, array.shape[1:])
            file.append(array)
            file.finish()
        arrays = [file.entry() for file in self._files]
        record = {
            "version": self._version.identity,
            "rows": rows,
            "seed": seed_of(contents),
            "arrays": arrays,
        }
        write_record(self._folder / _RECORD, record)


def download(container: str, version: Version, folder: Path, counted: Progress) -> Call[CopyWriter]:
    """The call that fills the files. It asks by uid, so no publish or retry can mix versions."""

    def write(responses: Iterable[Packet[ScanResponse]]) -> CopyWriter:
        writer = CopyWriter(folder, version)
        for response in responses:
            check_checksum(response)
            writer.builder.append(scanned_arrays(response))
            counted.done, counted.total = writer.builder.rows, response.head.size
        check_row_count(writer.builder.rows, response.head.size)
        return writer

    ref = Ref(container=container, uid=version.uid)
    request = ScanRequest(
        resource=ref,
        accepts_packed=True,
        accepts_quantized=True,
        with_checksum=True,
        large_parts=True,
    )
    return streamed(methods.SCAN, request, write)


def write_whole(path: Path, text: str) -> None:
    """Writes a small file so that no reader sees a part of it."""
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
    unfinished.touch(PRIVATE_FILE)
    try:
        unfinished.write_text(text)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_whole(path, json.dumps({**record, "checksum": _checksum_of(record)}))


def read_record(path: Path) -> dict[str, Any] | None:
    """The record, or None if it is missing or damaged."""
    try:
        record = json.loads(path.read_text())
        return record if record.pop("checksum") == _checksum_of(record) else None
    except (FileNotFoundError, ValueError, KeyError, AttributeError, TypeError):
        return None


def has_copy(folder: Path) -> bool:
    return (folder / _RECORD).exists()


def open_copy(
    folder: Path, version: Version, *, reread: bool, with_room: bool = False
) -> RowContents | None:
    """Maps the copy's files, or returns None unless a whole, sound copy is there.

    Without `reread`, a file that has not been touched since it was written is taken on trust.
    `with_room` lets this process edit and extend the arrays, which changes no file.
    """
    record = read_record(folder / _RECORD)
    if not record or record["version"] != version.identity:
        return None
    mappings: list[Memory] = []
    for number, entry in enumerate(record["arrays"]):
        path = _array_path(folder, number)
        try:
            modified = path.stat().st_mtime_ns
            mapping = map_with_room(path) if with_room else map_shared(path)
        except FileNotFoundError:
            return None
        data = memoryview(mapping.data)[: mapping.nbytes]
        is_trusted = not reread and (len(data), modified) == (entry["nbytes"], entry["modified"])
        if not is_trusted and xxhash.xxh3_64_intdigest(data) != entry["checksum"]:
            return None
        mappings.append(mapping)
    remaining = iter(mappings)
    return open_static(
        version.spec,
        record["rows"],
        record["seed"],
        lambda *layout: view(next(remaining), *layout),
    )


def _checksum_of(record: dict[str, Any]) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(record, sort_keys=True).encode())


def _array_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.array"
