"""When to try a call again, and what to raise when time is up. It decides, and does no I/O."""

from __future__ import annotations

import random
import time
from typing import Any

from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline, Instant
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.limits import WRITE_MEMORY_SECONDS
from tensortable_core.wire import methods

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
# Half of the server's memory. The other half is for a retry's way there.
RESEND_SECONDS = WRITE_MEMORY_SECONDS / 2
# These can fail an attempt before the server has looked for its write id.
_BEFORE_THE_WRITE_ID = (
    *(Reason.TLS_FAILED, Reason.NO_TOKEN, Reason.BAD_TOKEN, Reason.NOT_GRANTED, Reason.INSECURE),
    *(Reason.OUT_OF_FILES, Reason.OUT_OF_MEMORY, Reason.MEMORY_LIMIT, Reason.DISK_FULL),
    *(Reason.OVERLOADED, Reason.STARTING, Reason.BAD_FILE, Reason.INTERNAL),
    Reason.NO_DIRECT_TRANSPORT,
)
# A server that stops can look like a lasting fault too, but not several times in a row.
_MOST_LASTING_FAULTS = 3
_NEVER_RAN = (
    Reason.RESHARDING,
    Reason.OVERLOADED,
    Reason.STARTING,
    Reason.REPLICATING,
    Reason.WAITING_FOR_RANKS,
)
# A node may give these after it has stored a write. None stands for a broken stream.
_MAY_HAVE_RUN = (None, Reason.STORAGE_FAILED, Reason.NOT_PRIMARY, Reason.TOO_FEW_REPLICAS)
# A failure is reported in place of later ones of a lower rank. Any other reason has rank 0. For a
# change of names, CATCHING_UP says that the change is recorded, which no later failure undoes.
_RANKS: dict[str, int] = {Reason.CATCHING_UP: 2, Reason.CATALOG_DOWN: 1, Reason.REPLICATING: 1}
# Its own, so that retries never disturb a user's seeded `random`.
_jitter = random.SystemRandom()


class TunnelError(Exception):
    """The stream failed, or never opened."""

    def __init__(self, cause: str, *, was_open: bool, may_last: bool = False) -> None:
        super().__init__(cause)
        self.was_open = was_open
        # Whether its cause seems to be a setting, such as a proxy's limit or a closed port.
        self.may_last = may_last


