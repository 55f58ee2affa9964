"""A journal: the changes made to one resource since a snapshot began, one record for each write.

The header says how much of the file is known to be synced. A bad or missing byte below that is
damage. Above it, it is the torn tail of writes that were never acknowledged, or what the
file held before it was reused.
"""

from __future__ import annotations

import contextlib
import struct
from array import array
from collections.abc import Iterator, Sequence
from io import BufferedReader
from pathlib import Path

import xxhash

from tensortable_core.errors import InvalidArgumentError, TensorTableError
from tensortable_core.limits import KIB
from tensortable_core.wire.codec import size_of
from tensortable_server.storage.records import Body, Record, encode_record, parse_record, pieces_of
from tensortable_server.storage.volume import Volume, damaged, reading

# Checksum, synced length.
_HEADER = struct.Struct("<QQ")
# Checksum, length of the body.
_RECORD = struct.Struct("<QQ")
_MAX_JOINED_BYTES = 64 * KIB


class Journal:
    """One journal file, which is appended to or replayed."""

    def __init__(self, volume: Volume, path: Path, uid: str, position: int = 0) -> None:
        self._volume = volume
        self.path = path
        # In every checksum, so that bytes from another file or offset never pass.
        self._identity = f"{uid}/{path.name}".encode()
        self.size = _HEADER.size
        # The position in the resource's timeline that comes before its first record.
        self.position = position
        self.records = 0
        # Where each record begins. A journal that was not replayed finds them when it is read.
        self._offsets = array("Q")
        # The time of its last record, in nanoseconds since 1970, or 0.
        self.last_write = 0

    def _checksum(self, offset: int, length: int, body: Sequence[bytes | memoryview]) -> int:
        start = self._identity + struct.pack("<QQ", offset, length)
        # Each update() gives up the GIL, and taking it back costs more than a small copy.
        if length <= _MAX_JOINED_BYTES:
            return xxhash.xxh3_64_intdigest(b"".join([start, *body]))
        digest = xxhash.xxh3_64(start)
        for piece in body:
            digest.update(piece)
        return digest.intdigest()

    def header(self) -> bytes:
        return _HEADER.pack(self._checksum(0, self.size, []), self.size)

    def create(self, spare: Path | None = None) -> None:
        """Makes the file, out of a spare one if it can, as overwriting is faster than growing."""
        is_reused = spare is not None and self._volume.reuse(spare, self.path)
        with self._volume.open(self.path, create=not is_reused) as file:
            file.write(0, [self.header()])
            file.sync()

    def append(self, records: Sequence[Record], bodies: Sequence[Body] = ()) -> None:
        """Appends the records, or these encodings of them, with one sync. Or else none stays."""
        self.append_bodies(list(map(pieces_of, bodies)) or list(map(encode_record, records)))
        self.last_write = records[-1].time

    def append_bodies(self, bodies: Sequence[Sequence[bytes | memoryview]]) -> None:
        """Frames each encoded body as a record, and appends and syncs them all."""
        pieces: list[bytes | memoryview] = []
        end, offsets = self.size, []
        for body in bodies:
            offsets.append(end)
            length = size_of(body)
            pieces += [_RECORD.pack(self._checksum(end, length, body), length), *body]
            end += _RECORD.size + length
        with self._volume.open(self.path) as file:
            try:
                file.write(self.size, pieces)
            except Exception:
                file.truncate(self.size)
                file.sync()
                raise
            file.sync()
            self.size = end
            self._offsets.extend(offsets)
            self.records += len(bodies)
            # It needs no sync of its own: a header that lags only trusts less than it could.
            with contextlib.suppress(TensorTableError):
                file.write(0, [self.header()])

    def cut(self, records: int) -> None:
        """Keeps only so many records."""
        if records < self.records:
            self.size, self.records = self._offsets[records], records
            del self._offsets[records:]
            with self._volume.open(self.path) as file:
                # The header goes first, or a crash would leave a file that seems cut short.
                file.write(0, [self.header()])
                file.sync()
                file.truncate(self.size)
                file.sync()

    def replay(self) -> Iterator[Record]:
        """Every whole record. Afterwards, `size` is where the last of them ends."""
        with reading(self.path), self.path.open("rb") as file:
            synced = self._read_header(file)
            end = self.path.stat().st_size
            while (body := self._read_body(file, self.size, end)) is not None:
                try:
                    record = parse_record(memoryview(body))
                    self.last_write = record.time
                    yield record
                except (InvalidArgumentError, struct.error) as error:
                    problem = f"has a record at byte {self.size:,} that makes no sense: {error}"
                    raise damaged(self.path, problem) from None
                self._offsets.append(self.size)
                self.size += _RECORD.size + len(body)
                self.records += 1
        if self.size < synced:
            problem = "is cut short" if end < synced else "fails its checksum"
            raise damaged(self.path, f"{problem} at byte {self.size:,} of {synced:,}")

    def read(self, after: int, until: int, max_bytes: int) -> list[memoryview]:
        """The bodies of committed records from the position after `after`, while appends go on.

        It gives at least one, unless the file has been deleted or damaged.
        """
        bodies: list[memoryview] = []
        with (
            reading(self.path),
            contextlib.suppress(FileNotFoundError),
            self.path.open("rb") as file,
        ):
            if len(self._offsets) < self.records:
                self._offsets = self._find_offsets(file)
            offsets = self._offsets
            for number in range(after - self.position, min(until - self.position, len(offsets))):
                end = offsets[number + 1] if number + 1 < len(offsets) else self.size
                max_bytes -= end - file.seek(offsets[number])
                if bodies and max_bytes < 0:
                    break
                if (body := self._read_body(file, offsets[number], end)) is None:
                    break
                bodies.append(memoryview(body))
        return bodies

    def bytes_after(self, position: int) -> int | None:
        """The size of its records after a position, if it has the first of them."""
        number = position - self.position
        return self.size - self._offsets[number] if 0 <= number < len(self._offsets) else None

    def _find_offsets(self, file: BufferedReader) -> array[int]:
        offsets, offset = array("Q"), _HEADER.size
        while offset < self.size:
            file.seek(offset)
            if len(data := file.read(_RECORD.size)) < _RECORD.size:
                break
            offsets.append(offset)
            offset += _RECORD.size + _RECORD.unpack(data)[1]
        return offsets

    def _read_header(self, file: BufferedReader) -> int:
        data = file.read(_HEADER.size)
        checksum, synced = _HEADER.unpack(data) if len(data) == _HEADER.size else (None, 0)
        if checksum != self._checksum(0, synced, []):
            raise damaged(self.path, "has a damaged header")
        return int(synced)

    def _read_body(self, file: BufferedReader, offset: int, end: int) -> bytes | None:
        data = file.read(_RECORD.size)
        if len(data) < _RECORD.size:
            return None
        checksum, length = _RECORD.unpack(data)
        if offset + _RECORD.size + length > end:
            return None
        body = file.read(length)
        return body if checksum == self._checksum(offset, length, [body]) else None

    def resume(self) -> int:
        """After replay(), drops what follows the last whole record, and gives its length."""
        with reading(self.path):
            torn = self.path.stat().st_size - self.size
        with self._volume.open(self.path) as file:
            if torn:
                file.truncate(self.size)
            # A killed process leaves records in the page cache. They are about to be served.
            file.sync()
            with contextlib.suppress(TensorTableError):
                file.write(0, [self.header()])
        return torn
