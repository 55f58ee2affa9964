"""Serves routes over the tunnel (see tunnel.proto)."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import ExitStack, aclosing, nullcontext
from time import perf_counter
from typing import Any

import grpc

from tensortable_core import limits
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    TensorTableError,
    UnauthenticatedError,
    UnavailableError,
    error_from_status,
    quoted,
)
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire.codec import Packet, encode, size_of
from tensortable_core.wire.frames import (
    FRAME_BYTES,
    Joiner,
    check_message_size,
    failure_frame,
    read_frame,
    to_frames,
)
from tensortable_core.wire.methods import NODE_METADATA_KEY, TUNNEL_METHOD, TUNNEL_SERVICE
from tensortable_core.wire.status import REASON_METADATA_KEY
from tensortable_server.access.callers import Caller, current_caller
from tensortable_server.calls.routes import Route, as_reply
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.monitoring.calls import TUNNEL_PATH, UNKNOWN_METHOD
from tensortable_server.transport.door import Door
from tensortable_server.transport.peer import Context, Peer, PeerGoneError
from tensortable_server.transport.shortcut import Shortcut


class Tunnel:
    def __init__(self, routes: Iterable[Route], door: Door, *, is_a_node: bool) -> None:
        self._greeting = ((NODE_METADATA_KEY, "1"),) if is_a_node else ()
        self._routes = {route.method.path: route for route in routes}
        self._door = door
        self._shortcut = Shortcut(self._routes, door)
        self._open = 0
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
        door = self._door
        if self._open >= limits.MAX_TUNNELS:
            message = f"the server has its limit of {limits.MAX_TUNNELS:,} tunnels open"
            await self._refuse(context, UnavailableError(message, Reason.OVERLOADED))
        current_caller.set(caller := Caller(context, door.keyring))
        peer = Peer(context, door.admission.stall_seconds)
        self._open += 1
        try:
            if door.keyring is not None:
                caller.token()
            await context.send_initial_metadata(self._greeting)
            while not self._is_draining:
                first_frame = await self._next_call(peer)
                # Before the call takes any memory. The guard checks what the token may do.
                if door.keyring is not None:
                    caller.token()
                if (answer := self._shortcut.answer(first_frame)) is None:
                    await _Call(peer, door).serve(first_frame, self._routes)
                elif len(answer) <= UNCOUNTED_TRANSIT_BYTES:
                    await peer.write(answer)
                else:
                    with door.budget.holding(len(answer)):
                        await peer.write(answer)
                del first_frame, answer
        except PeerGoneError:
            pass
        except (UnauthenticatedError, UnavailableError) as error:
            await self._refuse(context, error)
        finally:
            self._open -= 1
            peer.close()

    async def _refuse(self, context: Context[bytes, bytes], error: TensorTableError) -> None:
        if self._door.counts:
            self._door.counts.record(TUNNEL_PATH, perf_counter(), error)
        await context.abort(error.code, str(error), ((REASON_METADATA_KEY, error.reason),))

    async def _next_call(self, peer: Peer) -> bytes:
        task = asyncio.current_task()
        assert task is not None
        self._idle.add(task)
        try:
            return await _next_frame(peer, within=limits.IDLE_SECONDS)
        except asyncio.CancelledError:
            if self._is_draining:
                raise PeerGoneError from None
            raise
        finally:
            self._idle.discard(task)


async def _next_frame(peer: Peer, *, within: float | None = None) -> bytes:
    data = await peer.read(within=within)
    if data is None:
        raise PeerGoneError
    return data


class _Call:
    def __init__(self, peer: Peer, door: Door) -> None:
        self._peer = peer
        self._admission = door.admission
        self._budget = door.budget
        self._counts = door.counts
        # Counts the request that is being worked on, if it is large.
        self._request_memory = ExitStack()
        self._has_all_frames = False
        self._is_readable = True

    async def serve(self, first_frame: bytes, routes: dict[str, Route]) -> None:
        route, counts = None, self._counts
        started = perf_counter() if counts else 0
        try:
            frame, payload = self._parse(first_frame)
            route = routes.get(frame.method)
            if route is None:
                message = f"this server has no method {quoted(frame.method)}"
                raise error_from_status(grpc.StatusCode.UNIMPLEMENTED, message, Reason.BAD_MESSAGE)
            admit = self._admission.admit(is_exempt=route.is_never_shed, may_pause=route.may_pause)
            with admit:
                await self._answer(route, frame, payload)
            if counts:
                counts.record(route.method.path, started)
        except (PeerGoneError, asyncio.CancelledError) as error:
            self._count_failure(route, started, error)
            raise
        except Exception as error:
            await self._peer.write(self._failure_frame(route, started, error))
        if not self._is_readable:
            raise PeerGoneError
        try:
            while not self._has_all_frames:
                self._parse(await _next_frame(self._peer))
        except InvalidArgumentError:
            # The call has had its answer, so there is none to put this failure in.
            raise PeerGoneError from None

    def _failure_frame(self, route: Route | None, started: float, error: Exception) -> bytes:
        reply = as_reply(error, route)
        self._count_failure(route, started, reply)
        return failure_frame(reply)

    def _count_failure(self, route: Route | None, started: float, error: BaseException) -> None:
        if self._counts:
            self._counts.record(route.method.path if route else UNKNOWN_METHOD, started, error)

    async def _answer(self, route: Route, frame: Frame, payload: memoryview) -> None:
        # Closed here, as a generator left to the garbage collector costs a task of its own.
        async with aclosing(self._requests(route, frame, payload)) as requests:
            with self._request_memory:
                async with aclosing(route.serve(requests)) as responses:
                    # One behind, to know which is the last without spending a frame on saying so.
                    response = await anext(responses)
                    async for following in responses:
                        await self._send(route, response, last=False)
                        response = following
                await self._send(route, response, last=True)

    def _parse(self, data: bytes) -> tuple[Frame, memoryview]:
        # After a frame that does not parse, nobody can tell where the next call starts.
        self._is_readable = False
        frame, payload = read_frame(data)
        self._is_readable, self._has_all_frames = True, frame.last
        return frame, payload

    async def _requests(
        self, route: Route, frame: Frame, payload: memoryview
    ) -> AsyncGenerator[Packet[Any], None]:
        while True:
            if frame.size:
                check_message_size(frame.size)
                route.check_size(frame.size)
                self._request_memory.close()
                self._request_memory.enter_context(self._budget.transit(frame.size))
                joiner = Joiner(frame.size)
                while not joiner.add(frame, payload):
                    frame, payload = self._parse(await _next_frame(self._peer))
                payload = joiner.buffer.data
            elif frame.method and len(payload) > UNCOUNTED_TRANSIT_BYTES:
                self._request_memory.enter_context(self._budget.transit(len(payload)))
            yield await route.decode(payload)
            if frame.last:
                return
            frame, payload = self._parse(await _next_frame(self._peer))

    async def _send(self, route: Route, response: Packet[Any], *, last: bool) -> None:
        message = encode(response)
        # A slow client keeps a one-message answer alive after its handler has stopped counting it.
        size = 0 if route.streams_responses else size_of(message)
        with self._budget.holding(size) if size > FRAME_BYTES else nullcontext():
            for frame, _ in to_frames(message, last=last):
                await self._peer.write(frame, is_patient=route.may_pause)
