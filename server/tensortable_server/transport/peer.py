"""The client's end of a stream, which may stall or vanish at any time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

import grpc

from tensortable_core import limits

T = TypeVar("T")
Context = grpc.aio.ServicerContext


class PeerGoneError(Exception):
    """The client has left, or has been silent for too long. Its call can only be dropped."""


class Peer:
    """For the task that serves the stream. Close it when that is done."""

    def __init__(self, context: Context[bytes, bytes], stall_seconds: float) -> None:
        self._context = context
        self._stall_seconds = stall_seconds
        self._task = asyncio.current_task()
        # One timer that is seldom set, as asyncio.timeout() for each message is slow.
        self._timer: asyncio.TimerHandle | None = None
        self._gives_up_at: float | None = None
        self._has_stalled = False

    async def read(self, *, within: float | None = None) -> bytes | None:
        """The next message, or None at the end of the stream. `within` replaces the stall time."""
        message = await self._unless_stalled(self._context.read(), within or self._stall_seconds)
        return message if isinstance(message, bytes) else None

    async def write(self, message: bytes, *, is_patient: bool = False) -> None:
        try:
            writing = self._context.write(message)
            await (writing if is_patient else self._unless_stalled(writing, self._stall_seconds))
        except Exception as error:
            # grpc.aio raises several private types when the client has gone.
            raise PeerGoneError from error

    async def _unless_stalled(self, operation: Awaitable[T], seconds: float) -> T:
        self._gives_up_at = time.monotonic() + seconds
        if self._timer is None:
            self._check()
        try:
            return await operation
        except asyncio.CancelledError:
            if self._has_stalled and self._task and not self._task.uncancel():
                raise PeerGoneError from None
            raise
        finally:
            self._gives_up_at = None

    def _check(self) -> None:
        self._timer = None
        if self._gives_up_at is None:
            return
        if (left := self._gives_up_at - time.monotonic()) > 0:
            # The timer outlasts this wait, so it must be in time for the shortest next one.
            delay = min(left, self._stall_seconds, limits.IDLE_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(delay, self._check)
        elif self._task:
            self._has_stalled = True
            self._task.cancel()

    def close(self) -> None:
        self._task = None
        if self._timer:
            self._timer.cancel()
