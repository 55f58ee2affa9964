"""Deadlines, and the things that end a call early: a timeout, a cancellation and Ctrl-C.

All three make the call's deadline pass, so there is one way for a call to stop.
"""

from __future__ import annotations

# `signal` wraps these in conversions to enums, which cost several times the system call.
import _signal  # type: ignore[import-not-found]
import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_SLEEP = 60.0
_HOLDERS_OF_TUNNELS = ("tensortable._transport.", "tensortable._cluster.")
# Their frames count as their caller's. gRPC makes named tuples of a greeting's metadata.
_LIBRARIES = ("threading", "concurrent.", "contextlib", "grpc", "namedtuple_")


class Instant(NamedTuple):
    """A time by both clocks: the wall clock can be set back, and the other stops during sleep."""

    wall: float
    monotonic: float

    @property
    def seconds_ago(self) -> float:
        return max(time.time() - self.wall, time.monotonic() - self.monotonic)


class Deadline:
    """The time that one operation has, for all its calls and their retries."""

    # See Attempts._first_ran_at.
    batch_first_ran_at: Instant | None = None

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.is_cancelled = False
        self.at = time.monotonic() + timeout

    def renew(self, steps: float = 1) -> None:
        """Starts the timeout again, for a call in which it bounds each step."""
        self.at = time.monotonic() + self.timeout * steps
        # Afterwards, as another thread may cancel it at any time.
        if self.is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        self.is_cancelled, self.at = True, -math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.at

    def within(self, seconds: float) -> Deadline:
        """A deadline that passes after `seconds`, or with this one if that is sooner."""
        return _Within(self, seconds)


class _Within(Deadline):
    """A shorter deadline inside another."""

    def __init__(self, whole: Deadline, seconds: float) -> None:
        self._whole = whole
        super().__init__(seconds)

    @property
    def at(self) -> float:
        return min(self._at, self._whole.at)

    @at.setter
    def at(self, at: float) -> None:
        self._at = at


class _Watchdog:
    """Interrupts calls at their deadlines. gRPC's own deadline covers a stream's whole life."""

    def __init__(self) -> None:
        self._watched: dict[Callable[[], None], Deadline] = {}
        # Not an Event, whose lock a signal's handler could not take.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wakes_at = math.inf
        self._start_once = threading.Lock()

    def watch(self, deadline: Deadline, interrupt: Callable[[], None]) -> None:
        self._watched[interrupt] = deadline
        # Usually false, so that a call costs no switch of threads.
        if deadline.at < self._wakes_at:
            if self._start_once.acquire(blocking=False):
                threading.Thread(target=self._run, name="tensortable-watchdog", daemon=True).start()
            self._wake.put(None)

    def look_again(self) -> None:
        """Wakes the thread, because a deadline has been brought forward."""
        self._wake.put(None)

    def unwatch(self, interrupt: Callable[[], None]) -> None:
        self._watched.pop(interrupt, None)

    def _run(self) -> None:
        while True:
            self._wakes_at = math.inf
            while not self._wake.empty():
                self._wake.get()
            self._wakes_at = self._interrupt_the_late()
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=max(self._wakes_at - time.monotonic(), 0))

    def _interrupt_the_late(self) -> float:
        """Interrupts each call whose deadline has passed, and returns when to look again."""
        now = time.monotonic()
        soonest = now + _LONGEST_SLEEP
        for interrupt, deadline in self._watched.copy().items():
            if deadline.at <= now:
                interrupt()
            else:
                soonest = min(soonest, deadline.at)
        return soonest


watchdog = _Watchdog()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Watchdog.__init__(watchdog))


class Cancellation:
    """Lets one thread give up on an operation that another is running."""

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


def obey_cancellation(deadline: Deadline) -> None:
    """Has the deadline pass as soon as this thread's operation is cancelled."""
    if cancellation := _current.get():
        cancellation.adopt(deadline)


def is_cancelled() -> bool:
    cancellation = _current.get()
    return cancellation is not None and cancellation.is_cancelled


class DeferredInterrupt:
    """Stands in for SIGINT's handler during a `with` block, and holds back what that raises.

    An exception that is raised inside grpcio loses a pending event, and its connection can then
    never be closed. So Ctrl-C ends the call, and is raised once the tunnel has been put away.
    """

    __slots__ = ("_deadline", "_raised", "_replaced")

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._replaced: Any = None
        self._raised: BaseException | None = None

    def __enter__(self) -> None:
        if callable(handler := _signal.getsignal(_signal.SIGINT)):
            self._replaced = handler
            try:
                _signal.signal(_signal.SIGINT, self)
            except ValueError:
                # This is not the main thread, which alone runs handlers.
                self._replaced = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self._replaced
        while isinstance(handler, DeferredInterrupt):
            handler = handler._replaced
        try:
            handler(number, frame)
        except BaseException as error:
            # Other code, such as a file's reader, would not notice the deadline.
            if not _holds_a_tunnel(frame):
                raise
            self._raised = error
            self._deadline.cancel()
            watchdog.look_again()

    def __exit__(self, *exception: object) -> None:
        if self._replaced:
            # The handler may have installed another.
            if _signal.getsignal(_signal.SIGINT) is self:
                _signal.signal(_signal.SIGINT, self._replaced)
            if self._raised:
                try:
                    raise self._raised.with_traceback(None) from None
                finally:
                    # Or the cycle through its frames would keep the caller's pins alive.
                    self._raised = None


def _holds_a_tunnel(frame: FrameType | None) -> bool:
    """Whether the interrupted code is the client's own, in the middle of a call."""
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_HOLDERS_OF_TUNNELS)
