"""The lock between a live mirror's readers and the thread that applies its changes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager

from tensortable_core.errors import Reason, UnavailableError


class ReadWriteLock:
    """Short reads take turns with the steps of a write, and long ones run between two writes.

    Long reads run side by side. A short read never waits for one, even if a write does.
    """

    def __init__(self, *, is_poisoned: bool) -> None:
        # A step holds the door while it waits, or a loop of reads could keep the mutex for ever.
        self._door, self._mutex = threading.Lock(), threading.RLock()
        self._changed = threading.Condition()
        self._long_reads: set[object] = set()
        self._is_writing = False
        # Whether a step has failed, which may have left half of a write.
        self.is_poisoned = is_poisoned

    def check(self) -> None:
        """A short read calls this once it has the lock."""
        if self.is_poisoned:
            raise UnavailableError(
                "a change could not be applied, and the copy is being opened again", Reason.STALE
            )

    def short_read(self) -> AbstractContextManager[object]:
        with self._door:
            return self._mutex

    @contextlib.contextmanager
    def long_read(self) -> Iterator[None]:
        token = object()
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._is_writing)
                self._long_reads.add(token)
            self.check()
            yield
        finally:
            with self._changed:
                self._long_reads.discard(token)
                self._changed.notify_all()

    @contextlib.contextmanager
    def write(self) -> Iterator[None]:
        """Shuts out long reads. One thread at a time may write."""
        try:
            with self._changed:
                self._is_writing = True
                self._changed.wait_for(lambda: not self._long_reads)
            yield
        finally:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Inside a write, shuts out short reads too."""
        with self._door, self._mutex:
            try:
                yield
            except BaseException:
                self.is_poisoned = True
                raise
