"""Turns the blocking client's methods into coroutines, which run them on the client's threads.

grpc.aio would need a second transport, and it ties a process to one event loop and forks badly.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar, cast, overload

from tensortable._session import Session
from tensortable._transport.background import Work
from tensortable._transport.deadlines import Cancellation, Deadline

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")
W = TypeVar("W", bound="Wrapper[Any]")
Awaited: TypeAlias = Coroutine[Any, Any, T]


class Wrapper(Generic[S]):
    """The awaitable face of a blocking object."""

    def __init__(self, blocking: S) -> None:
        self._blocking = blocking

    async def _call(self, job: Callable[[], T], timeout: float | None) -> T:
        return await in_thread(self._blocking._session, job, timeout)  # type: ignore[attr-defined]

    def __copy__(self) -> Self:
        return type(self)(copy.copy(self._blocking))

    def __repr__(self) -> str:
        return f"<aio.{repr(self._blocking)[1:]}"


def unwrapped(given: Any) -> Any:
    """The blocking object behind an argument, or behind each value of a mapping."""
    if isinstance(given, Wrapper):
        return given._blocking
    if isinstance(given, Mapping) and any(isinstance(each, Wrapper) for each in given.values()):
        return {name: unwrapped(each) for name, each in given.items()}
    return given


async def in_thread(
    session: Session, job: Callable[[], T], timeout: float | None, work: Work = Work.CALL
) -> T:
    """Runs a blocking job on one of the client's threads. Cancelling the task ends its call."""
    if session.is_closed:
        # It has no threads, and nothing left to wait for.
        return job()
    # This deadline is for the queue. A job that has begun keeps its own time.
    deadline, cancellation = Deadline(session.seconds(timeout)), Cancellation()
    running = session.submit(lambda: cancellation.run(job), deadline, work)
    return await _result_of(running, cancellation)


async def continue_in_thread(session: Session, job: Callable[[], T], deadline: Deadline) -> T:
    """As in_thread, for an operation that already has its deadline."""
    if session.is_closed:
        return job()
    cancellation = Cancellation()
    cancellation.adopt(deadline)
    return await _result_of(session.submit(job, deadline), cancellation)


async def _result_of(running: Future[T], cancellation: Cancellation) -> T:
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def report(_: object) -> None:
        # The loop may have closed meanwhile.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(done.set)

    running.add_done_callback(report)
    try:
        await done.wait()
    except asyncio.CancelledError:
        running.cancel()
        cancellation.cancel()
        # Or the job could still be using the caller's arrays. anyio cancels again at each await.
        while not done.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await done.wait()
        raise
    return running.result()


@overload
def awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Awaited[T]]: ...


@overload
def awaitable(
    method: Callable[Concatenate[Any, P], object], gives: type[W]
) -> Callable[Concatenate[Any, P], Awaited[W]]: ...


def awaitable(method: Callable[..., Any], gives: Any = None) -> Callable[..., Awaited[Any]]:
    """A blocking method as a coroutine, whose result is wrapped in `gives` if that is given."""

    @functools.wraps(method)
    async def call(self: Wrapper[Any], /, *given: Any, **named: Any) -> Any:
        result = await self._call(_bound(method, self, given, named), named.get("timeout"))
        return gives(result) if gives else result

    return call


def read(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Awaited[T]]:
    """A method of _reading.py as a coroutine. It runs on the wrapper, whose `_read` is awaited."""

    @functools.wraps(method)
    async def call(self: Wrapper[Any], /, *given: Any, **named: Any) -> T:
        result: T = await cast("Any", method)(self, *given, **named)
        return result

    return call


def another(
    method: Callable[Concatenate[Any, P], object],
) -> Callable[Concatenate[W, P], Awaited[W]]:
    """For a method that gives another object of its own class."""
    blocking = awaitable(method)

    @functools.wraps(method)
    async def call(self: W, /, *given: Any, **named: Any) -> W:
        return type(self)(await blocking(self, *given, **named))

    return call


def iterable(
    method: Callable[Concatenate[Any, P], Iterator[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    """For a method that gives an iterator, each of whose items is then awaited."""

    @functools.wraps(method)
    async def items(self: Wrapper[Any], /, *given: Any, **named: Any) -> AsyncIterator[T]:
        timeout = named.get("timeout")
        blocking = await self._call(_bound(method, self, given, named), timeout)
        while (item := await self._call(lambda: next(blocking, None), timeout)) is not None:
            yield item

    return items


def _bound(
    method: Callable[..., T], self: Wrapper[Any], given: tuple[Any, ...], named: dict[str, Any]
) -> Callable[[], T]:
    keywords = {name: unwrapped(value) for name, value in named.items()}
    return functools.partial(method, self._blocking, *map(unwrapped, given), **keywords)
