"""A journal: the changes made to one resource since a snapshot began, one record for each write.

The header says how much of the file is known to be synced. A bad or missing byte below that is
damage. Above it, it is the torn tail of writes that were never acknowledged.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence
from io import BufferedReader
from pathlib import Path
from typing import TypeAlias

import xxhash

from tensortable_core.errors import InvalidArgumentError, TensorTableError
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.waiting import checked_change
from tensortable_core.limits import KIB
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.wire.codec import decode, size_of, tag_of
from tensortable_core.wire.fields import Pieces, tensor_field
from tensortable_core.wire.settings import progress_from_message, progress_to_message
from tensortable_server.receipts import Receipt
from tensortable_server.storage.volume import Volume, damaged, reading

# Checksum, synced length.
_HEADER = struct.Struct("<QQ")
# Checksum, length of the body.
_RECORD = struct.Struct("<QQ")
# Sequence, expiry, length of the writer, length of the reply.
_RECEIPT = struct.Struct("<QdII")
_KEYS, _VALUES, _STATE = (tag_of(JournalRecord, name) for name in ("keys", "values", "state"))
_EVICTED, _BUCKETS = (tag_of(JournalRecord, name) for name in ("evicted", "buckets"))
_MAX_JOINED_BYTES = 64 * KIB
_NO_RECEIPT = Receipt(b"", 0, 0.0, b"")
# One write: its results, and its receipt if it has an id.
Record: TypeAlias = tuple[Change, Receipt | None]


class Journal:
    """One journal file, which is appended to or replayed."""

    def __init__(self, volume: Volume, path: Path, uid: str) -> None:
        self._volume = volume
        self.path = path
        # In every checksum, so that bytes from another file or offset never pass.
        self._identity = f"{uid}/{path.name}".encode()
        self.size = _HEADER.size
        self.records = 0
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

    def create(self) -> None:
        with self._volume.open(self.path, create=True) as file:
            file.write(0, [self.header()])
            file.sync()

    def append(self, records: Sequence[Record], time: int) -> None:
        """Appends the records with one sync. If they cannot be written, none of them stays."""
        self.append_bodies([_encode(*record, time) for record in records])
        self.last_write = time

    def append_bodies(self, bodies: Sequence[Sequence[bytes | memoryview]]) -> None:
        """Frames each encoded body as a record, and appends and syncs them all."""
        pieces: list[bytes | memoryview] = []
        end = self.size
        for body in bodies:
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
            self.records += len(bodies)
            # It needs no sync of its own: a header that lags only trusts less than it could.
            with contextlib.suppress(TensorTableError):
                file.write(0, [self.header()])

    def replay(self) -> Iterator[Record]:
        """Every whole record. Afterwards, `size` is where the last of them ends."""
        with reading(self.path), self.path.open("rb") as file:
            synced = self._read_header(file)
            end = self.path.stat().st_size
            while (body := self._read_body(file, end)) is not None:
                try:
                    record, self.last_write = _parse(memoryview(body))
                    yield record
                except (InvalidArgumentError, struct.error) as error:
                    problem = f"has a record at byte {self.size:,} that makes no sense: {error}"
                    raise damaged(self.path, problem) from None
                self.size += _RECORD.size + len(body)
                self.records += 1
        if self.size < synced:
            problem = "is cut short" if end < synced else "fails its checksum"
            raise damaged(self.path, f"{problem} at byte {self.size:,} of {synced:,}")

    def _read_header(self, file: BufferedReader) -> int:
        data = file.read(_HEADER.size)
        checksum, synced = _HEADER.unpack(data) if len(data) == _HEADER.size else (None, 0)
        if checksum != self._checksum(0, synced, []):
            raise damaged(self.path, "has a damaged header")
        return int(synced)

    def _read_body(self, file: BufferedReader, end: int) -> bytes | None:
        data = file.read(_RECORD.size)
        if len(data) < _RECORD.size:
            return None
        checksum, length = _RECORD.unpack(data)
        if self.size + _RECORD.size + length > end:
            return None
        body = file.read(length)
        return body if checksum == self._checksum(self.size, length, [body]) else None

    def resume(self) -> int:
        """After replay(), drops a torn tail, and gives its length."""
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


def _encode(change: Change, receipt: Receipt | None, time: int) -> list[bytes | memoryview]:
    """A record's body, in pieces."""
    receipt = receipt or _NO_RECEIPT
    lengths = len(receipt.writer), len(receipt.reply)
    start = _RECEIPT.pack(receipt.sequence, receipt.expires, *lengths) + receipt.writer
    progress = progress_to_message(change.progress) if change.progress else None
    head = JournalRecord(time=time, progress=progress, is_packed=change.is_packed)
    pieces: Pieces = [start + receipt.reply + head.SerializeToString()]
    pieces += tensor_field(_KEYS, change.keys)
    for array in change.values:
        pieces += tensor_field(_VALUES, array)
    for array in change.state:
        pieces += tensor_field(_STATE, array)
    if change.evicted is not None:
        pieces += tensor_field(_EVICTED, change.evicted)
    if change.buckets is not None:
        pieces += tensor_field(_BUCKETS, change.buckets)
    return pieces


def _parse(body: memoryview) -> tuple[Record, int]:
    """The inverse of _encode()."""
    sequence, expires, writer_length, reply_length = _RECEIPT.unpack_from(body)
    reply_start = _RECEIPT.size + writer_length
    writer, reply = body[_RECEIPT.size : reply_start], body[reply_start:][:reply_length]
    packet = decode(JournalRecord, body[reply_start + reply_length :])
    receipt = Receipt(bytes(writer), sequence, expires, bytes(reply)) if writer_length else None
    head, arrays = packet.head, (packet.repeated("values"), packet.repeated("state"))
    progress = progress_from_message(head.progress) if head.HasField("progress") else None
    evicted, buckets = packet.optional("evicted"), packet.optional("buckets")
    checked = None if buckets is None else checked_change(buckets)
    return (
        Change(packet.required("keys"), *arrays, progress, evicted, checked, head.is_packed),
        receipt,
    ), head.time
