"""A client's settings, and the connection that each process builds from them."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import math
import queue
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from tensortable._arguments import checked_amount
from tensortable._transport.background import Background, Work
from tensortable._transport.calls import Call, T, WriteIds, unary
from tensortable._transport.deadlines import Deadline, obey_cancellation
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.forks import gate
from tensortable._transport.pins import Pins
from tensortable._transport.pool import TunnelPool, closed_error
from tensortable._transport.traces import current_trace
from tensortable._transport.tunnel import FoundClusterError, Tunnel
from tensortable._values import TransportInfo
from tensortable_core.errors import (
    DeadlineExceededError,
    NotFoundError,
    PermissionDeniedError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.catalog_pb2 import ListContainersRequest
from tensortable_core.proto.resource_pb2 import Pin
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method, Request, Response

if TYPE_CHECKING:
    from tensortable._cluster.router import Router

_RENEWALS_PER_LEASE = 4
_RETRY_SECONDS = 1.0


def has_tracer() -> bool:
    """Whether the program has given OpenTelemetry a tracer provider. It imports nothing."""
    api = sys.modules.get("opentelemetry.trace")
    # The public getter searches the environment each time, which would show in a small read. If a
    # release renames this, calls go to the tracer that does nothing, and a test fails to say so.
    return api is not None and getattr(api, "_TRACER_PROVIDER", True) is not None


def needs_span() -> bool:
    """Whether a call is to make a span. One that is part of another call does not."""
    return has_tracer() and current_trace.get() is None


@dataclass(frozen=True)
class Settings:
    """The arguments of `connect`, checked."""

    endpoint: Endpoint
    timeout: float
    wait_for_ready: bool
    strict: bool

    @property
    def address(self) -> str:
        return self.endpoint.address


class Session:
    """Shared by a client, its views and its handles. It closes when the last of them is dropped.

    It is apart from its Connection, because that one's thread must not keep it alive.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_closed = False
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        # Calls in the background that `close` lets finish.
        self.unfinished: set[Future[Any]] = set()
        gate.join(self)
        _sessions.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.settings,)

    def __deepcopy__(self, memo: object) -> Session:
        return self

    def seconds(self, timeout: float | None) -> float:
        return self.settings.timeout if timeout is None else checked_amount(timeout, "timeout")

    def begin(self, timeout: float | None) -> Context:
        """Starts an operation, whose timeout counts from now."""
        deadline = Deadline(self.seconds(timeout))
        obey_cancellation(deadline)
        return Context(self, self._connection or self._connect(), deadline)

    def submit(self, job: Callable[[], T], deadline: Deadline, work: Work = Work.CALL) -> Future[T]:
        if work is Work.CALL and has_tracer():
            from tensortable._spans import submit_in_context

            submit = functools.partial(self._submit, deadline=deadline, work=work)
            return submit_in_context(submit, job, self.settings.address)
        return self._submit(job, deadline, work)

    def _submit(self, job: Callable[[], T], deadline: Deadline, work: Work) -> Future[T]:
        connection = self._connection or self._connect()
        with self._lock:
            if self.is_closed:
                raise closed_error(self.settings.address)
            return connection.background.submit(job, deadline, work)

    def _connect(self) -> Connection:
        with self._lock:
            if self._connection is None:
                connection = Connection(self.settings)
                weakref.finalize(self, connection.close_later).atexit = False
                if self.is_closed:
                    connection.close()
                self._connection = connection
            return self._connection

    def close(self) -> None:
        futures.wait(self.unfinished.copy())
        with self._lock:
            self.is_closed = True
        if self._connection:
            self._connection.close()

    def before_fork(self) -> None:
        if self._connection:
            self._connection.tunnels.before_fork()

    def after_fork_in_parent(self) -> None:
        if self._connection:
            self._connection.tunnels.after_fork_in_parent()

    def after_fork_in_child(self) -> None:
        # Even collecting the parent's gRPC objects could hang, or speak on its connections.
        _inherited.append(self._connection)
        self._connection, self._lock, self.unfinished = None, threading.Lock(), set()


class Context:
    """What the calls of one operation share: a connection and a deadline."""

    __slots__ = ("_session", "calls", "connection", "deadline", "strict")

    def __init__(self, session: Session | None, connection: Connection, deadline: Deadline) -> None:
        # Held so that it does not close during the operation.
        self._session = session
        self.connection, self.deadline, self.strict = connection, deadline, connection.strict
        # How many calls it has made.
        self.calls = 0

    def call(self, call: Call[T]) -> T:
        self.calls += 1
        if trace := current_trace.get():
            make = functools.partial(self.connection.call, deadline=self.deadline)
            return trace.counting(call, make)
        return self.connection.call(call, self.deadline)

    def ask(
        self,
        method: Method[Request, Response],
        request: Request | Packet[Request],
        *,
        stepwise: bool = False,
        is_bound: bool = False,
    ) -> Packet[Response]:
        """Makes a call that has one message each way."""
        return self.call(unary(method, request, stepwise=stepwise, is_bound=is_bound))


class Pinned(Protocol):
    """What a connection needs of a handle's target, to pin it again after a lease is lost."""

    def needs_new_pin(self, context: Context) -> bool: ...

    def describe(self, context: Context) -> object: ...


