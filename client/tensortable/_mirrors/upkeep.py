"""What live mirrors and releases share: a thread that keeps one current, and its errors."""

from __future__ import annotations

import contextlib
import copy
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator

from tensortable._arguments import checked_amount
from tensortable._errors import NO_ANSWER
from tensortable._session import Session
from tensortable._transport.calls import unary
from tensortable._transport.deadlines import Cancellation, Deadline, is_cancelled
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shortages import as_shortage
from tensortable_core.wire import methods

# Twice the time between the answers of an idle feed.
LEAST_STALENESS = 1.0
_RETRY_SECONDS = 0.5
_REST_FACTOR, _LONGEST_REST = 10, 300.0
# How long a server gets to answer, if there is a copy to go on with.
_PROBE_SECONDS = 3.0
# For the calls of a client that has no timeout, as a thread must get to see that it was stopped.
_LONGEST_TIMEOUT = 60.0
# How soon a wait notices its deadline or a cancellation.
POLL_SECONDS = 0.05


class Task:
    """A step that a daemon thread repeats. The step gives the seconds to pause after it."""

    def __init__(self, label: str, inherited: Task | None = None) -> None:
        """In a forked child, a refusal of the parent's task stands until the server answers."""
        self._label = label
        error = inherited.error if inherited else None
        # The last step's error, and when that step began.
        self.error: TensorTableError | None = error if error and _is_refusal(error) else None
        self.failed_at = -math.inf
        self.is_stopped = False
        self._cancellation = Cancellation()
        # SimpleQueue.put is all that a finalizer may safely call.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(
        self, step: Callable[[], float], finish: Callable[[], None] = lambda: None, pause: float = 0
    ) -> None:
        name = "tensortable-mirror"
        self._thread = threading.Thread(None, self._run, name, (step, finish, pause), daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wake.put(None)

    def interrupt(self) -> None:
        """Ends the step that is running, which then counts as no failure."""
        self._cancellation.cancel()

    def stop_later(self) -> None:
        self.is_stopped = True
        self.wake()

    def stop(self) -> None:
        self.stop_later()
        self.interrupt()

    def join(self, seconds: float) -> None:
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(min(seconds, _LONGEST_TIMEOUT))

    def _run(self, step: Callable[[], float], finish: Callable[[], None], pause: float) -> None:
        while True:
            if pause and not self.is_stopped:
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=pause)
            while not self._wake.empty():
                self._wake.get()
            # One for each step, as it keeps every deadline that it has seen.
            self._cancellation = Cancellation()
            if self.is_stopped:
                break
            pause = self._attempt(step)
        try:
            finish()
        except Exception as error:
            self.fail(error, time.monotonic())

    def _attempt(self, step: Callable[[], float]) -> float:
        started = time.monotonic()
        try:
            pause = self._cancellation.run(step)
        except Exception as error:
            if self._cancellation.is_cancelled:
                return POLL_SECONDS
            self.fail(error, started)
            # A download or a fold that fills the disk must not be repeated without rest.
            is_costly = isinstance(self.error, ResourceExhaustedError)
            rest = min(_REST_FACTOR * (time.monotonic() - started), _LONGEST_REST)
            return max(_RETRY_SECONDS, rest * is_costly)
        self.error = None
        return pause

    def fail(self, raised: Exception, started: float) -> None:
        error = _as_our_error(raised)
        # An outage must not bring back rows that the server has refused.
        if self.error and _is_refusal(self.error) and not _is_refusal(error):
            return
        if error.reason == Reason.CLIENT_CLOSED:
            self.is_stopped = True
        elif self.error is None or self.error.reason != error.reason:
            details = raised if error.reason == Reason.INTERNAL else None
            logger = logging.getLogger("tensortable")
            logger.warning("%s: %s", self._label, str(error), exc_info=details)
        self.error, self.failed_at = error, started


def _as_our_error(error: Exception) -> TensorTableError:
    """An error with no frames, which would keep a copy alive."""
    if isinstance(error, TensorTableError):
        return copy.copy(error)
    shortage = as_shortage(error, "keep it current")
    return shortage or TensorTableError(f"keeping it current failed: {error!r}", Reason.INTERNAL)


def is_outage(error: TensorTableError) -> bool:
    return isinstance(error, NO_ANSWER) and error.reason != Reason.TLS_FAILED


def check_usable(label: str, error: TensorTableError | None, lag: float, limit: float) -> None:
    """Raises if the server refuses to be followed, or if the lag is over the limit.

    An outage or a shortage leaves the last rows in use.
    """
    if error and _is_refusal(error):
        raise copy.copy(error).about(label)
    if lag > limit:
        message = f"it may be {lag:.1f} s behind, and max_staleness is {limit:g} s"
        cause = error or "the server has not answered since, or its changes are not yet applied"
        raise UnavailableError(f"{label}: {message}: {cause}", Reason.STALE)


def _is_refusal(error: TensorTableError) -> bool:
    is_shortage = isinstance(error, ResourceExhaustedError) or error.reason == Reason.BAD_DIRECTORY
    return not (is_shortage or is_outage(error))


def checked_staleness(given: object) -> float:
    if given is None:
        return math.inf
    if (seconds := checked_amount(given, "max_staleness")) < LEAST_STALENESS:
        raise bad_argument("max_staleness", f"{LEAST_STALENESS:g} second or more", given)
    return seconds


def background_timeout(session: Session) -> float:
    return _LONGEST_TIMEOUT if session.settings.timeout == math.inf else session.settings.timeout


def probe(session: Session, ref: Ref, timeout: float | None) -> None:
    """Raises soon if the server is away, where other calls would wait for it."""
    request = DescribeRequest(resource=ref, without_counts=True)
    context = session.begin(min(session.seconds(timeout), _PROBE_SECONDS))
    try:
        context.call(unary(methods.DESCRIBE, request, is_optional=True))
    except TensorTableError as error:
        if is_outage(error):
            raise


def check_cancelled() -> None:
    if is_cancelled():
        raise DeadlineExceededError("it was cancelled", Reason.TIMED_OUT)


class Turns:
    """A lock whose wait ends at a deadline. A forked child and a pickle each get a free one."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[type[Turns], tuple[()]]:
        return Turns, ()

    @contextlib.contextmanager
    def take(self, deadline: Deadline, other: str) -> Iterator[None]:
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        while not lock.acquire(timeout=POLL_SECONDS):
            if deadline.has_passed:
                message = f"another {other} was still running after {deadline.timeout:g} s"
                raise DeadlineExceededError(message, Reason.TIMED_OUT)
        try:
            yield
        finally:
            lock.release()


def to_wall_clock(monotonic: float) -> float:
    return monotonic - time.monotonic() + time.time()


def from_wall_clock(wall: float) -> float:
    """The time.monotonic() of a past time. If the clock has been set back, its age is unknown."""
    age = time.time() - wall
    return time.monotonic() - max(age, 0) if age > -1 else -math.inf
