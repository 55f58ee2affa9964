"""A client's tie to its server: the settings, and what each process builds from them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from tensortable._arguments import checked_amount
from tensortable._plans.call import Plan, T, ask
from tensortable._plans.pins import Pins
from tensortable._plans.repeats import Repeat
from tensortable._plans.target import Context
from tensortable._transport import cancellation
from tensortable._transport.background import Background, Work
from tensortable._transport.driver import Driver
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.forks import gate
from tensortable._transport.link import Link
from tensortable._transport.pool import LinkPool, closed_error
from tensortable._transport.retries import Deadline
from tensortable_core.arrays import Numbers
from tensortable_core.errors import (
    DeadlineExceededError,
    NotFoundError,
    PermissionDeniedError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.leases_pb2 import RemovePinsRequest
from tensortable_core.proto.resource_pb2 import Pin
from tensortable_core.wire import methods

_RENEWALS_PER_LEASE = 4
_RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    timeout: float
    wait_for_ready: bool
    strict: bool

    @property
    def address(self) -> str:
        return self.endpoint.address


class Session:
    """Shared by a client, its views and its handles. It closes when the last of them is dropped."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_closed = False
        self._keeper: _Keeper | None = None
        self._lock = threading.Lock()
        gate.join(self)
        _sessions.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.settings,)

    def __deepcopy__(self, memo: object) -> Session:
        return self

    def seconds(self, timeout: float | None) -> float:
        return self.settings.timeout if timeout is None else checked_amount(timeout, "timeout")

    def deadline(self, timeout: float | Deadline | None) -> Deadline:
        if isinstance(timeout, Deadline):
            return timeout
        deadline = Deadline(self.seconds(timeout))
        cancellation.watch(deadline)
        return deadline

    def run(self, plan: Callable[[Context], Plan[T]], timeout: float | Deadline | None) -> T:
        keeper = self._keeper or self._start()
        return keeper.driver.run_until(plan(keeper.context), self.deadline(timeout))

    def repeat(self, repeat: Repeat, keys: Numbers, deadline: Deadline) -> Numbers | None:
        return self._keeper.driver.repeat(repeat, keys, deadline) if self._keeper else None

    def submit(self, job: Callable[[], T], deadline: Deadline, work: Work = Work.CALL) -> Future[T]:
        keeper = self._keeper or self._start()
        with self._lock:
            if self.is_closed:
                raise closed_error(self.settings.address)
            return keeper.background.submit(job, deadline, work)

    def _start(self) -> _Keeper:
        with self._lock:
            if self._keeper is None:
                keeper = _Keeper(self.settings)
                weakref.finalize(self, keeper.stop_later).atexit = False
                if self.is_closed:
                    keeper.stop()
                self._keeper = keeper
            return self._keeper

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
        if self._keeper:
            self._keeper.stop()

    def before_fork(self) -> None:
        if self._keeper:
            self._keeper.links.before_fork()

    def after_fork_in_parent(self) -> None:
        if self._keeper:
            self._keeper.links.after_fork_in_parent()

    def after_fork_in_child(self) -> None:
        # Even collecting the parent's gRPC objects could hang, or speak on its connections.
        _inherited.append(self._keeper)
        self._keeper, self._lock = None, threading.Lock()


class _Keeper:
    """One process's driver and pins, and the thread that renews the lease and tidies up."""

    def __init__(self, settings: Settings) -> None:
        # SimpleQueue.put is all that a finalizer may safely call. None only wakes the thread.
        self._chores: queue.SimpleQueue[Pin | Link | None] = queue.SimpleQueue()
        wake = functools.partial(self._chores.put, None)
        self.links = LinkPool(settings.endpoint, self._chores.put, wake)
        self.background = Background(settings.address)
        self._pins = Pins(self._chores.put, wake)
        self.driver = Driver(self.links, self._pins, wait=settings.wait_for_ready)
        self.context = Context(self._pins, strict=settings.strict)
        self._ended_pins: list[Pin] = []
        self._is_stopping = False
        threading.Thread(target=self._run, name="tensortable-keeper", daemon=True).start()

    def stop_later(self) -> None:
        self._is_stopping = True
        self._chores.put(None)

    def stop(self) -> None:
        self.driver.run(self._pins.revoke(), math.inf)
        self.links.close()
        self.background.stop()
        self._chores.put(None)

    def _run(self) -> None:
        due: float | None = None
        pause = 0.0
        while not self._is_stopping and not self.links.closed.is_set():
            wait = min(due or math.inf, self.links.close_idle()) - time.monotonic()
            self._collect_chores(None if wait == math.inf else max(wait, 0))
            if not self._has_pins:
                due = None
                continue
            lease, started = self._pins.lease, time.monotonic()
            period = lease.seconds / _RENEWALS_PER_LEASE if lease else _RETRY_SECONDS
            due = due or started + period
            try:
                if not self._is_stopping and (started >= due or not pause):
                    self.driver.run(self._end_pins(), 2 * period)
                    if started >= due:
                        due = started + period
                        self.driver.run(self._keep_pins(), 2 * period)
                        pause = 0
            except TensorTableError as error:
                # A refusal may last for good, so it slows to the pace of ordinary renewals.
                shortest = min(period, _RETRY_SECONDS) / 4
                pause = shortest if _is_outage(error) else min(max(2 * pause, shortest), period)
                due = time.monotonic() + pause
        if not self.links.closed.is_set():
            self.stop()

    @property
    def _has_pins(self) -> bool:
        return bool(self._pins.lease or self.context.pinned or self._ended_pins)

    def _collect_chores(self, wait: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            chore = self._chores.get(timeout=wait)
            while True:
                if isinstance(chore, Link):
                    with gate:
                        self.links.discard(chore)
                elif chore is not None:
                    self._ended_pins.append(chore)
                chore = self._chores.get_nowait()

    def _end_pins(self) -> Plan[None]:
        if self._ended_pins:
            yield from ask(methods.REMOVE_PINS, RemovePinsRequest(pins=self._ended_pins))
            self._ended_pins = []

    def _keep_pins(self) -> Plan[None]:
        """Renews the lease and, if it was lost, pins again before anyone can drop the names."""
        yield from self._pins.renew()
        with self.context.lock:
            lost = [target for target in self.context.pinned if target.needs_new_pin(self.context)]
        for target in lost:
            try:
                yield from target.describe(self.context)
            except NotFoundError:
                with self.context.lock:
                    self.context.pinned.discard(target)
            except PermissionDeniedError:
                # The grant may come back, and the other containers' pins must not wait for it.
                continue


def _is_outage(error: TensorTableError) -> bool:
    is_away = isinstance(error, UnavailableError | DeadlineExceededError)
    return is_away and error.reason != Reason.TLS_FAILED


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_inherited: list[_Keeper | None] = []


@atexit.register
def _close_sessions() -> None:
    for session in list(_sessions):
        session.close()
