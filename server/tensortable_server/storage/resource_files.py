"""One resource's folder: a manifest, a snapshot's arrays, and journals.

One thread at a time may change it, but snapshots can be written and kept files read meanwhile.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import time_ns

from tensortable_core.errors import InvalidArgumentError, TensorTableError
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.tensor_map import Meter
from tensortable_core.limits import MIB
from tensortable_core.spec import Kind, Spec
from tensortable_server.receipts import Receipt, Receipts
from tensortable_server.storage.array_files import ArrayReader, unmapped_bytes
from tensortable_server.storage.journal import Journal
from tensortable_server.storage.manifest import (
    MANIFEST,
    NUMBERED_FILE,
    Manifest,
    Retained,
    Snapshot,
    read_manifest,
)
from tensortable_server.storage.records import Body, Record
from tensortable_server.storage.replay import replay
from tensortable_server.storage.snapshots import SnapshotWriter, map_snapshot, open_snapshot
from tensortable_server.storage.spools import FileSpool
from tensortable_server.storage.timeline import Timeline, new_epoch
from tensortable_server.storage.volume import Volume, damaged, reading, shown, temporary_for

_log = logging.getLogger(__name__)
# Unless the server has a limit, a resource retains as much journal as its snapshot, or this much.
_LEAST_RETAINED_BYTES = 256 * MIB
# Each manifest lists them all.
_MAX_RETAINED_JOURNALS = 1024
_CACHED_NANOSECONDS = 10**9


@dataclass(frozen=True)
class KeptFile:
    """A file as it was at one instant: `head`, and then what follows that on disk, to `size`."""

    path: Path
    head: bytes
    size: int

    def read(self, start: int, length: int) -> bytes:
        stop = min(start + length, self.size)
        data = self.head[start:stop]
        if start + len(data) < stop:
            with reading(self.path), self.path.open("rb") as file:
                file.seek(start + len(data))
                data += file.read(stop - start - len(data))
        if start + len(data) < stop:
            raise damaged(self.path, "is cut short")
        return data


class ResourceFiles:
    """Stores, journals and loads one resource. Each change commits with a sync or a manifest."""

    def __init__(self, volume: Volume, path: Path, uid: str, spec: Spec) -> None:
        self.volume = volume
        self.path = path
        self.spec = spec
        self.manifest = Manifest(uid, None, (), ())
        self.is_installed = False
        # Counts the calls of store(), each of which outdates a snapshot that is under way.
        self.generation = 0
        # As of the end of the journals.
        self.timeline = self.manifest.timeline
        self._journals: list[Journal] = []
        # The retained journals and then the others, which any thread may read.
        self._readable: list[Journal] = []
        self._numbers = itertools.count(1)
        self._keepers = 0
        self._superseded: list[Path] = []
        # A superseded journal that is not deleted yet, because the next journal may overwrite it.
        self._spare: Path | None = None
        self._lock = threading.Lock()

    @property
    def snapshot_bytes(self) -> int:
        return self.manifest.snapshot.nbytes if self.manifest.snapshot else 0

    @property
    def unmapped_bytes(self) -> int:
        """The memory that static contents take: the arrays that are too small to be mapped."""
        return sum(map(unmapped_bytes, self.manifest.array_files))

    @property
    def journal_bytes(self) -> int:
        return sum(journal.size for journal in self._journals)

    @property
    def journal_records(self) -> int:
        return sum(journal.records for journal in self._journals)

    @property
    def last_write(self) -> int:
        times = (journal.last_write for journal in reversed(self._journals))
        return next(filter(None, times), self.manifest.last_write)

    def size_on_disk(self) -> int:
        try:
            return sum(path.stat().st_size for path in self.path.iterdir())
        except OSError:
            return 0

    def _new_path(self, suffix: str) -> Path:
        return self.path / f"{next(self._numbers):06}.{suffix}"

    def snapshot_writer(self, reserve: Callable[[int], None] = lambda n: None) -> SnapshotWriter:
        return SnapshotWriter(self.volume, lambda: self._new_path("array"), reserve)

    def spool(self) -> FileSpool:
        """A scratch file. No manifest names it, so the next start removes it."""
        return FileSpool(self.volume, self._new_path("array"))

    def append(self, records: Sequence[Record], bodies: Sequence[Body] = ()) -> None:
        self._journals[-1].append(records, bodies)
        for epoch, run in itertools.groupby(record.epoch for record in records):
            self.timeline = self.timeline.advanced(len([*run]), epoch)

    def can_cut(self, position: int) -> bool:
        """Whether the records after this position are in the last journal, and in no snapshot."""
        return self.manifest.timeline.position <= position <= self.timeline.position

    def cut(self, position: int) -> None:
        self._journals[-1].cut(position - self._journals[-1].position)
        self.timeline = self.timeline.cut(position)

    def follow(self) -> None:
        """Records that the feed has a reader. If that fails, the next manifest does so."""
        self.timeline = self.timeline.followed()
        # A full or failed disk must not stop reads. A restart then resets the readers that lag.
        with contextlib.suppress(TensorTableError):
            self._install(replace(self.manifest, timeline=self.timeline), self._journals)

    def read(self, after: int, until: int, max_bytes: int) -> list[memoryview]:
        """The bodies from the position after `after`, or none if that record is not kept."""
        for journal in reversed(self._readable):
            if journal.position <= after:
                return journal.read(after, until, max_bytes)
        return []

    def is_cached(self, after: int, max_bytes: int) -> bool:
        """Whether the records after a position are few, and so new that read() needs no disk."""
        journal = self._journals[-1]
        nbytes = journal.bytes_after(after)
        is_new = time_ns() - journal.last_write < _CACHED_NANOSECONDS
        return is_new and nbytes is not None and nbytes <= max_bytes

    @property
    def retained_bytes(self) -> int:
        spare = self.volume.spare
        return sum(it.nbytes for it in self.manifest.retained if self.path / it.name in spare)

    def start_journal(self, *, reuse: bool = False) -> None:
        """Starts a new journal, which is the only one that the next snapshot will need."""
        manifest = replace(self.manifest, timeline=self.timeline)
        try:
            self._install_with_new_journal(manifest, self._journals, self._spare if reuse else None)
        finally:
            if self._spare:
                self.volume.spare.discard(self._spare)
                self._spare = None

    def install_snapshot(
        self, writer: SnapshotWriter, snapshot: Snapshot, receipts: Sequence[Receipt]
    ) -> None:
        """Commits a snapshot that was begun after start_journal(), and drops older journals."""
        manifest = replace(
            self.manifest,
            snapshot=snapshot,
            receipts=tuple(receipts),
            last_write=self.last_write,
            timeline=self.timeline,
            retained=self._to_retain(snapshot),
        )
        self._install(manifest, self._journals[-1:])
        writer.paths.clear()

    def _to_retain(self, snapshot: Snapshot) -> tuple[Retained, ...]:
        """The latest of the journals before the last that fit the limit, if there are readers."""
        room, retained = self.volume.retention, list[Retained]()
        room = max(snapshot.nbytes, _LEAST_RETAINED_BYTES) if room is None else room
        for each in reversed(self._readable[-1 - _MAX_RETAINED_JOURNALS : -1]):
            is_there = each in self._journals or each.path in self.volume.spare
            is_of_use = self.timeline.epoch_at(each.position + each.records - 1) is not None
            if each.records:
                if not (is_there and is_of_use) or (room := room - each.size) < 0:
                    break
                retained.append(Retained(each.path.name, each.position, each.records, each.size))
        return tuple(reversed(retained))

    def store(
        self,
        contents: Contents | None,
        written_by: SnapshotWriter | None,
        receipts: Sequence[Receipt],
        time: int,
        timeline: Timeline | None = None,
    ) -> Contents | None:
        """Replaces all the files, and gives the contents to serve: mapped ones, if static."""
        writer = written_by or self.snapshot_writer()
        try:
            snapshot = writer.write(contents) if contents else None
            timeline = timeline or Timeline.new()
            manifest = Manifest(self.manifest.uid, snapshot, (), tuple(receipts), time, timeline)
            if self.spec.mutable:
                self._install_with_new_journal(manifest, [])
            else:
                # Mapped first, as nothing may fail once the manifest is in.
                contents = map_snapshot(self.path, self.spec, snapshot) if snapshot else None
                self._install(manifest, [])
            writer.paths.clear()
            self.generation += 1
            return contents
        finally:
            writer.close()

    def _install_with_new_journal(
        self, manifest: Manifest, kept: list[Journal], spare: Path | None = None
    ) -> None:
        journal = Journal(
            self.volume, self._new_path("journal"), manifest.uid, manifest.timeline.position
        )
        try:
            journal.create(spare)
            self._install(manifest, [*kept, journal])
        except BaseException:
            self.volume.remove(journal.path)
            raise

    def _install(self, manifest: Manifest, journals: list[Journal]) -> None:
        names = tuple(journal.path.name for journal in journals)
        manifest = replace(manifest, journals=names, position=journals[0].position if names else 0)
        self.volume.install(self.path / MANIFEST, manifest.encode())
        with self._lock:
            superseded = sorted(self.manifest.file_names - manifest.file_names)
            self._superseded += [self.path / name for name in superseded]
        self.volume.spare.difference_update(self.path / name for name in superseded)
        newly_retained = {each.name for each in manifest.retained} & {*self.manifest.journals}
        self.volume.spare.update(self.path / name for name in newly_retained)
        self._adopt(manifest, journals, manifest.timeline)

    def _adopt(self, manifest: Manifest, journals: list[Journal], timeline: Timeline) -> None:
        known, retained = {journal.path.name: journal for journal in self._readable}, []
        for each in manifest.retained:
            if (journal := known.get(each.name)) is None:
                journal = Journal(self.volume, self.path / each.name, manifest.uid, each.position)
                journal.records, journal.size = each.records, each.nbytes
            retained.append(journal)
        self.manifest, self.timeline, self.is_installed = manifest, timeline, True
        self._journals, self._readable = journals, retained + journals

    def spare_a_journal(self) -> None:
        """Keeps a superseded journal for start_journal(), unless a backup may be reading it."""
        with self._lock:
            journals = [path for path in self._superseded if path.suffix == ".journal"]
            if journals and not self._keepers:
                self._spare = journals[-1]
                self.volume.spare.add(self._spare)

    def remove_superseded(self) -> None:
        """Deletes the files that the manifest no longer names. It is slow, and needs no lock."""
        with self._lock:
            if self._keepers:
                return
            spare = self._spare
            paths = [path for path in self._superseded if path != spare]
            self._superseded = [spare] if spare else []
        for path in paths:
            self.volume.remove(path)

    def keep(self) -> list[KeptFile]:
        """Gives the files as they are now, for a backup. None is removed until release()."""
        with self._lock:
            self._keepers += 1
        encoded = replace(self.manifest, retained=()).encode()
        return [
            KeptFile(self.path / MANIFEST, encoded, len(encoded)),
            *(KeptFile(self.path / a.name, b"", a.nbytes) for a in self.manifest.array_files),
            *(KeptFile(journal.path, journal.header(), journal.size) for journal in self._journals),
        ]

    def release(self) -> None:
        with self._lock:
            self._keepers -= 1
        self.remove_superseded()

    def load(self, meter: Meter, receipts: Receipts) -> Contents | None:
        """Reads and verifies everything, and changes nothing. Raises DataLossError."""
        manifest = read_manifest(self.path / MANIFEST, self.manifest.uid)
        spec, snapshot = self.spec, manifest.snapshot
        may_be_empty = spec.kind is Kind.TABLE and not spec.mutable
        if bool(manifest.journals) != spec.mutable or not (snapshot or may_be_empty):
            raise damaged(self.path / MANIFEST, f"does not describe a {spec}")
        for receipt in manifest.receipts:
            receipts.add(receipt)
        contents = open_snapshot(self.path, spec, snapshot, meter) if snapshot else None
        journals, position, self.timeline = list[Journal](), manifest.position, manifest.timeline
        for name in manifest.journals:
            assert contents is not None
            journals.append(
                journal := Journal(self.volume, self.path / name, manifest.uid, position)
            )
            try:
                replay(spec, contents, self._changes(journal, receipts))
            except InvalidArgumentError as error:
                raise damaged(journal.path, f"does not suit a {spec}: {error}") from None
            position += journal.records
        if journals and position < manifest.timeline.position:
            # Records that readers may have seen are gone, as after a copy of files that changed.
            self.timeline = Timeline(position, ((position, new_epoch()),))
        if isinstance(contents, RowContents):
            try:
                contents.continue_expiry(Workspace())
            except InvalidArgumentError as error:
                raise damaged(
                    self.path / MANIFEST, f"does not describe a {spec}: {error}"
                ) from None
        self._adopt(manifest, journals, self.timeline)
        return contents

    def _changes(self, journal: Journal, receipts: Receipts) -> Iterator[Change]:
        """Replays a journal, and notes its receipts and the epochs that the manifest lacks."""
        for record in journal.replay():
            receipts.add(record.receipt)
            if journal.position + journal.records >= self.timeline.position:
                self.timeline = self.timeline.advanced(1, record.epoch or self.timeline.epoch)
            yield record.change

    def verify(self) -> None:
        """Checks the checksums alone, without loading anything."""
        manifest = read_manifest(self.path / MANIFEST, self.manifest.uid)
        for array in manifest.array_files:
            ArrayReader(self.path, array).verify()
        for name in manifest.journals:
            for _ in Journal(self.volume, self.path / name, manifest.uid).replay():
                pass

    def resume(self) -> None:
        """After load(), makes what was read durable, and lists what a crash left as superseded."""
        self.volume.sync_directory(self.path)
        for journal in self._journals:
            if torn := journal.resume():
                message = "dropped %d bytes of an unfinished write or of unused room from %s"
                _log.warning(message, torn, shown(journal.path))
        with reading(self.path):
            names = {path.name for path in self.path.iterdir()}
        numbered = {
            name: int(match[1]) for name in names if (match := NUMBERED_FILE.fullmatch(name))
        }
        self._numbers = itertools.count(max(numbered.values(), default=0) + 1)
        ours = {*numbered, temporary_for(self.path / MANIFEST).name}
        for name in sorted((names & ours) - self.manifest.file_names):
            self._superseded.append(self.path / name)
        retained = {each.name for each in self.manifest.retained}
        self.volume.spare.update(self.path / name for name in retained & names)
