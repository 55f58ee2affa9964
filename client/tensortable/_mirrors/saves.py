"""The saved copy of a live mirror, which the processes of a host open and keep recent.

It is a base, a file of the changes since, and a record that names both and has the cursor. A base
is a folder like a static copy's. The record is replaced in one step, so a kill leaves a whole save.

A base and its changes are read while writes go on. The writes of that time come last in the file.
They hold results and never deltas, so the two together are exact.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from tensortable._mirrors.cache import Cache, Folder, turn_to_write
from tensortable._mirrors.change_files import ChangesWriter, read_changes, remove_changes
from tensortable._mirrors.copies import LiveCopy, Position
from tensortable._mirrors.files import (
    CopyWriter,
    Version,
    has_copy,
    open_copy,
    read_record,
    write_record,
)
from tensortable._mirrors.upkeep import check_cancelled, from_wall_clock, to_wall_clock
from tensortable._operations.changes import Update
from tensortable_core.arrays import Indices
from tensortable_core.errors import DataLossError, DeadlineExceededError, Reason
from tensortable_core.kernels.columns import typical_row_bytes
from tensortable_core.kernels.reads import Piece
from tensortable_core.kernels.scans import Scan
from tensortable_core.limits import MIB
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.specs import spec_from_message, spec_to_message

T = TypeVar("T")

_RECORD = "live-1.json"
# A copy is folded once its private rows come to a quarter of its base, and to this.
_LEAST_FOLDED_BYTES = 4 * MIB
# Saves and folds each take about this share of the time at most.
_DUTY = 1 / 20
# Saves are spaced so as to write no more than this, unless max_staleness needs them sooner.
_SAVED_BYTES_PER_SECOND = 4 * MIB
# What may be lost when a time goes to the wall clock and back, if the thread is interrupted.
_CLOCK_ERROR_SECONDS = 0.02


@dataclass(frozen=True)
class Record:
    """What is saved. Its times are by the wall clock."""

    base: str
    changes: str
    changes_bytes: int
    # These two are in base64.
    cursor: str
    description: str
    as_of: float
    # When the changes and the base were written, and the seconds until each may be again.
    saved_at: float
    save_pause: float
    folded_at: float
    fold_pause: float


class Saves:
    """Opens, downloads, saves and folds the copies of one server's name."""

    def __init__(self, cache: Cache, max_staleness: float) -> None:
        self._cache, self._max_staleness = cache, max_staleness

    def record(self) -> Record | None:
        with contextlib.suppress(OSError, TypeError):
            return Record(**read_record(self._cache.home / _RECORD) or {})
        return None

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            (self._cache.home / _RECORD).unlink()

    def clean_up(self) -> None:
        self._cache.clean_up(lambda: record.base if (record := self.record()) else "")

    def open(self) -> LiveCopy | None:
        """The saved copy, or None unless a whole, sound one is there."""
        tried = None
        # Another process may replace the files that a record names.
        while (record := self.record()) and record != tried:
            with contextlib.suppress(DataLossError):
                return self._cache.attempt(lambda: self._open_if_there(record))
            tried = record
        return None

    def _open_if_there(self, record: Record) -> LiveCopy:
        try:
            return _open(Folder(self._cache.home.with_name(record.base)), record)
        except FileNotFoundError as error:
            raise DataLossError(str(error), Reason.DAMAGED) from None

    @contextlib.contextmanager
    def turn(self, timeout: float) -> Iterator[bool]:
        """Waits while another process writes and makes progress. Gives whether the turn came."""
        with contextlib.ExitStack() as stack:

            def wait() -> bool:
                home = stack.enter_context(self._cache.at_home())
                written = self._cache.unfinished_bytes if timeout else int
                with contextlib.suppress(DeadlineExceededError):
                    stack.enter_context(turn_to_write(home, timeout, written))
                    return True
                return False

            yield self._cache.attempt(wait)

    def download(
        self, updates: Callable[[], Iterator[Update]], describe: Callable[[], Description]
    ) -> LiveCopy:
        """Saves and opens a new copy. `updates` starts a feed with a reset."""
        self.clean_up()
        return self._cache.attempt(lambda: self._download(updates(), describe))

    def _download(self, updates: Iterator[Update], describe: Callable[[], Description]) -> LiveCopy:
        as_of = time.monotonic()
        with self._cache.filling(secrets.token_hex(16)) as folder:
            for update in updates:
                if update.reset:
                    started, description = time.monotonic(), copy.deepcopy(describe())
                    remove_changes(folder.path, "")
                    base, changes = (
                        _BaseWriter(folder.path, update.spec),
                        ChangesWriter(folder.path),
                    )
                base.append(update)
                changes.append(update.writes)
                if update.is_complete:
                    break
            base.commit()
            # The name may have moved between the feed's answer and the description.
            description.uid, description.spec_id = update.uid, update.spec.id
            description.spec.CopyFrom(spec_to_message(update.spec))
            position = Position(update.cursor, update.as_of or as_of)
            record = self._record_of(changes, position, description, started, None)
            opened = _open(folder, record)
            self._write(record)
        return opened

    def keep_recent(self, live: LiveCopy, *, is_last: bool = False) -> None:
        """Saves the copy or folds it into a new base, if that is due and no other process is at it.

        The last save of a process waits for no pause, and is a fold only if the base has gone.
        """
        record = self.record()
        if not _is_save_due(live, record, is_last=is_last):
            return
        with self.turn(0) as has_turn:
            if not has_turn or self.record() != record:
                return
            if not has_copy(live.folder.path) or (not is_last and _is_fold_due(live, record)):
                self._cache.attempt(lambda: self._fold(live))
            else:
                self._cache.attempt(lambda: self._save(live, record))

    def _save(self, live: LiveCopy, last: Record | None) -> None:
        folder, position, started = live.folder.path, live.position, time.monotonic()
        live.folder.touch()
        if last and _has_all(last, live, position) and (folder / last.changes).exists():
            self._write(replace(last, as_of=to_wall_clock(position.as_of)))
            return
        changes = ChangesWriter(folder)
        try:
            with live.recording():
                if live.layers:
                    changes.append(_cancellable(live.between_writes(live.layers.differences(MIB))))
                writes, position, description = live.recorded()
            changes.append(writes)
            self._write(self._record_of(changes, position, description, started, last))
        finally:
            remove_changes(folder, record.changes if (record := self.record()) else "")

    def _fold(self, live: LiveCopy) -> None:
        started = time.monotonic()
        with self._cache.filling(secrets.token_hex(16)) as folder:
            with live.recording():
                writer = CopyWriter(folder.path, _version_in(folder.path, live.contents.spec))
                for piece in _cancellable(live.between_writes(_pieces_of(live))):
                    writer.builder.append(piece.arrays)
                writer.commit()
                writes, position, description = live.recorded()
            changes = ChangesWriter(folder.path)
            changes.append(writes)
            self._write(self._record_of(changes, position, description, started, None))
        folder.close()

    def _record_of(
        self,
        changes: ChangesWriter,
        position: Position,
        description: Description,
        started: float,
        last: Record | None,
    ) -> Record:
        """The record of changes that have been written. Without `last`, their base is new too."""
        changes.sync()
        now, pause = time.time(), (time.monotonic() - started) / _DUTY
        sparing = min(changes.nbytes / _SAVED_BYTES_PER_SECOND, self._max_staleness / 4)
        return Record(
            changes.path.parent.name,
            changes.path.name,
            changes.nbytes,
            _text(position.cursor),
            _text(description.SerializeToString()),
            to_wall_clock(position.as_of),
            now,
            max(pause, sparing) if last else 0,
            last.folded_at if last else now,
            last.fold_pause if last else pause,
        )

    def _write(self, record: Record) -> None:
        with self._cache.at_home() as home:
            write_record(home / _RECORD, asdict(record))


