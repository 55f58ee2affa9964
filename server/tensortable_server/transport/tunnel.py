"""Serves calls as frames on a gRPC stream that stays open (see tunnel.proto)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc

from tensortable_core import limits
from tensortable_core.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    Reason,
    UnauthenticatedError,
    UnavailableError,
)
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import (
    Joiner,
    check_message_size,
    failure_frame,
    read_frame,
    to_frames,
)
from tensortable_core.wire.methods import NODE_METADATA_KEY, TUNNEL_METHOD, TUNNEL_SERVICE
from tensortable_core.wire.status import REASON_METADATA_KEY
from tensortable_server.access.callers import Caller, current_caller
from tensortable_server.access.keyring import Keyring
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.monitoring.calls import TUNNEL_PATH, UNKNOWN_METHOD
from tensortable_server.transport.dispatcher import ClientGoneError, Dispatcher, ServerCall

T = TypeVar("T")
Context = grpc.aio.ServicerContext


class Tunnel:
    """The Tunnel service."""

    def __init__(self, dispatcher: Dispatcher, keyring: Keyring | None, *, is_a_node: bool) -> None:
        self._dispatcher, self._keyring = dispatcher, keyring
        self._greeting = ((NODE_METADATA_KEY, "1"),) if is_a_node else ()
        self._open = 0
        # The tasks of the streams that are waiting for a call.
        self._idle: set[asyncio.Task[Any]] = set()
        self._is_draining = False

    def handler(self) -> grpc.GenericRpcHandler:
        exchange: Any = grpc.stream_stream_rpc_method_handler(self._exchange)
        return grpc.method_handlers_generic_handler(TUNNEL_SERVICE, {TUNNEL_METHOD: exchange})

    def drain(self) -> None:
        """Ends each stream as soon as it has no call on it."""
        self._is_draining = True
        for task in self._idle:
            task.cancel()

    async def _exchange(self, _: Any, context: Context[bytes, bytes]) -> None:
        """Serves one stream's calls in turn, until its client leaves or the server drains."""
        stream = GrpcStream(context, self._dispatcher.stall_seconds)
        self._open += 1
        try:
            if self._open > limits.MAX_TUNNELS:
                message = f"the server has its limit of {limits.MAX_TUNNELS:,} tunnels open"
                raise UnavailableError(message, Reason.OVERLOADED)
            caller = stream.authenticate(self._keyring)
            await context.send_initial_metadata(self._greeting)
            while not self._is_draining:
                await self._serve_next_call(stream, caller)
            return
        except ClientGoneError:
            return
        except (UnauthenticatedError, UnavailableError) as error:
            self._dispatcher.report(TUNNEL_PATH, error)
            status = error.code, str(error), ((REASON_METADATA_KEY, error.reason),)
        finally:
            self._open -= 1
            stream.close()
        await context.abort(*status)

    async def _serve_next_call(self, stream: GrpcStream, caller: Caller) -> None:
        self._idle.add(task := stream.task)
        try:
            data = await stream.wait(stream.context.read(), limits.IDLE_SECONDS)
        except asyncio.CancelledError:
            if self._is_draining:
                raise ClientGoneError from None
            raise
        finally:
            self._idle.discard(task)
        if not isinstance(data, bytes):
            raise ClientGoneError
        # A revoked token is refused before its call takes any memory.
        if self._keyring is not None:
            caller.token()
        try:
            call = _TunnelCall(stream, data)
        except InvalidArgumentError as error:
            await stream.write(failure_frame(self._dispatcher.report(UNKNOWN_METHOD, error)))
            raise ClientGoneError from None
        if failure := await self._dispatcher.dispatch(call.frame.method, call):
            await stream.write(failure_frame(failure))
        if not call.frame.last:
            await call.skip_frames()


class _TunnelCall(ServerCall):
    """A call on a tunnel, whose messages are cut into frames."""

    _is_readable = True

    def __init__(self, stream: GrpcStream, first_frame: bytes) -> None:
        self._stream = stream
        # The latest frame, and its payload until that is taken.
        self._payload: memoryview | None
        self.frame, self._payload = read_frame(first_frame)

    async def read_message(self) -> memoryview | None:
        payload, self._payload = self._payload, None
        if payload is None:
            if self.frame.last:
                return None
            payload = await self._next_frame()
        if size := self.frame.size:
            check_message_size(size)
            self.reserve(size)
            joiner = Joiner(size)
            while not joiner.add(self.frame, payload):
                payload = await self._next_frame()
            return joiner.buffer.data
        # Only a call's first frame has a method. An upload's later parts count as what they build.
        if len(payload) > UNCOUNTED_TRANSIT_BYTES and self.frame.method:
            self.reserve(len(payload))
        return payload

    async def write_message(self, message: Pieces, last: bool) -> None:
        for frame, _ in to_frames(message, last=last):
            await self._stream.write(frame, self.route.may_pause)

    async def skip_frames(self) -> None:
        """Reads the rest of a call that has already been answered."""
        try:
            while not self.frame.last:
                await self._next_frame()
        except InvalidArgumentError:
            raise ClientGoneError from None

    async def _next_frame(self) -> memoryview:
        # After a frame that does not parse, nobody can tell where the next call starts.
        if not self._is_readable or (data := await self._stream.read()) is None:
            raise ClientGoneError
        self._is_readable = False
        self.frame, payload = read_frame(data)
        self._is_readable = True
        return payload


class GrpcStream:
    """Reads and writes a gRPC stream, and gives up on a client that stalls.

    The task that serves the stream makes it, and closes it.
    """

    def __init__(self, context: Context[bytes, bytes], stall_seconds: float) -> None:
        self.context, self._stall_seconds = context, stall_seconds
        task = asyncio.current_task()
        assert task is not None
        self.task = task
        # One timer serves all waits and is seldom set, because asyncio.timeout() is slow.
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._has_stalled = False

    def authenticate(self, keyring: Keyring | None) -> Caller:
        """Sets the current caller, and raises if the server has tokens and the caller has none."""
        metadata: Any = self.context.invocation_metadata() or ()
        authorizations = [value for key, value in metadata if key == "authorization"]
        address = unquote(self.context.peer()).removeprefix("ipv4:").removeprefix("ipv6:")
        current_caller.set(caller := Caller(address, authorizations, keyring))
        if keyring is not None:
            caller.token()
        return caller

    async def read(self) -> bytes | None:
        """Returns the next message, or None at the end of the stream."""
        try:
            message = await self.wait(self.context.read(), self._stall_seconds)
        except grpc.aio.BaseError as error:
            raise ClientGoneError from error
        if isinstance(message, bytes):
            return message
        if self.context.done():
            raise ClientGoneError
        return None

    async def write(self, message: bytes, may_pause: bool = False) -> None:
        try:
            writing = self.context.write(message)
            await (writing if may_pause else self.wait(writing, self._stall_seconds))
        except ClientGoneError:
            raise
        except Exception as error:
            # grpc.aio raises several private types when the client has gone.
            raise ClientGoneError from error

    async def wait(self, operation: Awaitable[T], seconds: float) -> T:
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
            delay = min(left, self._stall_seconds, limits.IDLE_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(delay, self._check_deadline)
        else:
            self._has_stalled = True
            self.task.cancel()

    def close(self) -> None:
        # A cancelled task keeps its frames, and so this object, which must not keep the task.
        del self.task
        if self._timer:
            self._timer.cancel()
