"""A resource's manifest: which files hold it. Replacing the manifest is what commits them."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from tensortable_core.proto import training_pb2
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.wire.codec import parse
from tensortable_core.wire.settings import progress_from_message, progress_to_message
from tensortable_server.receipts import Receipt
from tensortable_server.storage.timeline import Timeline
from tensortable_server.storage.volume import damaged, reading

MANIFEST = "manifest"
NUMBERED_FILE = re.compile(r"([0-9]{6,18})\.(array|journal)")


@dataclass(frozen=True)
class ArrayFile:
    """One stored array's name, size and checksums."""

    # An empty array has no file, and an empty name.
    name: str
    nbytes: int
    # One for each block.
    checksums: tuple[int, ...]


@dataclass(frozen=True)
class Snapshot:
    """The arrays that hold a resource's contents, and what is needed to open them."""

    arrays: tuple[ArrayFile, ...]
    rows: int = 0
    # Static tables only: the seed of the stored index.
    seed: int = 0
    # As it was when the snapshot began.
    progress: Progress = NO_PROGRESS

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


@dataclass(frozen=True)
class Retained:
    """A journal from before the snapshot, which is kept for the feed. It may be gone."""

    name: str
    # The position before its first record.
    position: int
    records: int
    nbytes: int


@dataclass(frozen=True)
class Manifest:
    """A resource's snapshot, journals and receipts."""

    uid: str
    # None for a static table that awaits its rows.
    snapshot: Snapshot | None
    # To be replayed over the snapshot, in order.
    journals: tuple[str, ...]
    receipts: tuple[Receipt, ...]
    # The time of the last write before its journals, in nanoseconds since 1970.
    last_write: int = 0
    # As it was when the manifest was written.
    timeline: Timeline = field(default_factory=Timeline.new)
    # The position before the first record of the first journal.
    position: int = 0
    retained: tuple[Retained, ...] = ()

    @property
    def array_files(self) -> list[ArrayFile]:
        return [array for array in self.snapshot.arrays if array.name] if self.snapshot else []

    @property
    def file_names(self) -> set[str]:
        files: tuple[ArrayFile | Retained, ...] = (*self.array_files, *self.retained)
        return {MANIFEST, *self.journals, *(file.name for file in files)}

    def encode(self) -> bytes:
        data = asdict(self) | {"timeline": self.timeline._asdict()}
        if self.snapshot:
            message = progress_to_message(self.snapshot.progress)
            data["snapshot"]["progress"] = message.SerializeToString()
        return with_checksum(json.dumps(data, default=bytes.hex).encode() + b"\n")


def with_checksum(body: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(body).encode() + b"\n" + body


def read_manifest(path: Path, uid: str) -> Manifest:
    """Reads and verifies the manifest of the resource with this uid."""
    with reading(path):
        data = path.read_bytes()
    body = data.partition(b"\n")[2]
    if data != with_checksum(body):
        raise damaged(path, "fails its checksum")
    try:
        manifest = _from_json(json.loads(body), xxhash.xxh3_64_intdigest(body))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise damaged(path, f"makes no sense ({type(error).__name__})") from None
    if manifest.uid != uid:
        raise damaged(path, "belongs to another resource")
    return manifest


def _from_json(data: Any, checksum: int) -> Manifest:
    """Checks a parsed manifest, and raises a built-in error if it is malformed."""
    snapshot = None
    if (stored := data["snapshot"]) is not None:
        arrays = tuple(
            ArrayFile(
                _file_name(array["name"]) if array["nbytes"] else "",
                _count(array["nbytes"]),
                tuple(map(_count, array["checksums"])),
            )
            for array in stored["arrays"]
        )
        message = parse(training_pb2.Progress, bytes.fromhex(stored.get("progress", "")))
        progress = progress_from_message(message)
        snapshot = Snapshot(arrays, _count(stored["rows"]), _count(stored["seed"]), progress)
    receipts = tuple(
        Receipt(
            bytes.fromhex(receipt["writer"]),
            _count(receipt["sequence"]),
            float(receipt["expires"]),
            bytes.fromhex(receipt["reply"]),
        )
        for receipt in data["receipts"]
    )
    journals = tuple(map(_file_name, data["journals"]))
    # A manifest from before there were timelines begins one, which its checksum identifies.
    timeline = Timeline(0, ((0, checksum),))
    if (stored := data.get("timeline")) is not None:
        epochs = tuple((_count(first), _count(epoch)) for first, epoch in stored["epochs"])
        timeline = Timeline(_position(stored["position"]), epochs, bool(stored["is_followed"]))
        if not epochs:
            raise ValueError(epochs)
    retained = tuple(
        Retained(
            _file_name(it["name"]), *(_count(it[n]) for n in ("position", "records", "nbytes"))
        )
        for it in data.get("retained", ())
    )
    last_write, position = _count(data.get("last_write", 0)), _position(data.get("position", 0))
    return Manifest(
        data["uid"], snapshot, journals, receipts, last_write, timeline, position, retained
    )


def _position(value: object) -> int:
    """A position that can still grow without overflowing."""
    if (position := _count(value)) >= 1 << 63:
        raise ValueError(value)
    return position


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ValueError(value)
    return value


def _file_name(value: str) -> str:
    if not NUMBERED_FILE.fullmatch(value):
        raise ValueError(value)
    return value
