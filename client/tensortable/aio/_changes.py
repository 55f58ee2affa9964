"""The changes of a table or an embedding, for `async for`."""

from __future__ import annotations

import functools
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any, Concatenate, Self

from tensortable._handles import changes
from tensortable._transport.deadlines import Cancellation
from tensortable.aio._bridge import P, Wrapper, _result_of


class Changes(AsyncIterator[changes.Change]):
    """As `tt.Changes`. Cancelling a wait for the next change loses none."""

    def __init__(self, blocking: changes.Changes) -> None:
        self._blocking = blocking

    async def __anext__(self) -> changes.Change:
        ready = self._blocking._ready
        if not ready:
            await _on_own_thread(self._blocking._fill)
        if not ready:
            raise StopAsyncIteration
        return ready.popleft()

    async def close(self) -> None:
        self._blocking.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def followed(
    method: Callable[Concatenate[Any, P], changes.Changes],
) -> Callable[Concatenate[Any, P], Changes]:
    """For the blocking `changes`, which makes no call until its first item is drawn."""

    @functools.wraps(method)
    def call(self: Wrapper[Any], /, *given: P.args, **named: P.kwargs) -> Changes:
        return Changes(method(self._blocking, *given, **named))

    return call


async def _on_own_thread(job: Callable[[], None]) -> None:
    """Runs a job that may wait for any time, which must not take a thread from other calls."""
    future, cancellation = Future[None](), Cancellation()

    def run() -> None:
        try:
            future.set_result(cancellation.run(job))
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="tensortable-feed", daemon=True).start()
    await _result_of(future, cancellation)
