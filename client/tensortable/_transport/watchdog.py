"""Deadlines for streams that stay open. gRPC's own can only cover a stream's whole life."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable

from tensortable._transport.retries import Deadline

_LONGEST_SLEEP = 60.0


class _Watchdog:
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
        """For when a deadline has been brought forward."""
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
        """When to look again."""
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
