"""Serves routes over the tunnel (see tunnel.proto)."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

import grpc

from tensortable_core.errors import InvalidArgumentError, Reason, error_from_status, quoted
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.frames import Joiner, failure_frame, read_frame, to_frames
from tensortable_core.wire.methods import TUNNEL_METHOD, TUNNEL_SERVICE
from tensortable_server.rpc.plain import Context, read_message
from tensortable_server.rpc.routes import Requests, Route, as_reply


class Tunnel:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = {route.method.path: route for route in routes}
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
        try:
            await context.send_initial_metadata(())
            while not self._is_draining:
                await _Call(context).serve(await self._next_call(context), self._routes)
        except _StreamEndedError:
            pass

    async def _next_call(self, context: Context[bytes, bytes]) -> bytes:
        task = asyncio.current_task()
        assert task is not None
        self._idle.add(task)
        try:
            return await _next_frame(context)
        except asyncio.CancelledError:
            if self._is_draining:
                raise _StreamEndedError from None
            raise
        finally:
            self._idle.discard(task)


class _StreamEndedError(Exception):
    pass


async def _next_frame(context: Context[bytes, bytes]) -> bytes:
    data = await read_message(context)
    if data is None:
        raise _StreamEndedError
    return data


class _Call:
    def __init__(self, context: Context[bytes, bytes]) -> None:
        self._context = context
        self._has_all_frames = False
        self._is_readable = True

    async def serve(self, first_frame: bytes, routes: dict[str, Route]) -> None:
        route = None
        try:
            frame, payload = self._parse(first_frame)
            route = routes.get(frame.method)
            if route is None:
                message = f"this server has no method {quoted(frame.method)}"
                raise error_from_status(grpc.StatusCode.UNIMPLEMENTED, message, Reason.BAD_MESSAGE)
            async with aclosing(route.serve(self._requests(route, frame, payload))) as responses:
                # One behind, to know which is the last without spending a frame on saying so.
                response = await anext(responses)
                async for following in responses:
                    await self._send(response, last=False)
                    response = following
            await self._send(response, last=True)
        except _StreamEndedError:
            raise
        except Exception as error:
            await self._write(failure_frame(as_reply(error, route)))
        if not self._is_readable:
            raise _StreamEndedError
        try:
            while not self._has_all_frames:
                self._parse(await _next_frame(self._context))
        except InvalidArgumentError:
            # The call has had its answer, so there is none to put this failure in.
            raise _StreamEndedError from None

    def _parse(self, data: bytes) -> tuple[Frame, memoryview]:
        # After a frame that does not parse, nobody can tell where the next call starts.
        self._is_readable = False
        frame, payload = read_frame(data)
        self._is_readable, self._has_all_frames = True, frame.last
        return frame, payload

    async def _requests(self, route: Route, frame: Frame, payload: memoryview) -> Requests[Any]:
        while True:
            if frame.size:
                joiner = Joiner(frame.size)
                while not joiner.add(frame, payload):
                    frame, payload = self._parse(await _next_frame(self._context))
                payload = joiner.buffer.data
            yield await route.decode(payload)
            if frame.last:
                return
            frame, payload = self._parse(await _next_frame(self._context))

    async def _send(self, response: Packet[Any], *, last: bool) -> None:
        for frame, _ in to_frames(encode(response), last=last):
            await self._write(frame)

    async def _write(self, frame: bytes) -> None:
        try:
            await self._context.write(frame)
        except Exception as error:
            # grpc.aio raises several private types when the client has gone.
            raise _StreamEndedError from error
