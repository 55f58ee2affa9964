"""A file of changes. Each has its length and its checksum, and then a JournalRecord."""

from __future__ import annotations

import os
import secrets
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from tensortable._mirrors.files import PRIVATE_FILE
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.kernels.changes import Change
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.wire.codec import Packet, decode, encode, size_of

_HEADER = struct.Struct("<QQ")
_SUFFIX = ".changes"


class ChangesWriter:
    """Writes a new file of changes in a copy's folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{secrets.token_hex(8)}{_SUFFIX}"
        self.path.touch(PRIVATE_FILE)
        self.nbytes = 0

    def append(self, changes: Iterable[Change]) -> None:
        with self.path.open("ab") as file:
            for change in changes:
                arrays = {"keys": change.keys, "evicted": change.evicted}
                pieces = encode(Packet(JournalRecord(), values=change.values, **arrays))
                digest = xxhash.xxh3_64()
                for piece in pieces:
                    digest.update(piece)
                file.writelines([_HEADER.pack(size_of(pieces), digest.intdigest()), *pieces])
            self.nbytes = file.tell()

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())


def remove_changes(folder: Path, kept: str) -> None:
    """Removes the folder's files of changes, but for one."""
    for path in folder.glob(f"*{_SUFFIX}"):
        if path.name != kept:
            path.unlink(missing_ok=True)


def read_changes(path: Path, nbytes: int) -> Iterator[Change]:
    """The changes in a file that is to have this size."""
    damaged = f"the file {path} is damaged"
    with path.open("rb") as file:
        while nbytes:
            if len(header := file.read(_HEADER.size)) < _HEADER.size:
                raise DataLossError(damaged, Reason.DAMAGED)
            length, checksum = _HEADER.unpack(header)
            nbytes -= _HEADER.size + length
            if nbytes < 0 or xxhash.xxh3_64_intdigest(body := file.read(length)) != checksum:
                raise DataLossError(damaged, Reason.DAMAGED)
            record = decode(JournalRecord, body)
            keys, values = record.required("keys"), record.repeated("values")
            yield Change(keys, values, evicted=record.optional("evicted"))
