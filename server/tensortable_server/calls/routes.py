"""Routes: each call's handler, in the one form that plain gRPC and the tunnel both serve."""

from __future__ import annotations

import logging
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from tensortable_core import limits
from tensortable_core.errors import Reason, ResourceExhaustedError, TensorTableError
from tensortable_core.shortages import as_shortage
from tensortable_core.wire.codec import M, Packet, carries_tensors, decode
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.methods import PUBLISH, Method, Request, Response
from tensortable_server import work
from tensortable_server.calls.deduplication import Deduplicator

_log = logging.getLogger(__name__)

Requests: TypeAlias = AsyncIterator[Packet[M]]
Responses: TypeAlias = AsyncGenerator[Packet[M], None]


@dataclass(frozen=True)
class Route:
    method: Method[Any, Any]
    serve: Callable[[Requests[Any]], Responses[Any]]
    streams_requests: bool = False
    streams_responses: bool = False
    # Overload must not cost clients their leases.
    is_never_shed: bool = False
    # Whether the client may take the responses as slowly as it likes.
    may_pause: bool = False
    # Whether it reads `current_caller`, which a plain call does not set otherwise.
    needs_caller: bool = False
    # A short cut for a small request: its one response, or None if that would take any waiting.
    # After None or an error the call is served in full, so it must then have changed nothing.
    at_once: Callable[[Packet[Any]], Packet[Any] | None] | None = None

    @cached_property
    def _largest_request(self) -> int:
        if carries_tensors(self.method.request):
            return limits.MAX_TUNNEL_MESSAGE_BYTES
        if self.method is PUBLISH:
            return limits.MAX_PUBLISH_REQUEST_BYTES
        return limits.MAX_TENSORLESS_REQUEST_BYTES

    def check_size(self, nbytes: int) -> None:
        if nbytes > self._largest_request:
            raise ResourceExhaustedError(
                f"a {self.method.name} request has {nbytes:,} bytes, and the limit is "
                f"{limits.format_bytes(self._largest_request)}",
                Reason.OVER_LIMIT,
            )

    async def decode(self, message: bytes | memoryview) -> Packet[Any]:
        self.check_size(len(message))
        return await work.run(len(message) // 8, lambda: decode(self.method.request, message))


def unary(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Awaitable[Packet[Response]]],
    *,
    is_never_shed: bool = False,
    needs_caller: bool = False,
) -> Route:
    async def serve(requests: Requests[Request]) -> Responses[Response]:
        yield await handler(await first_of(requests))

    return Route(method, serve, is_never_shed=is_never_shed, needs_caller=needs_caller)


def write(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Awaitable[Packet[Response]]],
    deduplicator: Deduplicator,
) -> Route:
    def once(request: Packet[Any]) -> Awaitable[Packet[Response]]:
        return deduplicator.once(request.head.write_id, method.response, lambda: handler(request))

    return unary(method, once)


def download(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Responses[Response]],
    *,
    may_pause: bool = False,
    at_once: Callable[[Packet[Request]], Packet[Response] | None] | None = None,
) -> Route:
    async def serve(requests: Requests[Request]) -> Responses[Response]:
        responses = handler(await first_of(requests))
        try:
            async for response in responses:
                yield response
        finally:
            await responses.aclose()

    return Route(method, serve, streams_responses=True, may_pause=may_pause, at_once=at_once)


def upload(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request], Requests[Request]], Awaitable[Packet[Response]]],
    deduplicator: Deduplicator,
) -> Route:
    """The handler gets the first message and then all of them, and de-duplicates its commit."""

    async def serve(requests: Requests[Request]) -> Responses[Response]:
        first: Packet[Any] = await first_of(requests)
        earlier = await deduplicator.earlier(first.head.write_id, method.response)
        yield earlier or await handler(first, _until_commit(first, requests))

    return Route(method, serve, streams_requests=True)


def refused(method: Method[Any, Any], error: Callable[[], TensorTableError]) -> Route:
    """For a call with one request that this kind of server does not serve."""

    async def refuse(request: Packet[Any]) -> Packet[Any]:
        raise error()

    return unary(method, refuse)


async def first_of(requests: Requests[M]) -> Packet[M]:
    request = await anext(requests, None)
    if request is None:
        raise malformed("the call has no request")
    return request


async def _until_commit(first: Packet[Any], rest: Requests[Any]) -> Requests[Any]:
    part: Packet[Any] | None = first
    while part:
        yield part
        if part.head.commit:
            return
        part = await anext(rest, None)
    # To gRPC, a client that died and one that finished can look the same.
    raise malformed("the upload ended without a message that sets commit")


def as_reply(error: Exception, route: Route | None) -> TensorTableError:
    """What the caller is told of an error that ended its call."""
    if isinstance(error, TensorTableError):
        reply = error
    elif isinstance(error, MemoryError):
        reply = ResourceExhaustedError(
            "the server's machine is out of memory", Reason.OUT_OF_MEMORY
        )
    elif shortage := as_shortage(error, "serve the call"):
        reply = shortage
    else:
        _log.error("%s failed", route.method.path if route else "a call", exc_info=error)
        reply = TensorTableError(
            f"the server hit a bug ({type(error).__name__}); its log has the rest", Reason.INTERNAL
        )
    # Its frames would keep a deleted resource's memory until the next garbage collection.
    traceback.clear_frames(error.__traceback__)
    return reply