class _BaseWriter:
    """Writes a base from the parts of a reset."""

    def __init__(self, folder: Path, spec: Spec) -> None:
        self._folder, self._version = folder, _version_in(folder, spec)
        self._writer = CopyWriter(folder, self._version)
        self._ids: list[Indices] = [np.zeros(0, np.int64)]

    def append(self, update: Update) -> None:
        if part := update.contents:
            is_table = update.spec.kind is Kind.TABLE
            self._writer.builder.append([part.keys, *part.values] if is_table else part.values)
            if not is_table:
                self._ids.append(np.array(part.keys, np.int64))

    def commit(self) -> None:
        ids = np.concatenate(self._ids)
        if not np.array_equal(ids, np.arange(len(ids))):
            self._sort(ids)
        self._writer.commit()

    def _sort(self, ids: Indices) -> None:
        """Writes an embedding again in the order of its ids, as its shards each send their own."""
        places = np.zeros(ids.max() + 1, np.int64)
        places[ids] = np.arange(len(ids))
        (column,) = self._writer.builder.finish()
        self._writer = CopyWriter(self._folder, self._version)
        step = max(4 * MIB // typical_row_bytes([column], len(ids)), 1)
        for start in range(0, len(places), step):
            self._writer.builder.append([column.take(places[start : start + step])])


def _open(folder: Folder, record: Record) -> LiveCopy:
    description = Description.FromString(base64.b64decode(record.description))
    spec = spec_from_message(description.spec)
    version = _version_in(folder.path, spec)
    if not (base := open_copy(folder.path, version, reread=False, with_room=spec.mutable)):
        raise DataLossError(f"the copy in {folder.path} is damaged", Reason.DAMAGED)
    description.size = base.size
    position = Position(base64.b64decode(record.cursor), from_wall_clock(record.as_of))
    live = LiveCopy(folder, base, description, position)
    live.write(read_changes(folder.path / record.changes, record.changes_bytes), has_readers=False)
    return live


def _version_in(folder: Path, spec: Spec) -> Version:
    return Version(spec, folder.name, folder.name)


def _pieces_of(live: LiveCopy) -> Iterator[Piece]:
    scan = Scan(live.contents)
    yield from scan.pieces(scan.piece_bytes)


def _cancellable(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        check_cancelled()
        yield item


def _has_all(record: Record, live: LiveCopy, position: Position) -> bool:
    return (record.base, record.cursor) == (live.folder.path.name, _text(position.cursor))


def _is_save_due(live: LiveCopy, record: Record | None, *, is_last: bool) -> bool:
    if live.is_torn:
        return False
    if not record:
        return True
    ahead = live.position.as_of - from_wall_clock(record.as_of)
    if _has_all(record, live, live.position):
        return ahead > _CLOCK_ERROR_SECONDS
    # Another process may have saved a later instant.
    if ahead < -_CLOCK_ERROR_SECONDS:
        return False
    return is_last or _is_fold_due(live, record) or _is_over(record.saved_at, record.save_pause)


def _is_fold_due(live: LiveCopy, record: Record | None) -> bool:
    layers = live.layers
    if not layers or layers.private_bytes < max(layers.base_bytes // 4, _LEAST_FOLDED_BYTES):
        return False
    return not record or _is_over(record.folded_at, record.fold_pause)


def _is_over(start: float, seconds: float) -> bool:
    """A pause is over too if the clock has been set back."""
    return not 0 <= time.time() - start < seconds


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
