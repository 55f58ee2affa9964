"""Serves calls as frames on a stream that stays open (see tunnel.proto)."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import grpc

from tensortable_core import limits
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    UnauthenticatedError,
    UnavailableError,
)
from tensortable_core.wire import methods
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import (
    FrameSocket,
    Joiner,
    check_message_size,
    failure_frame,
    read_frame,
    to_frames,
)
from tensortable_core.wire.status import REASON_METADATA_KEY
from tensortable_server.access.callers import Caller, current_caller
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.tickets import Tickets
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.monitoring.calls import TUNNEL_PATH, UNKNOWN_METHOD
from tensortable_server.transport.dispatcher import ClientGoneError, Dispatcher, ServerCall
from tensortable_server.transport.streams import Context, GrpcStream, SocketStream, Stream


class Tunnel:
    """The Tunnel service, on gRPC and on direct connections."""

    def __init__(
        self, dispatcher: Dispatcher, keyring: Keyring | None, tickets: Tickets, *, is_a_node: bool
    ) -> None:
        self._dispatcher, self._keyring, self._tickets = dispatcher, keyring, tickets
        self._greeting = [(methods.NODE_METADATA_KEY, "1")] if is_a_node else []
        # How many streams are open, by transport.
        self.open = Counter({GrpcStream.transport: 0, SocketStream.transport: 0})
        # The tasks of the streams that are waiting for a call.
        self._idle: set[asyncio.Task[Any]] = set()
        self._is_draining = False

    def handler(self) -> grpc.GenericRpcHandler:
        exchange: Any = grpc.stream_stream_rpc_method_handler(self._serve_grpc)
        handlers = {methods.TUNNEL_METHOD: exchange}
        return grpc.method_handlers_generic_handler(methods.TUNNEL_SERVICE, handlers)

    def drain(self) -> None:
        """Ends each stream as soon as it has no call on it."""
        self._is_draining = True
        for task in self._idle:
            task.cancel()

    async def _serve_grpc(self, _: Any, context: Context[bytes, bytes]) -> None:
        """Greets a gRPC stream, with an offer of a direct connection if it asks, and serves it."""
        stream = GrpcStream(context, self._dispatcher.stall_seconds)
        try:
            with self._counting(stream), contextlib.ExitStack() as offers:
                caller = stream.authenticate(self._keyring)
                greeting: list[tuple[str, Any]] = [*self._greeting]
                if self._tickets.address and stream.metadata(methods.DIRECT_METADATA_KEY):
                    offer = offers.enter_context(self._tickets.offering(caller))
                    greeting.append((methods.OFFER_METADATA_KEY, offer.SerializeToString()))
                await context.send_initial_metadata(tuple(greeting))
                await self._serve_calls(stream, caller)
            return
        except ClientGoneError:
            return
        except (UnauthenticatedError, UnavailableError) as error:
            self._dispatcher.report(TUNNEL_PATH, error)
            status = error.code, str(error), ((REASON_METADATA_KEY, error.reason),)
        finally:
            stream.close()
        await context.abort(*status)

    async def serve_direct(self, frames: FrameSocket, caller: Caller) -> None:
        """Accepts a direct connection that has proved whose it is, and serves it."""
        current_caller.set(caller)
        stream = SocketStream(frames, self._dispatcher.stall_seconds)
        try:
            with self._counting(stream):
                await stream.write([], last=True)
                await self._serve_calls(stream, caller)
        except (UnauthenticatedError, UnavailableError) as error:
            failure = failure_frame(self._dispatcher.report(TUNNEL_PATH, error))
            await stream.write(failure, last=True)
        finally:
            stream.close()

    @contextlib.contextmanager
    def _counting(self, stream: Stream) -> Iterator[None]:
        if self.open.total() >= limits.MAX_TUNNELS:
            message = f"the server has its limit of {limits.MAX_TUNNELS:,} tunnels open"
            raise UnavailableError(message, Reason.OVERLOADED)
        self.open[stream.transport] += 1
        try:
            yield
        finally:
            self.open[stream.transport] -= 1

    async def _serve_calls(self, stream: Stream, caller: Caller) -> None:
        """Serves a stream's calls in turn, until its client leaves or the server drains."""
        while not self._is_draining:
            self._idle.add(stream.task)
            try:
                data = await stream.read(limits.IDLE_SECONDS)
            except asyncio.CancelledError:
                if self._is_draining:
                    return
                raise
            finally:
                self._idle.discard(stream.task)
            if data is None:
                return
            # A revoked token is refused before its call takes any memory.
            if self._keyring is not None:
                caller.token()
            try:
                call = _TunnelCall(stream, data)
            except InvalidArgumentError as error:
                failure = self._dispatcher.report(UNKNOWN_METHOD, error)
                await stream.write(failure_frame(failure), last=True)
                return
            if failed := await self._dispatcher.dispatch(call.frame.method, call):
                await stream.write(failure_frame(failed), last=True)
            if not call.frame.last:
                await call.skip_frames()
            # An idle stream must not keep its last call's memory.
            del data, call, failed


class _TunnelCall(ServerCall):
    """A call on a tunnel, whose messages are cut into frames."""

    _is_readable = True

    def __init__(self, stream: Stream, first_frame: memoryview) -> None:
        self._stream = stream
        # The latest frame, and its payload until that is taken.
        self._payload: memoryview | None
        self.frame, self._payload = read_frame(first_frame)
        self._first_head = self.frame

    @property
    def traceparent(self) -> str:
        return self._first_head.traceparent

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
        for frame, is_last in to_frames(message, last=last):
            await self._stream.write(frame, is_last, self.route.may_pause)

    async def skip_frames(self) -> None:
        """Reads the rest of a call that has already been answered."""
        try:
            while not self.frame.last:
                await self._next_frame()
        except InvalidArgumentError:
            raise ClientGoneError from None

    async def _next_frame(self) -> memoryview:
        # After a frame that does not parse, nobody can tell where the next call starts.
        if not self._is_readable:
            raise ClientGoneError
        if (data := await self._stream.read(self._stream.stall_seconds)) is None:
            raise ClientGoneError
        self._is_readable = False
        self.frame, payload = read_frame(data)
        self._is_readable = True
        return payload
