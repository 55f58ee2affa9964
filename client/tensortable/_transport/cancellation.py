"""Giving up on an operation that another thread is running."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from tensortable._transport.retries import Deadline
from tensortable._transport.watchdog import watchdog

T = TypeVar("T")


class Cancellation:
    """Ends the operation as its timeout would, so that there is no second way for one to stop."""

    def __init__(self) -> None:
        self._asked_at = time.monotonic()
        self._seconds_queued = 0.0
        self._lock = threading.Lock()
        self._deadlines: list[Deadline] = []
        self.is_cancelled = False

    def run(self, job: Callable[[], T]) -> T:
        self._seconds_queued = time.monotonic() - self._asked_at
        token = _current.set(self)
        try:
            return job()
        finally:
            _current.reset(token)

    def adopt(self, deadline: Deadline) -> None:
        with self._lock:
            if not self._deadlines:
                deadline.at -= self._seconds_queued
            self._deadlines.append(deadline)
            if self.is_cancelled:
                deadline.cancel()

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            for deadline in self._deadlines:
                deadline.cancel()
        watchdog.look_again()


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def watch(deadline: Deadline) -> None:
    """Has the deadline pass as soon as this thread's operation is cancelled."""
    if cancellation := _current.get():
        cancellation.adopt(deadline)


def is_cancelled() -> bool:
    cancellation = _current.get()
    return cancellation is not None and cancellation.is_cancelled
