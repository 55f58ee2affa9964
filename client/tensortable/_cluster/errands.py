"""Calls to several nodes at once. All are sent before any is awaited, so no thread is needed."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tensortable._cluster.nodes import Nodes
from tensortable._plans.call import Call
from tensortable._plans.write_ids import WriteIds
from tensortable._transport.exchange import Exchange
from tensortable._transport.forks import gate
from tensortable._transport.interrupts import DeferredInterrupt
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Attempts, Deadline, LinkError, RetryPolicy
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.resource_pb2 import WriteId


@dataclass(slots=True)
class Errand:
    address: str
    call: Call[Any]
    # How its errors begin, if the node does not answer: such as "table 't' in ..., shard 2".
    subject: Callable[[], str] | None = None
    node: str = ""
    # The seconds of silence after which another node is tried. None to wait out the deadline.
    patience: float | None = None
    write_id: WriteId | None = None
    attempts: Attempts | None = None
    result: Any = None
    error: TensorTableError | None = None
    # The failure itself, where `error` is what it would come to if it were the last.
    cause: LinkError | TensorTableError | None = None
    # Whether the wait for another node used up the time before its turn came.
    is_blameless: bool = False

    @property
    def is_outdated(self) -> bool:
        return self.error is not None and self.error.reason == Reason.LAYOUT_CHANGED

    @property
    def is_unanswered(self) -> bool:
        return isinstance(self.error, UnavailableError | DeadlineExceededError)


class Couriers:
    def __init__(self, links: LinkPool, nodes: Nodes, *, wait: bool) -> None:
        self.links, self.nodes, self.wait = links, nodes, wait
        self.write_ids = WriteIds()

    def try_once(self, errands: Sequence[Errand], deadline: Deadline) -> None:
        """Leaves each with a result or an error."""
        with gate.unless_inside(), DeferredInterrupt(deadline), ExitStack() as exchanges:
            sent = []
            for errand in errands:
                errand.error = errand.cause = None
                errand.is_blameless = deadline.has_passed
                errand.attempts = errand.attempts or Attempts(
                    errand.call, deadline, errand.address, wait=self.wait
                )
                errand.attempts.address = errand.address
                try:
                    exchange = Exchange(self.links, errand.address, errand.call)
                    exchanges.callback(exchange.close)
                    exchange.send(
                        errand.write_id, _shortened(deadline, errand.patience), errand.attempts
                    )
                    sent.append((errand, exchange, errand.attempts))
                except (LinkError, TensorTableError) as error:
                    self.fail(errand, error, deadline)
            for errand, exchange, attempts in sent:
                errand.is_blameless = deadline.has_passed
                try:
                    errand.result = exchange.receive(
                        _shortened(deadline, errand.patience),
                        attempts,
                        renews=errand.patience is not None,
                    )
                    self.nodes.note_success(errand.address)
                except (LinkError, TensorTableError) as error:
                    self.fail(errand, error, deadline)

    def fail(self, errand: Errand, error: LinkError | TensorTableError, deadline: Deadline) -> None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, errand.cause = None, error
        attempts = errand.attempts or Attempts(errand.call, deadline, errand.address, wait=False)
        attempts.note_failure(error)
        self.links.check_open(attempts.doubt)
        errand.error = attempts.failure_for(error)
        if errand.is_outdated:
            self.nodes.note_news(errand.address)
        elif errand.is_unanswered and not errand.is_blameless:
            self.nodes.note_failure(errand.address)
        errand.error = _about(errand, errand.error)

    def insist(
        self, errands: Sequence[Errand], deadline: Deadline, refresh: Callable[[], None]
    ) -> None:
        """Tries each until its own node answers or time is up. `refresh` asks where nodes are."""
        for errand in errands:
            errand.write_id = self.write_ids.borrow() if errand.call.method.is_write else None
        try:
            pending = list(errands)
            while pending:
                self.try_once(pending, deadline)
                pauses = [(errand, _pause_for(errand)) for errand in pending if errand.cause]
                pending = [errand for errand, pause in pauses if pause is not None]
                if longest := max((pause or 0 for _, pause in pauses), default=0):
                    self.links.rest(longest, deadline)
                    refresh()
                if deadline.has_passed:
                    return
                for errand in pending:
                    errand.address = self.nodes.address_of(errand.node)
        finally:
            for errand in errands:
                if errand.write_id:
                    self.write_ids.give_back(errand.write_id)


def _pause_for(errand: Errand) -> float | None:
    """None if it is not to be tried again."""
    assert errand.attempts
    assert errand.cause
    try:
        return errand.attempts.pause_after(errand.cause)
    except TensorTableError as error:
        errand.error = _about(errand, error.with_traceback(None))
        return None


def _about(errand: Errand, error: TensorTableError) -> TensorTableError:
    if errand.subject is None or not isinstance(error, UnavailableError | DeadlineExceededError):
        return error
    reason = Reason.UNREACHABLE if error.reason == Reason.TIMED_OUT else error.reason
    return UnavailableError(f"{errand.subject()}: {error}", reason)


def _shortened(deadline: Deadline, patience: float | None) -> Deadline:
    return deadline if patience is None else deadline.within(patience)


class Rounds:
    """Paces the attempts at something that another node, or a later layout, may serve."""

    def __init__(self, couriers: Couriers, deadline: Deadline, *, may_wait: bool = True) -> None:
        self._links, self._deadline = couriers.links, deadline
        self._policy = RetryPolicy(deadline, wait=may_wait and couriers.wait)

    def after(self, error: TensorTableError, *, is_exhausted: bool) -> None:
        """Raises if time is up. `is_exhausted` says that there is nowhere new to try."""
        is_down = error.reason in (Reason.UNREACHABLE, Reason.CATALOG_DOWN)
        pause = self._policy.pause_after(error, is_down=is_down, is_exhausted=is_exhausted)
        self._links.rest(pause, self._deadline)
        self._policy.check_time()
