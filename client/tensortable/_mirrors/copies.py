"""An open copy: the contents that reads run on and, in a live one, how changes are applied."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tensortable._mirrors.locks import ReadWriteLock
from tensortable._operations.changes import Update
from tensortable._operations.target import Resolved
from tensortable_core.arrays import Array
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.kernels.changes import Change, Steps
from tensortable_core.kernels.layers import Layered, layered
from tensortable_core.kernels.pending import joined
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scans import PointInTimeScan, Scan
from tensortable_core.limits import MIB
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Spec
from tensortable_core.wire.specs import spec_to_message

if TYPE_CHECKING:
    from tensortable._mirrors.cache import Folder

T = TypeVar("T")

# A write of this cost takes a few milliseconds. Reads go on during a longer one.
_SHORT_WRITE_COST = 4 * MIB
# Long enough for the reads that wait to take the lock.
_PAUSE_SECONDS = 0.0002
_LEAST_RECORDING_LIMIT = 64 * MIB


class Copy:
    """Mapped contents that never change, and the reads that have been prepared for them."""

    # None if nothing is ever written.
    lock: ReadWriteLock | None = None

    def __init__(self, folder: Folder, contents: RowContents, description: Description) -> None:
        self.folder, self.contents = folder, contents
        self.description, self.resolved = description, Resolved.of(description, None)

    def size(self) -> int:
        return self.contents.size

    def searching(self) -> AbstractContextManager[RowContents]:
        """The contents for a search, which stay as they are during the block."""
        return contextlib.nullcontext(self.contents)

    def scan(self) -> tuple[int, Iterator[list[Array]]]:
        """The count of rows, and the stored rows of this instant in parts."""
        scan = Scan(self.contents)
        return scan.size, (piece.arrays for piece in scan.pieces(scan.piece_bytes))


class Position(NamedTuple):
    """How far a live copy has come."""

    cursor: bytes
    # It has every write that was acknowledged before this time.monotonic().
    as_of: float


class LiveCopy(Copy):
    """A copy at a place in a feed. One thread at a time applies changes, while others read."""

    def __init__(
        self, folder: Folder, base: RowContents, description: Description, position: Position
    ) -> None:
        self.layers: Layered | None = layered(base) if base.spec.mutable else None
        super().__init__(folder, self.layers or base, description)
        self.position = position
        # Whether an error has left it in the middle of an update, so that it can take no other.
        self.is_torn = False
        self._begin_here()
        with _forking:
            _copies.add(self)

    def _begin_here(self) -> None:
        was_poisoned = bool(self.lock and self.lock.is_poisoned)
        self.lock = ReadWriteLock(is_poisoned=was_poisoned) if self.layers else None
        # Held from the start of an update until the position is past it.
        self._applying = threading.Lock()
        self._recorded: list[Change] | None = None
        self._room_to_record = 0

    @property
    def lag(self) -> float:
        return max(time.monotonic() - self.position.as_of, 0)

    def size(self) -> int:
        if self.lock is None:
            return super().size()
        with self.lock.short_read():
            self.lock.check()
            return self.contents.count()

    @contextlib.contextmanager
    def searching(self) -> Iterator[RowContents]:
        with self._long_read():
            yield self.layers.in_slot_order() if self.layers else self.contents

    def scan(self) -> tuple[int, Iterator[list[Array]]]:
        if not self.layers:
            return super().scan()
        with self._long_read():
            scan = PointInTimeScan(self.layers, lambda nbytes: None, with_state=False)
        parts = (piece.arrays for piece in self.between_writes(scan.pieces(scan.piece_bytes)))
        weakref.finalize(parts, scan.close)
        return scan.size, parts

    def between_writes(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, each of which is made while nothing is being written."""
        while True:
            with self._long_read():
                item = next(items, None)
            if item is None:
                return
            yield item

    def _long_read(self) -> AbstractContextManager[None]:
        return self.lock.long_read() if self.lock else contextlib.nullcontext()

    def apply(self, update: Update, *, has_readers: bool) -> None:
        """Applies an update that is no part of a reset."""
        with self._applying:
            self.write(update.writes, has_readers=has_readers)
            if update.spec is not self.contents.spec:
                self._take_spec(update.spec)
            if self._recorded is not None:
                self._recorded += update.writes
                self._room_to_record -= sum(change.nbytes + 1024 for change in update.writes)
                if self._room_to_record < 0:
                    self._recorded = None
            as_of = self.position.as_of
            self.position = Position(update.cursor, max(as_of, update.as_of or as_of))

    def write(self, changes: Iterable[Change], *, has_readers: bool) -> None:
        try:
            for change in _joined(changes):
                assert self.layers
                assert self.lock
                _write(self.layers, self.lock, change, has_readers=has_readers)
        except BaseException:
            self.is_torn = True
            raise

    def _take_spec(self, spec: Spec) -> None:
        """Only the initializer can change without a reset."""
        if spec.id != self.contents.spec.id:
            description = copy.deepcopy(self.description)
            description.spec.CopyFrom(spec_to_message(spec))
            description.spec_id = spec.id
            self.description, self.resolved = description, Resolved.of(description, None)
        self.contents.spec = spec

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Keeps the writes that are applied during the block, for recorded() to give."""
        with self._applying:
            self._recorded = []
            self._room_to_record = max(self.contents.nbytes, _LEAST_RECORDING_LIMIT)
        try:
            yield
        finally:
            with self._applying:
                self._recorded = None

    def recorded(self) -> tuple[list[Change], Position, Description]:
        """The writes since the recording began, and where they lead."""
        with self._applying:
            if self._recorded is None or self.is_torn:
                raise ResourceExhaustedError(
                    "cannot save the copy, as it changes faster than the client's disk takes it",
                    Reason.OVER_LIMIT,
                )
            return self._recorded.copy(), self.position, self.description


def _write(layers: Layered, lock: ReadWriteLock, change: Change, *, has_readers: bool) -> None:
    edit, overlaid = layers.plan_write(change), None
    edit.prepare()
    is_long = layers.planning_cost(change) + edit.extra_cost > _SHORT_WRITE_COST
    if has_readers and is_long and edit.overlaid_steps:
        overlaid = edit.overlaid_steps()
    with lock.write():
        with lock.step():
            edit.grow()
            if overlaid is None:
                edit.apply()
        if overlaid:
            _run_in_turns(lock, overlaid)
        if layers.spec.has_text or layers.spec.key_dtype.is_string:
            _run_in_turns(lock, layers.repack_strings())


def _run_in_turns(lock: ReadWriteLock, steps: Steps) -> None:
    while True:
        with lock.step():
            if next(steps, True):
                return
        time.sleep(_PAUSE_SECONDS)


def _joined(changes: Iterable[Change]) -> Iterator[Change]:
    """The changes, with each run of small stores as one, which pays numpy's fixed costs once."""
    run: list[Change] = []
    nbytes = 0
    for change in changes:
        nbytes += change.nbytes
        is_store = change.values and change.evicted is None
        if run and not (is_store and run[0].values and nbytes <= MIB):
            yield _as_one(run)
            run, nbytes = [], change.nbytes
        run.append(change)
    if run:
        yield _as_one(run)


def _as_one(run: list[Change]) -> Change:
    columns = zip(*([change.keys, *change.values] for change in run), strict=True)
    keys, *values = map(joined, columns)
    return Change(keys, values, evicted=run[0].evicted)


def _before_fork() -> None:
    """A child must not inherit half of an update."""
    _forking.acquire()
    _held.extend(_copies)
    for each in _held:
        each._applying.acquire()


def _after_fork(*, is_child: bool) -> None:
    while _held:
        (each := _held.pop())._applying.release()
        if is_child:
            each._begin_here()
    _forking.release()


_copies: weakref.WeakSet[LiveCopy] = weakref.WeakSet()
_held: list[LiveCopy] = []
_forking = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(is_child=False),
        after_in_child=lambda: _after_fork(is_child=True),
    )
