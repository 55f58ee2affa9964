"""Array files: an array's bytes and nothing else, so that they can be mapped as they are."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tensortable_core.arrays import Numbers, Shape, raw_bytes
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.limits import KIB, MIB
from tensortable_server.storage.manifest import ArrayFile
from tensortable_server.storage.volume import File, Volume, damaged, reading

_BLOCK_BYTES = 4 * MIB
# Syncing as it goes keeps a long file from holding up the journals' syncs at its end.
_BLOCKS_PER_SYNC = 4
# Each mapping costs a file descriptor, which a small array is not worth.
_LEAST_MAPPED_BYTES = 256 * KIB


class ArrayWriter:
    """A Sink that writes a file."""

    def __init__(
        self, volume: Volume, new_path: Callable[[], Path], dtype: Any, row_shape: Shape
    ) -> None:
        self._volume, self._new_path = volume, new_path
        self._dtype, self._row_shape = dtype, row_shape
        self._path = Path()
        self._file: File | None = None
        self._rows = self._nbytes = 0
        self._digest = xxhash.xxh3_64()
        self._checksums: list[int] = []

    def append(self, rows: Numbers) -> None:
        self._rows += len(rows)
        data = raw_bytes(np.ascontiguousarray(rows))
        while len(data):
            if self._file is None:
                self._path = self._new_path()
                self._file = self._volume.open(self._path, create=True)
            room = _BLOCK_BYTES - self._nbytes % _BLOCK_BYTES
            piece, data = data[:room], data[room:]
            self._file.write(self._nbytes, [piece])
            self._digest.update(piece)
            self._nbytes += len(piece)
            if len(piece) == room:
                self._end_block()
                if len(self._checksums) % _BLOCKS_PER_SYNC == 0:
                    self._file.sync()

    def _end_block(self) -> None:
        self._checksums.append(self._digest.intdigest())
        self._digest.reset()

    def seal(self) -> ArrayFile:
        """Syncs and closes the file, and gives its entry for the manifest."""
        if self._file:
            if self._nbytes % _BLOCK_BYTES:
                self._end_block()
            self._file.sync()
            self.close()
        return ArrayFile(self._path.name, self._nbytes, tuple(self._checksums))

    def finish(self) -> Buffer:
        shape = (self._rows, *self._row_shape)
        return Buffer(_mapped(self._path, self.seal().nbytes, self._dtype, shape))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class ArrayReader:
    """Verifies, loads or maps one array file."""

    def __init__(self, directory: Path, file: ArrayFile) -> None:
        self._file = file
        self.path = directory / file.name

    def _shape(self, dtype: Any, row_shape: Shape, rows: int | None) -> Shape:
        row_bytes = np.dtype(dtype).itemsize * math.prod(row_shape)
        rows = self._file.nbytes // row_bytes if rows is None else rows
        if rows * row_bytes != self._file.nbytes:
            raise damaged(self.path, f"does not hold {rows:,} rows of {row_bytes:,} bytes")
        self._check_size()
        return (rows, *row_shape)

    def _check_size(self) -> None:
        expected = self._file.nbytes
        with reading(self.path):
            if expected and (size := self.path.stat().st_size) != expected:
                raise damaged(self.path, f"has {size:,} bytes instead of {expected:,}")
        if len(self._file.checksums) != -(-expected // _BLOCK_BYTES):
            raise damaged(self.path, "has the wrong number of checksums in its manifest")

    def _read_blocks(
        self, destination: Callable[[slice], memoryview], first: int = 0, step: int = 1
    ) -> None:
        """Reads every `step`th block into what `destination` gives for it, and verifies it."""
        if not self._file.nbytes:
            return
        with reading(self.path), self.path.open("rb") as file:
            for number, checksum in list(enumerate(self._file.checksums))[first::step]:
                start = file.seek(number * _BLOCK_BYTES)
                block = destination(slice(start, min(start + _BLOCK_BYTES, self._file.nbytes)))
                if (
                    file.readinto(block) != len(block)
                    or xxhash.xxh3_64_intdigest(block) != checksum
                ):
                    raise damaged(self.path, f"fails its checksum in the block at byte {start:,}")

    def verify(self) -> None:
        self._check_size()
        scratch = memoryview(bytearray(min(_BLOCK_BYTES, self._file.nbytes)))
        self._read_blocks(lambda span: scratch[: span.stop - span.start])

    def allocate(self, dtype: Any, row_shape: Shape, rows: int | None) -> Buffer:
        """Makes room for the array. With `rows` None, the file's size gives their number."""
        return Buffer.zeros(dtype, row_shape, self._shape(dtype, row_shape, rows)[0])

    def read_into(self, buffer: Buffer, share: int = 0, shares: int = 1) -> None:
        """Reads and verifies the array. Threads may each take a share of the blocks."""
        self._read_blocks(raw_bytes(buffer.array).__getitem__, share, shares)

    def map(self, dtype: Any, row_shape: Shape, rows: int | None) -> Buffer:
        """A read-only view of the file. Call verify() first, unless it was just written."""
        shape = self._shape(dtype, row_shape, rows)
        return Buffer(_mapped(self.path, self._file.nbytes, dtype, shape))


def unmapped_bytes(file: ArrayFile) -> int:
    """The memory that the array takes when it is opened with map()."""
    return file.nbytes if file.nbytes < _LEAST_MAPPED_BYTES else 0


def _mapped(path: Path, nbytes: int, dtype: Any, shape: Shape) -> Numbers:
    if not nbytes:
        return np.zeros(shape, dtype)
    with reading(path), path.open("rb") as file:
        if nbytes < _LEAST_MAPPED_BYTES:
            return np.frombuffer(file.read(), dtype).reshape(shape)
        mapping = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, dtype).reshape(shape)
