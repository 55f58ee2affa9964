"""Where work runs. One event loop makes every decision; threads only do what it hands them."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import grpc

from tensortable_core.limits import MIB

T = TypeVar("T")

# Working through this many bytes takes around a millisecond. For less, a thread costs more than
# the wait that it would spare other calls.
INLINE_COST = 2 * MIB
_THREADS = 32


async def run(cost: int, job: Callable[[], T]) -> T:
    """Runs a job that works through about `cost` bytes."""
    return job() if cost <= INLINE_COST else await in_thread(job)


def in_thread(job: Callable[[], T]) -> Coroutine[Any, Any, T]:
    """Starts a job on a thread. Awaiting it puts off any cancellation until the job is over."""
    return uncancellable(in_background(job))


def in_background(job: Callable[[], T]) -> asyncio.Future[T]:
    """Starts a job on a thread or, if no thread can be had, runs it here."""
    loop = asyncio.get_running_loop()
    # An executor that cannot start a thread raises, but keeps the job, which must not run twice.
    is_accepted: SimpleQueue[bool] = SimpleQueue()
    try:
        future = loop.run_in_executor(None, lambda: job() if is_accepted.get() else None)
    except RuntimeError:
        # The system has no thread to give, or the interpreter is exiting.
        is_accepted.put(False)
        done = loop.create_future()
        try:
            done.set_result(job())
        except Exception as error:
            done.set_exception(error)
        return done
    is_accepted.put(True)
    return cast("asyncio.Future[T]", future)


class UncancellableFuture(asyncio.Future[None]):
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
            loop.set_default_executor(ThreadPoolExecutor(_THREADS, "tensortable-work"))
            loop.set_exception_handler(_report)
            # Never undone: grpc.aio closes its poller when its last user goes, from any thread.
            loop.call_soon(grpc.aio.init_grpc_aio)
            threading.Thread(target=loop.run_forever, name="tensortable-loop", daemon=True).start()
        return _loops[os.getpid()]


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # This one only means that a loop of the user's own took the poller's wake-up first.
    if not isinstance(context.get("exception"), BlockingIOError):
        loop.default_exception_handler(context)
