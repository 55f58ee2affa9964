"""Threads for submitted batches and asyncio calls. An executor's would hold up the exit."""

from __future__ import annotations

import enum
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from tensortable._transport.deadlines import Deadline, watchdog
from tensortable_core.errors import DeadlineExceededError, Reason

T = TypeVar("T")
MAX_THREADS = 32


class Work(enum.Enum):
    """A kind of job. Each has threads of its own, so that it never waits behind another."""

    CALL = enum.auto()
    MIRROR_READ = enum.auto()
    # The first read of an unpickled mirror, which may have to download it.
    MIRROR_OPENING = enum.auto()


class Background:
    """Runs jobs on daemon threads, and gives their futures."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._threads = {work: _Threads() for work in Work}
        # Not the watchdog's thread, as a future's callbacks are the user's and may block.
        self._reporters = _Threads()

    def submit(self, job: Callable[[], T], deadline: Deadline, work: Work) -> Future[T]:
        """Queues a job. One that is still queued at its deadline fails then, and never runs."""
        task = _Task(job, deadline, self._address, self._reporters)
        self._threads[work].submit(task.run)
        return task.future

    def stop(self) -> None:
        """Ends the threads once the jobs so far are done."""
        for threads in (*self._threads.values(), self._reporters):
            threads.stop()


class _Task(Generic[T]):
    """A queued job, which either runs or fails at its deadline."""

    def __init__(
        self, job: Callable[[], T], deadline: Deadline, address: str, reporters: _Threads
    ) -> None:
        self.future: Future[T] = Future()
        # Whichever thread pops the job completes the future.
        self._unclaimed = [job]
        self._deadline, self._address, self._reporters = deadline, address, reporters
        watchdog.watch(deadline, self._expire)

    def _expire(self) -> None:
        watchdog.unwatch(self._expire)
        self._reporters.submit(self.run)

    def run(self) -> None:
        """Completes the future, unless another thread has claimed the job."""
        try:
            job = self._unclaimed.pop()
        except IndexError:
            return
        watchdog.unwatch(self._expire)
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            if self._deadline.has_passed:
                raise DeadlineExceededError(
                    f"the call to {self._address} was not sent within {self._deadline.timeout:g} "
                    f"s, as it waited for one of the client's {MAX_THREADS} threads",
                    Reason.TIMED_OUT,
                )
            self.future.set_result(job())
        except BaseException as error:
            self.future.set_exception(error.with_traceback(None))


class _Threads:
    """A queue of jobs with up to MAX_THREADS threads, which start as they are needed."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(MAX_THREADS)

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name="tensortable-call", daemon=True).start()

    def stop(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            # Or an idle thread would keep the job's result alive.
            del job
            self._idle.release()
        self._jobs.put(None)
