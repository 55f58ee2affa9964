"""When to try a call again, and what to raise when time is up. It decides, and does no I/O."""

from __future__ import annotations

import math
import random
import time

from tensortable._plans.call import Call
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.limits import WRITE_MEMORY_SECONDS

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
_SHUT_OUT = (Reason.TLS_FAILED, Reason.NO_TOKEN, Reason.BAD_TOKEN, Reason.NOT_GRANTED)
# Its own, so that retries never disturb a user's seeded `random`.
_jitter = random.SystemRandom()


class Deadline:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.is_cancelled = False
        self.at = time.monotonic() + timeout

    def renew(self, steps: float = 1) -> None:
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
        """One that may pass sooner than this, but never later."""
        return _Within(self, seconds)


class _Within(Deadline):
    def __init__(self, whole: Deadline, seconds: float) -> None:
        self._whole = whole
        super().__init__(seconds)

    @property
    def at(self) -> float:
        return min(self._at, self._whole.at)

    @at.setter
    def at(self, at: float) -> None:
        self._at = at


class LinkError(Exception):
    """The stream failed, or never opened."""

    def __init__(self, cause: str, *, was_open: bool) -> None:
        super().__init__(cause)
        self.was_open = was_open


class Attempts:
    def __init__(self, call: Call[object], deadline: Deadline, address: str, *, wait: bool) -> None:
        self._call = call
        self.deadline = deadline
        self.address = address
        self._waits = wait and not call.is_optional
        self._pause = 0.0
        self._gives_up_at: float | None = None
        self._last_failure: TensorTableError | None = None
        self._may_have_run = False

    def check_time(self) -> None:
        if self.deadline.has_passed:
            raise self._last_failure or self.timed_out()

    def timed_out(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"the server at {self.address} did not answer within {self.deadline.timeout:g} s"
            + self._doubt(),
            Reason.TIMED_OUT,
        )

    def _doubt(self) -> str:
        in_doubt = self._call.method.is_write and self._may_have_run
        return "; the write may or may not have happened" if in_doubt else ""

    def failure_for(self, error: LinkError) -> TensorTableError:
        self._may_have_run |= error.was_open
        if error.was_open and self.deadline.has_passed:
            return self.timed_out()
        verb = "lost the connection to" if error.was_open else "cannot reach"
        return UnavailableError(
            f"{verb} the server at {self.address}: {error}{self._doubt()}", Reason.UNREACHABLE
        )

    def _hides_the_outcome(self, error: TensorTableError) -> bool:
        """Whether this refusal of a retry says nothing of how an earlier attempt went."""
        is_moved = (
            error.reason in (Reason.NAME_MOVED, Reason.LAYOUT_CHANGED) and self._call.is_bound
        )
        return bool(self._doubt()) and (is_moved or error.reason in _SHUT_OUT)

    def pause_after(self, error: LinkError | TensorTableError) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none."""
        if isinstance(error, LinkError):
            # An attempt that the deadline cut short says less than the one before it.
            cut_short = self.deadline.has_passed and not error.was_open
            failure = (cut_short and self._last_failure) or self.failure_for(error)
            if not (error.was_open or self._waits):
                raise failure from None
        elif isinstance(error, UnavailableError) and error.reason != Reason.TLS_FAILED:
            failure = error
        elif self._hides_the_outcome(error):
            raise UnavailableError(
                f"the connection to {self.address} was lost, and {error}{self._doubt()}",
                Reason.OUTCOME_UNKNOWN,
            ) from None
        else:
            raise error
        self._last_failure = failure
        # Its frames lead back here, and the cycle would keep the caller's arrays and pins alive.
        error.__traceback__ = None
        now = time.monotonic()
        # Fixed once, as an upload's deadline moves with each part of each attempt.
        self._gives_up_at = self._gives_up_at or self.deadline.at
        if self._call.method.is_write and self._may_have_run:
            self._gives_up_at = min(self._gives_up_at, now + WRITE_MEMORY_SECONDS / 2)
        if now >= self._gives_up_at:
            raise failure from None
        pause = self._pause * _jitter.uniform(0.5, 1)
        self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
        return min(pause, self._gives_up_at - now)