class RetryPolicy:
    """How long to pause after a failure, and when to give up: for one server and for a cluster."""

    def __init__(self, deadline: Deadline, *, wait: bool) -> None:
        self._deadline, self._waits = deadline, wait
        self._pause = 0.0
        self._gives_up_at: float | None = None
        # What to raise on giving up.
        self.failure: TensorTableError | None = None

    def pause_after(
        self, failure: TensorTableError, *, is_down: bool, is_exhausted: bool = True
    ) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none.

        `is_down` says that the server is away, and `is_exhausted` that no other is left to try.
        """
        if failure.reason == Reason.OUTCOME_UNKNOWN:
            raise failure from None
        kept_rank = _RANKS.get(self.failure.reason, 0) if self.failure else -1
        rank = _RANKS.get(failure.reason, 0)
        # An attempt that the deadline cut short says less than the one before it.
        if rank > kept_rank or (rank == kept_rank and not self._deadline.has_passed):
            self.failure = failure
        # Fixed once, as an upload's deadline moves with each part of each attempt.
        self._gives_up_at = self._gives_up_at or self._deadline.at
        left = self._gives_up_at - time.monotonic()
        is_hopeless = failure.reason == Reason.TLS_FAILED or (is_down and not self._waits)
        if left <= 0 or (is_exhausted and is_hopeless):
            raise self._take_failure() from None
        if not is_exhausted:
            return 0
        pause = self._pause * _jitter.uniform(0.5, 1)
        self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
        return min(pause, left)

    def check_time(self) -> None:
        if self.failure and self._deadline.has_passed:
            raise self._take_failure() from None

    def _take_failure(self) -> TensorTableError:
        # Its frames lead back here, and the cycle would keep the caller's arrays and pins alive.
        failure, self.failure = self.failure, None
        assert failure
        return failure


class Attempts:
    """One call's attempts: whether one may have run, and so whether it may be sent again."""

    def __init__(self, call: Call[Any], deadline: Deadline, address: str, *, wait: bool) -> None:
        self._call = call
        self.deadline = deadline
        self.address = address
        self._policy = RetryPolicy(deadline, wait=wait and not call.is_optional)
        self._sent_at: Instant | None = None
        # When the first attempt that may have run was sent. A batch keeps its id through several
        # calls, so its operation holds this time for all of them.
        self._first_ran_at: Instant | None = None
        self._is_batch = call.method is methods.RUN_WRITE_BATCH
        self._may_have_run = False
        self._last_cause = ""
        # Why the server last asked for another attempt.
        self._last_answer = ""
        self._lasting_faults = 0

    def follow(self, earlier: Attempts) -> None:
        """Counts the attempts of a call that took the same write to another node."""
        self._may_have_run |= earlier._may_have_run
        self._first_ran_at = min(
            filter(None, (self._first_ran_at, earlier._first_ran_at)), default=None
        )
        self._last_cause = earlier._last_cause

    def check_time(self) -> None:
        self._policy.check_time()
        if self.deadline.has_passed:
            raise self.timed_out()

    def check_remembered(self) -> None:
        """Refuses to send a write again when the server may have forgotten that it ran."""
        ran_at = self.deadline.batch_first_ran_at if self._is_batch else self._first_ran_at
        if ran_at and ran_at.seconds_ago > RESEND_SECONDS:
            raise UnavailableError(
                f"a write to {self.address} may or may not have happened, and after "
                f"{RESEND_SECONDS:g} s it is not sent again, as it could apply twice"
                + (self._last_cause and f"; the last attempt: {self._last_cause}"),
                Reason.OUTCOME_UNKNOWN,
            )

    def note_sent(self) -> None:
        """Call it just before a write's last frame goes. Without that frame it cannot run."""
        self._sent_at = Instant(time.time(), time.monotonic())

    def timed_out(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"the server at {self.address} did not answer within {self.deadline.timeout:g} s"
            + self.doubt
            + (self._last_answer and f"; its answer to an earlier attempt: {self._last_answer}"),
            Reason.TIMED_OUT,
        )

    @property
    def doubt(self) -> str:
        return "; the write may or may not have happened" if self._may_have_run else ""

    def note_failure(self, error: TunnelError | TensorTableError) -> None:
        """Records a failed attempt, and whether its write may have run all the same."""
        sent_at, self._sent_at = self._sent_at, None
        reason = getattr(error, "reason", None)
        is_open_ended = (
            isinstance(error, TunnelError | UnavailableError) and reason not in _NEVER_RAN
        )
        if is_open_ended and sent_at:
            self._first_ran_at = self._first_ran_at or sent_at
            if self._is_batch:
                self.deadline.batch_first_ran_at = self.deadline.batch_first_ran_at or sent_at
            # A node gives a ranked reason before it writes rows, but also after it changes names.
            may_have_changed_names = reason in _RANKS and not self._call.is_bound
            self._may_have_run |= may_have_changed_names or reason in _MAY_HAVE_RUN
        self._last_cause = str(error)
        if isinstance(error, UnavailableError):
            self._last_answer = self._last_cause

    def failure_for(self, error: TunnelError | TensorTableError) -> TensorTableError:
        """What a failure comes to, if its attempt is the last."""
        if not isinstance(error, TunnelError):
            if not self._hides_the_outcome(error):
                return error
            is_retried = isinstance(error, UnavailableError) and error.reason != Reason.TLS_FAILED
            return UnavailableError(
                f"an attempt at {self.address} failed, and then {error}{self.doubt}",
                error.reason if is_retried else Reason.OUTCOME_UNKNOWN,
            )
        if error.was_open and self.deadline.has_passed:
            return self.timed_out()
        verb = "lost the connection to" if error.was_open else "cannot reach"
        return UnavailableError(
            f"{verb} the server at {self.address}: {error}{self.doubt}", Reason.UNREACHABLE
        )

    def _hides_the_outcome(self, error: TensorTableError) -> bool:
        """Whether this refusal of a retry says nothing of how an earlier attempt went."""
        is_moved = (
            error.reason in (Reason.NAME_MOVED, Reason.LAYOUT_CHANGED) and self._call.is_bound
        )
        return self._may_have_run and (is_moved or error.reason in _BEFORE_THE_WRITE_ID)

    def pause_after(self, error: TunnelError | TensorTableError) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none."""
        failure = self.failure_for(error)
        if failure is error and not isinstance(error, UnavailableError):
            raise error
        self._lasting_faults = self._lasting_faults + 1 if getattr(error, "may_last", False) else 0
        if self._lasting_faults >= _MOST_LASTING_FAULTS:
            raise failure from None
        is_down = isinstance(error, TunnelError) and not error.was_open
        if not is_down:
            # It reached the server, so it says more than any attempt before it.
            self._policy.failure = None
        # Its frames lead back here, and the cycle would keep the caller's arrays and pins alive.
        error.__traceback__ = None
        return self._policy.pause_after(failure, is_down=is_down)