class Connection:
    """One process's way to a server or a cluster. Its thread renews the lease and cleans up."""

    def __init__(self, settings: Settings) -> None:
        # SimpleQueue.put is all that a finalizer may safely call. None only wakes the thread.
        self._dropped: queue.SimpleQueue[Pin | Tunnel | None] = queue.SimpleQueue()
        wake = functools.partial(self._dropped.put, None)
        self.strict = settings.strict
        self.tunnels = TunnelPool(
            settings.endpoint, self._dropped.put, wake, wait=settings.wait_for_ready
        )
        self.background = Background(settings.address)
        self.pins = Pins(self.call, self._dropped.put, wake)
        # The targets whose pins this process owns. `lock` guards it, and their pins.
        self.pinned: weakref.WeakSet[Pinned] = weakref.WeakSet()
        self.lock = threading.Lock()
        # A batch that writes borrows one for all its calls.
        self.batch_ids = WriteIds()
        self._router: Router | None = None
        if len(self.tunnels.seeds) > 1:
            self._route_to_cluster()
        self._ended_pins: list[Pin] = []
        self._is_closing = False
        # Where threads inherit their starter's context, renewals would join its trace.
        run = functools.partial(contextvars.Context().run, self._run)
        threading.Thread(target=run, name="tensortable-leases", daemon=True).start()

    def call(self, call: Call[T], deadline: Deadline) -> T:
        """Makes a call, with its retries, on the server or on the shards that it concerns."""
        if call.stepwise:
            deadline.renew()
        try:
            try:
                result: T = (self._router or self.tunnels).call(call, deadline)
            except FoundClusterError:
                result = self._route_to_cluster().call(call, deadline)
        except TensorTableError as error:
            # Or it and its frames keep each other, and so the caller's arrays and pins, alive
            # until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
            raise
        return result

    def transports(self, deadline: Deadline) -> list[TransportInfo]:
        """Makes a call on each server, and returns the transports that are then open."""
        call = unary(methods.LIST_CONTAINERS, ListContainersRequest())
        self.call(call, deadline)
        if self._router:
            self._router.call_every_node(call, deadline)
        return self.tunnels.transports()

    def _route_to_cluster(self) -> Router:
        # Imported only now, as most clients never need it.
        from tensortable._cluster.router import Router

        self._router = self._router or Router(self.tunnels, self.pins)
        return self._router

    def close_later(self) -> None:
        self._is_closing = True
        self._dropped.put(None)

    def close(self) -> None:
        self.pins.revoke()
        self.tunnels.close()
        self.background.stop()
        self._dropped.put(None)

    def _run(self) -> None:
        """The thread's loop. It sleeps until a renewal is due or something is dropped."""
        due: float | None = None
        pause = 0.0
        while not self._is_closing and not self.tunnels.closed.is_set():
            wait = min(due or math.inf, self.tunnels.close_idle()) - time.monotonic()
            self._collect_dropped(None if wait == math.inf else max(wait, 0))
            if not self._has_pins:
                due = None
                continue
            lease, started = self.pins.lease, time.monotonic()
            period = lease.seconds / _RENEWALS_PER_LEASE if lease else _RETRY_SECONDS
            due = due or started + period
            try:
                if not self._is_closing and (started >= due or not pause):
                    self._end_pins(Deadline(2 * period))
                    if started >= due:
                        due = started + period
                        self._keep_pins(Context(None, self, Deadline(2 * period)))
                        pause = 0
            except TensorTableError as error:
                # A refusal may last for good, so it slows to the pace of ordinary renewals.
                shortest = min(period, _RETRY_SECONDS) / 4
                pause = shortest if _is_outage(error) else min(max(2 * pause, shortest), period)
                due = time.monotonic() + pause
        if not self.tunnels.closed.is_set():
            self.close()

    @property
    def _has_pins(self) -> bool:
        return bool(self.pins.lease or self.pinned or self._ended_pins)

    def _collect_dropped(self, wait: float | None) -> None:
        """Waits for something to be dropped. It closes the tunnels, and notes the pins to end."""
        with contextlib.suppress(queue.Empty):
            dropped = self._dropped.get(timeout=wait)
            while True:
                if isinstance(dropped, Tunnel):
                    with gate:
                        self.tunnels.discard(dropped)
                elif dropped is not None:
                    self._ended_pins.append(dropped)
                dropped = self._dropped.get_nowait()

    def _end_pins(self, deadline: Deadline) -> None:
        if self._ended_pins:
            self.pins.remove(self._ended_pins, deadline)
            self._ended_pins = []

    def _keep_pins(self, context: Context) -> None:
        """Renews the lease and, if it was lost, pins again before anyone can drop the names."""
        self.pins.renew(context.deadline)
        with self.lock:
            lost = [target for target in self.pinned if target.needs_new_pin(context)]
        for target in lost:
            try:
                target.describe(context)
            except NotFoundError:
                with self.lock:
                    self.pinned.discard(target)
            except PermissionDeniedError:
                # The grant may come back, and the other containers' pins must not wait for it.
                continue


def _is_outage(error: TensorTableError) -> bool:
    is_away = isinstance(error, UnavailableError | DeadlineExceededError)
    return is_away and error.reason != Reason.TLS_FAILED


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_inherited: list[Connection | None] = []


@atexit.register
def _close_sessions() -> None:
    for session in list(_sessions):
        session.close()
