"""Calls to several nodes at once. All are sent before any is awaited, so no thread is needed."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensortable._cluster.nodes import Nodes
from tensortable._errors import NO_ANSWER
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline, DeferredInterrupt
from tensortable._transport.forks import gate
from tensortable._transport.pool import Exchange, TunnelPool
from tensortable._transport.retries import Attempts, RetryPolicy, TunnelError
from tensortable_core.errors import DataLossError, Reason, TensorTableError, UnavailableError
from tensortable_core.proto.resource_pb2 import WriteId


@dataclass(slots=True)
class NodeCall:
    """A call to one node, and its outcome."""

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
        return isinstance(self.error, NO_ANSWER)

    def within(self, deadline: Deadline) -> Deadline:
        return deadline if self.timeout is None else deadline.within(self.timeout)


class FanOut:
    """Makes calls to nodes, and records how each went."""

    def __init__(
        self, tunnels: TunnelPool, nodes: Nodes, meter: Callable[[int], None] | None = None
    ) -> None:
        """After each response, `meter` gets the bytes of all so far, but for rounds that failed."""
        self.tunnels, self.nodes, self.meter = tunnels, nodes, meter
        self._tally = _Tally(meter) if meter else None

    def try_once(self, node_calls: Sequence[NodeCall], deadline: Deadline) -> None:
        """Makes one attempt at each call, and leaves it with a result or an error."""
        tunnels, tally, exchanges = self.tunnels, self._tally, []
        with gate.unless_inside(), DeferredInterrupt(deadline):
            try:
                for each in node_calls:
                    each.error = each.cause = None
                    each.had_no_time = deadline.has_passed
                    # A read that goes well needs no record of its attempts.
                    attempts = self._attempts(each, deadline) if each.call.method.is_write else None
                    try:
                        call = tally.counting(each.call) if tally else each.call
                        exchange = Exchange(tunnels, tunnels.take(each.address, call), call)
                        exchanges.append((each, exchange))
                        exchange.send(each.within(deadline), each.write_id, attempts)
                    except (TunnelError, TensorTableError) as error:
                        self.fail(each, error, deadline)
                for each, exchange in exchanges:
                    if not each.cause:
                        self._receive(each, exchange, deadline)
            finally:
                for _, exchange in exchanges:
                    exchange.close()
        if tally:
            tally.end_round(is_kept=not any(each.error for each in node_calls))

    def _receive(self, sent: NodeCall, exchange: Exchange, deadline: Deadline) -> None:
        sent.had_no_time = deadline.has_passed
        try:
            sent.result = exchange.receive(sent.within(deadline), renews=sent.timeout is not None)
            self.nodes.note_success(sent.address)
        except (TunnelError, TensorTableError) as error:
            self.fail(sent, error, deadline)

    def _attempts(self, node_call: NodeCall, deadline: Deadline) -> Attempts:
        attempts = node_call.attempts = node_call.attempts or Attempts(
            node_call.call, deadline, node_call.address, wait=self.tunnels.wait
        )
        attempts.address = node_call.address
        return attempts

    def fail(
        self, failed: NodeCall, error: TunnelError | TensorTableError, deadline: Deadline
    ) -> None:
        """Records a failure on the call, and what it says about the node."""
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, failed.cause = None, error
        attempts = self._attempts(failed, deadline)
        attempts.note_failure(error)
        self.tunnels.check_open(attempts.doubt)
        failed.error = attempts.failure_for(error)
        if failed.is_outdated:
            self.nodes.note_newer_catalog(failed.address)
        elif failed.is_unanswered and not failed.had_no_time:
            self.nodes.note_failure(failed.address)
        failed.error = _about(failed, failed.error)

    def retry_until_answered(
        self, node_calls: Sequence[NodeCall], deadline: Deadline, refresh: Callable[[], object]
    ) -> None:
        """Tries each until its own node answers or time is up. `refresh` asks where nodes are."""
        write_ids = self.tunnels.write_ids
        borrowers = [each for each in node_calls if each.call.method.is_write and not each.write_id]
        for each in borrowers:
            each.write_id = write_ids.borrow()
        try:
            pending = list(node_calls)
            while pending:
                self.try_once(pending, deadline)
                pauses = [(each, _pause_for(each)) for each in pending if each.cause]
                pending = [each for each, pause in pauses if pause is not None]
                if longest := max((pause or 0 for _, pause in pauses), default=0):
                    self.tunnels.rest(longest, deadline)
                    refresh()
                if deadline.has_passed:
                    return
                for each in pending:
                    each.address = self.nodes.address_of(each.node)
        finally:
            for each in borrowers:
                assert each.write_id
                write_ids.give_back(each.write_id)


class _Tally:
    """Adds up the responses that the readers of some calls take, and tells a meter."""

    def __init__(self, meter: Callable[[int], None]) -> None:
        self._meter, self._kept, self._nbytes = meter, 0, 0

    def end_round(self, *, is_kept: bool) -> None:
        self._kept = self._nbytes = self._nbytes if is_kept else self._kept

    def counting(self, call: Call[Any]) -> Call[Any]:
        if (reader := call.reader) is None:
            return call
        return replace(call, reader=lambda responses: reader(self._counted(responses)))

    def _counted(self, responses: Iterable[Any]) -> Iterator[Any]:
        for each in responses:
            self._nbytes += len(each) if isinstance(each, memoryview) else each.array_bytes
            self._meter(self._nbytes)
            yield each


def _pause_for(node_call: NodeCall) -> float | None:
    """The seconds to wait before the call is tried again, or None if it is not to be."""
    assert node_call.attempts
    assert node_call.cause
    try:
        return node_call.attempts.pause_after(node_call.cause)
    except TensorTableError as error:
        node_call.error = _about(node_call, error.with_traceback(None))
        return None


def _about(node_call: NodeCall, error: TensorTableError) -> TensorTableError:
    """The error, with the shard named in it if it is damaged or the node did not answer."""
    if node_call.subject and error.reason == Reason.DAMAGED:
        subject = f"{node_call.subject()}, on the node {node_call.node} at {node_call.address}"
        return DataLossError(f"{subject}: {error}", error.reason)
    if node_call.subject is None or not isinstance(error, NO_ANSWER):
        return error
    reason = Reason.UNREACHABLE if error.reason == Reason.TIMED_OUT else error.reason
    return UnavailableError(f"{node_call.subject()}: {error}", reason)


def is_down(error: TensorTableError) -> bool:
    return error.reason in (Reason.UNREACHABLE, Reason.CATALOG_DOWN)


class Backoff:
    """Paces the attempts at something that another node, or a later layout, may serve."""

    def __init__(self, fan_out: FanOut, deadline: Deadline, *, may_wait: bool = True) -> None:
        self._tunnels, self._deadline = fan_out.tunnels, deadline
        self._policy = RetryPolicy(deadline, wait=may_wait and fan_out.tunnels.wait)

    def wait_after(
        self, error: TensorTableError, *, is_exhausted: bool, longest: float = math.inf
    ) -> None:
        """Raises if time is up. `is_exhausted` says that there is nowhere new to try."""
        pause = self._policy.pause_after(error, is_down=is_down(error), is_exhausted=is_exhausted)
        self._tunnels.rest(min(pause, longest), self._deadline)
        self._policy.check_time()
