"""A client's stream of messages, on gRPC or on a socket. Both give up on a client that stalls."""

from __future__ import annotations

import asyncio
import contextvars
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc

from tensortable_core import limits
from tensortable_core.errors import DeadlineExceededError, Reason
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import FrameSocket
from tensortable_server.access.callers import Caller, current_caller
from tensortable_server.access.keyring import Keyring
from tensortable_server.transport.dispatcher import ClientGoneError

T = TypeVar("T")
Context = grpc.aio.ServicerContext


class Stream(ABC):
    """Reads and writes messages. The task that serves the stream makes it, and closes it."""

    transport: str

    def __init__(self, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        task = asyncio.current_task()
        assert task is not None
        self.task, self._loop = task, task.get_loop()
        # One timer serves all waits and is seldom set, because asyncio.timeout() is slow.
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._has_stalled = False

    @abstractmethod
    def read(self, seconds: float) -> Awaitable[memoryview | None]:
        """Gives the next message, or None at the end of the stream."""

    @abstractmethod
    async def write(self, message: Pieces, last: bool, may_pause: bool = False) -> None:
        """Writes a message. `last` says that it ends its call."""

    async def _wait(self, operation: Awaitable[T], seconds: float) -> T:
        """Awaits an operation on the stream, and raises ClientGoneError if it takes too long."""
        self._deadline = monotonic() + seconds
        if self._timer is None:
            self._check_deadline()
        try:
            return await operation
        except asyncio.CancelledError:
            if self._has_stalled and not self.task.uncancel():
                message = f"the client was silent for {seconds:g} s"
                raise ClientGoneError(DeadlineExceededError(message, Reason.TIMED_OUT)) from None
            raise
        finally:
            self._deadline = None

    def _check_deadline(self) -> None:
        """Cancels the stream's task if its wait has run out, and otherwise sets the timer again."""
        self._timer = None
        if self._deadline is None:
            return
        if (left := self._deadline - monotonic()) > 0:
            # The timer may outlast this wait, so it must be early enough for any next one.
            delay = min(left, self.stall_seconds, limits.IDLE_SECONDS)
            self._timer = self._loop.call_later(delay, self._check_deadline)
        else:
            self._has_stalled = True
            self.task.cancel()

    def close(self) -> None:
        # A cancelled task keeps its frames, and so this object, which must not keep the task.
        del self.task
        if self._timer:
            self._timer.cancel()


class GrpcStream(Stream):
    """The Stream of one gRPC call."""

    transport = "grpc"

    def __init__(self, context: Context[bytes, bytes], stall_seconds: float) -> None:
        super().__init__(stall_seconds)
        self._context = context

    def metadata(self, key: str) -> list[str]:
        pairs: Any = self._context.invocation_metadata() or ()
        return [value for name, value in pairs if name == key]

    def authenticate(self, keyring: Keyring | None) -> Caller:
        """Sets the current caller, and raises if the server has tokens and the caller has none."""
        address = unquote(self._context.peer()).removeprefix("ipv4:").removeprefix("ipv6:")
        seconds_left = self._context.time_remaining()
        caller = Caller(address, self.metadata("authorization"), keyring, seconds_left)
        current_caller.set(caller)
        if keyring is not None:
            caller.token()
        return caller

    async def read(self, seconds: float) -> memoryview | None:
        try:
            message = await self._wait(self._context.read(), seconds)
        except grpc.aio.BaseError as error:
            raise ClientGoneError from error
        if isinstance(message, bytes):
            return memoryview(message)
        if self._context.done():
            raise ClientGoneError
        return None

    async def write(self, message: Pieces, last: bool, may_pause: bool = False) -> None:
        data = b"".join(message)
        try:
            writing = self._context.write(data)
            await (writing if may_pause else self._wait(writing, self.stall_seconds))
        except ClientGoneError:
            raise
        except Exception as error:
            # grpc.aio raises several private types when the client has gone.
            raise ClientGoneError from error


class SocketStream(Stream):
    """The Stream of a direct connection. When that breaks, the stream's task is cancelled.

    It reads up to one frame ahead, and so notices a client that leaves during a call.
    """

    transport = "direct"

    def __init__(self, frames: FrameSocket, stall_seconds: float) -> None:
        super().__init__(stall_seconds)
        self._frames, self._descriptor = frames, frames.socket.fileno()
        self._reader: _EagerFuture | None = None
        self._read_ahead: memoryview | None = None
        self._is_listening = False
        self._listen(True)

    def _listen(self, is_listening: bool) -> None:
        self._is_listening = is_listening
        if is_listening:
            self._loop.add_reader(self._descriptor, self._receive)
        else:
            self._loop.remove_reader(self._descriptor)

    def _receive(self) -> None:
        """Hands the next frame to the task, or keeps it until the task asks."""
        try:
            frame = self._frames.receive() if self._is_listening else None
        except (OSError, MemoryError):
            self._listen(False)
            self.task.cancel()
            return
        if frame is None:
            return
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.finish_now(frame)
        else:
            self._read_ahead = frame
            self._listen(False)

    def read(self, seconds: float) -> Awaitable[memoryview | None]:
        reader = _EagerFuture(loop=self._loop)
        if self._read_ahead is None:
            self._reader = reader
        else:
            reader.set_result(self._read_ahead)
            self._read_ahead = None
            self._listen(True)
        if self._frames.has_more:
            # Not now, or a client that sends ahead could keep the loop to itself.
            self._loop.call_soon(self._receive)
        return self._wait(reader, seconds)

    async def write(self, message: Pieces, last: bool, may_pause: bool = False) -> None:
        # Even a scan may not pause here, as nothing would tell a paused client from a frozen one.
        try:
            if not self._frames.send(message):
                await self._wait(self._flush(), self.stall_seconds)
            elif not last:
                # Or a long answer to a quick client would keep the loop to itself.
                await asyncio.sleep(0)
        except OSError as error:
            raise ClientGoneError from error

    async def _flush(self) -> None:
        is_writable = asyncio.Event()
        self._loop.add_writer(self._descriptor, is_writable.set)
        try:
            while await is_writable.wait() and not self._frames.flush():
                is_writable.clear()
        finally:
            self._loop.remove_writer(self._descriptor)

    def close(self) -> None:
        self._listen(False)
        super().close()


class _EagerFuture(asyncio.Future[memoryview]):
    """A future that resumes its one task at once, which saves each call a turn of the loop."""

    _resume: Callable[[Any], object] | None = None

    def add_done_callback(
        self, fn: Callable[[Any], object], /, *, context: contextvars.Context | None = None
    ) -> None:
        assert context is not None
        self._resume, self._task_context = fn, context

    def finish_now(self, result: memoryview) -> None:
        """Sets the result, and runs the task. Call it from the loop, outside any task."""
        self.set_result(result)
        assert self._resume
        self._task_context.run(self._resume, self)

    def cancel(self, msg: Any = None) -> bool:
        if self._resume and not self.done():
            super().add_done_callback(self._resume, context=self._task_context)
            self._resume = None
        return super().cancel(msg)
