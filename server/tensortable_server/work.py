"""Where work runs. One event loop makes every decision; threads only do what it hands them."""

import _thread
import asyncio
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import grpc

from tensortable_core.limits import MIB

T = TypeVar("T")
_log = logging.getLogger(__name__)

# Working through this many bytes takes around a millisecond. For less, a thread costs more than
# the wait that it would spare other calls.
INLINE_COST = 2 * MIB
_THREADS = 32


async def run(cost: int, job: Callable[[], T]) -> T:
    """Runs a job that works through about `cost` bytes."""
    return job() if cost <= INLINE_COST else await in_thread(job)


def in_thread(job: Callable[[], T]) -> asyncio.Future[T]:
    """Starts a job on a thread. Awaiting it puts off any cancellation until the job is over."""
    future: asyncio.Future[T] = UncancellableFuture()
    start(partial(_run_for, [future, job]))
    return future


def _run_for(future_and_job: list[Any]) -> None:
    """Runs a job, and gives its outcome to its future.

    No variable holds either. The waiter may need the job's arrays freed as soon as it wakes, and an
    error's traceback would form a cycle with the future.
    """
    call_soon = future_and_job[0].get_loop().call_soon_threadsafe
    try:
        outcome = [future_and_job.pop()(), None]
    except BaseException as error:
        outcome = [None, error]
    outcome.append(future_and_job.pop())
    call_soon(_finish, outcome)


def _finish(outcome: list[Any]) -> None:
    result, error, future = outcome
    outcome.clear()
    future.set_exception(error) if error else future.set_result(result)


class _Threads:
    """A pool of threads. Unlike an executor, it takes no lock, so a finalizer may use it too."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        # An item for each thread that has been started, and for each that waits for a job.
        self._started: list[None] = []
        self._idle: list[None] = []

    def start(self, job: Callable[[], object]) -> None:
        try:
            self._idle.pop()
        except IndexError:
            if len(self._started) < _THREADS and not self._add_thread():
                job()
                return
        self._jobs.put(job)

    def _add_thread(self) -> bool:
        try:
            _thread.start_new_thread(self._work, ())
        except RuntimeError:
            # The system has no thread to give, or the interpreter is exiting.
            return False
        self._started.append(None)
        return True

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get()()
            except Exception:
                _log.exception("a background job failed")
            if len(self._idle) < _THREADS:
                self._idle.append(None)


_threads: defaultdict[int, _Threads] = defaultdict(_Threads)


def start(job: Callable[[], object]) -> None:
    """Starts a job on a thread or, if none can be had, runs it here. Any thread may call this."""
    _threads[os.getpid()].start(job)


class UncancellableFuture(asyncio.Future[Any]):
    """A task that is cancelled while it awaits this gets its CancelledError once this is done."""

    def cancel(self, msg: Any = None) -> bool:
        return False


async def uncancellable(work: Awaitable[T]) -> T:
    """Puts off a cancellation until the work is over, so that the caller's locks still cover it."""
    future, ended = asyncio.ensure_future(work), UncancellableFuture()
    future.add_done_callback(lambda _: ended.set_result(None))
    try:
        await ended
        return future.result()
    except asyncio.CancelledError:
        # Asyncio would log an error that nobody has looked at.
        future.exception()
        raise
    finally:
        # Otherwise an error's traceback and the future form a cycle that keeps the job's arrays.
        del future, work


_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    """The one event loop of this process's servers, as loops would compete for gRPC's poller."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_exception_handler(_report)
            # Never undone: grpc.aio closes its poller when its last user goes, from any thread.
            loop.call_soon(grpc.aio.init_grpc_aio)
            threading.Thread(target=loop.run_forever, name="tensortable-loop", daemon=True).start()
        return _loops[os.getpid()]


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # This one only means that a loop of the user's own took the poller's wake-up first.
    if not isinstance(context.get("exception"), BlockingIOError):
        loop.default_exception_handler(context)
