"""Threads for submitted batches and asyncio calls. An executor's would hold up the exit."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
MAX_THREADS = 32


class Background:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(MAX_THREADS)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Not after stop()."""
        future: Future[T] = Future()
        self._jobs.put((future, job))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name="tensortable-call", daemon=True).start()
        return future

    def stop(self) -> None:
        """Ends the threads once the jobs so far are done."""
        self._jobs.put(None)

    def _work(self) -> None:
        while task := self._jobs.get():
            _settle(*task)
            # Or an idle thread would keep the job's pins and its client alive.
            del task
            self._idle.release()
        self._jobs.put(None)


def _settle(future: Future[T], job: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error.with_traceback(None))
