"""Calls to several nodes at once. All are sent before any is awaited, so no thread is needed."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tensortable._cluster.nodes import Nodes
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline, DeferredInterrupt
from tensortable._transport.forks import gate
from tensortable._transport.pool import Exchange, TunnelPool
from tensortable._transport.retries import Attempts, RetryPolicy, TunnelError
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.resource_pb2 import WriteId


@dataclass(slots=True)
class NodeCall:
    address: str
    call: Call[Any]
    # How its errors begin, if the node does not answer: such as "table 't' in ..., shard 2".
    subject: Callable[[], str] | None = None
    node: str = ""
    # The seconds of silence after which another node is tried. None to wait out the deadline.
    timeout: float | None = None
    write_id: WriteId | None = None
    attempts: Attempts | None = None
    result: Any = None
    error: TensorTableError | None = None
    # The failure itself, where `error` is what it would come to if it were the last.
    cause: TunnelError | TensorTableError | None = None
    # Whether the wait for another node used up the time before its turn came.
    had_no_time: bool = False

    @property
    def is_outdated(self) -> bool:
        return self.error is not None and self.error.reason == Reason.LAYOUT_CHANGED

    @property
    def is_unanswered(self) -> bool:
        return isinstance(self.error, UnavailableError | DeadlineExceededError)


class FanOut:
    def __init__(self, tunnels: TunnelPool, nodes: Nodes) -> None:
        self.tunnels, self.nodes, self.wait = tunnels, nodes, tunnels.wait
        self.write_ids = tunnels.write_ids

    def try_once(self, node_calls: Sequence[NodeCall], deadline: Deadline) -> None:
        """Leaves each with a result or an error."""
        with gate.unless_inside(), DeferredInterrupt(deadline), ExitStack() as exchanges:
            sent = []
            for node_call in node_calls:
                node_call.error = node_call.cause = None
                node_call.had_no_time = deadline.has_passed
                node_call.attempts = node_call.attempts or Attempts(
                    node_call.call, deadline, node_call.address, wait=self.wait
                )
                node_call.attempts.address = node_call.address
                try:
                    exchange = Exchange(self.tunnels, node_call.address, node_call.call)
                    exchanges.callback(exchange.close)
                    exchange.send(
                        _shortened(deadline, node_call.timeout),
                        node_call.write_id,
                        node_call.attempts,
                    )
                    sent.append((node_call, exchange))
                except (TunnelError, TensorTableError) as error:
                    self.fail(node_call, error, deadline)
            for node_call, exchange in sent:
                node_call.had_no_time = deadline.has_passed
                try:
                    node_call.result = exchange.receive(
                        _shortened(deadline, node_call.timeout),
                        renews=node_call.timeout is not None,
                    )
                    self.nodes.note_success(node_call.address)
                except (TunnelError, TensorTableError) as error:
                    self.fail(node_call, error, deadline)

    def fail(
        self, node_call: NodeCall, error: TunnelError | TensorTableError, deadline: Deadline
    ) -> None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, node_call.cause = None, error
        attempts = node_call.attempts or Attempts(
            node_call.call, deadline, node_call.address, wait=False
        )
        attempts.note_failure(error)
        self.tunnels.check_open(attempts.doubt)
        node_call.error = attempts.failure_for(error)
        if node_call.is_outdated:
            self.nodes.note_newer_catalog(node_call.address)
        elif node_call.is_unanswered and not node_call.had_no_time:
            self.nodes.note_failure(node_call.address)
        node_call.error = _about(node_call, node_call.error)

    def retry_until_answered(
        self, node_calls: Sequence[NodeCall], deadline: Deadline, refresh: Callable[[], None]
    ) -> None:
        """Tries each until its own node answers or time is up. `refresh` asks where nodes are."""
        for node_call in node_calls:
            node_call.write_id = self.write_ids.borrow() if node_call.call.method.is_write else None
        try:
            pending = list(node_calls)
            while pending:
                self.try_once(pending, deadline)
                pauses = [
                    (node_call, _pause_for(node_call)) for node_call in pending if node_call.cause
                ]
                pending = [node_call for node_call, pause in pauses if pause is not None]
                if longest := max((pause or 0 for _, pause in pauses), default=0):
                    self.tunnels.rest(longest, deadline)
                    refresh()
                if deadline.has_passed:
                    return
                for node_call in pending:
                    node_call.address = self.nodes.address_of(node_call.node)
        finally:
            for node_call in node_calls:
                if node_call.write_id:
                    self.write_ids.give_back(node_call.write_id)


def _pause_for(node_call: NodeCall) -> float | None:
    """None if it is not to be tried again."""
    assert node_call.attempts
    assert node_call.cause
    try:
        return node_call.attempts.pause_after(node_call.cause)
    except TensorTableError as error:
        node_call.error = _about(node_call, error.with_traceback(None))
        return None


def _about(node_call: NodeCall, error: TensorTableError) -> TensorTableError:
    if node_call.subject is None or not isinstance(error, UnavailableError | DeadlineExceededError):
        return error
    reason = Reason.UNREACHABLE if error.reason == Reason.TIMED_OUT else error.reason
    return UnavailableError(f"{node_call.subject()}: {error}", reason)


def _shortened(deadline: Deadline, timeout: float | None) -> Deadline:
    return deadline if timeout is None else deadline.within(timeout)


class Backoff:
    """Paces the attempts at something that another node, or a later layout, may serve."""

    def __init__(self, fan_out: FanOut, deadline: Deadline, *, may_wait: bool = True) -> None:
        self._tunnels, self._deadline = fan_out.tunnels, deadline
        self._policy = RetryPolicy(deadline, wait=may_wait and fan_out.wait)

    def wait_after(self, error: TensorTableError, *, is_exhausted: bool) -> None:
        """Raises if time is up. `is_exhausted` says that there is nowhere new to try."""
        is_down = error.reason in (Reason.UNREACHABLE, Reason.CATALOG_DOWN)
        pause = self._policy.pause_after(error, is_down=is_down, is_exhausted=is_exhausted)
        self._tunnels.rest(pause, self._deadline)
        self._policy.check_time()
