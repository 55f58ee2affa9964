"""Routes, which tie each method to its handler, and builders for the common kinds of handler."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeAlias

from tensortable_core import limits
from tensortable_core.errors import TensorTableError
from tensortable_core.wire.codec import M, Packet, carries_tensors, decode
from tensortable_core.wire.fields import Pieces, malformed
from tensortable_core.wire.methods import PUBLISH, Method, Request, Response
from tensortable_server.calls.deduplication import Deduplicator

Requests: TypeAlias = AsyncIterator[Packet[M]]
Responses: TypeAlias = AsyncGenerator[Packet[M], None]
# It gets the call's method, its first request, and a message that it may change or refuse.
Interceptor: TypeAlias = Callable[[Method[Any, Any], Packet[Any], Packet[Any]], Awaitable[None]]


class Call(Protocol):
    """A call in progress, as its handler sees it on any transport."""

    @property
    def traceparent(self) -> str:
        """The W3C trace context as the client sent it, or an empty string."""

    async def receive(self) -> Packet[Any] | None:
        """Returns the next request, or None after the last one."""

    async def send(self, response: Packet[Any] | Pieces) -> None:
        """Sends a response other than the last. Response interceptors do not see encoded ones."""

    async def check_again(self) -> None:
        """Runs the request interceptors again, for a call that has waited."""


@dataclass(frozen=True)
class Route:
    """How the server serves one method."""

    method: Method[Any, Any]
    # It gets the call and the first request, and returns the last response.
    handler: Callable[[Call, Any], Awaitable[Packet[Any] | Pieces]]
    # It replaces the codec's decode() for requests, and may be run in a thread.
    decoder: Callable[[memoryview], Packet[Any]] | None = None
    streams_requests: bool = False
    streams_responses: bool = False
    # Whether it is admitted during overload too, so that clients do not lose their leases.
    is_never_shed: bool = False
    # Whether the client may take the responses as slowly as it likes.
    may_pause: bool = False
    # Whether it mostly waits for writes, and so has a limit apart from that on calls in flight.
    is_follower: bool = False
    # They run in order: on each request before the handler gets it, and on each response.
    request_interceptors: tuple[Interceptor, ...] = ()
    response_interceptors: tuple[Interceptor, ...] = ()

    @cached_property
    def decode(self) -> Callable[[memoryview], Packet[Any]]:
        return self.decoder or partial(decode, self.method.request)

    @cached_property
    def max_request_bytes(self) -> int:
        if carries_tensors(self.method.request.DESCRIPTOR):
            return limits.MAX_TUNNEL_MESSAGE_BYTES
        if self.method is PUBLISH:
            return limits.MAX_PUBLISH_REQUEST_BYTES
        return limits.MAX_TENSORLESS_REQUEST_BYTES


def unary(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Awaitable[Packet[Response]]],
    *,
    is_never_shed: bool = False,
) -> Route:
    """Builds the route of a method with one request and one response."""
    return Route(method, lambda call, request: handler(request), is_never_shed=is_never_shed)


def write(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Awaitable[Packet[Response]]],
    deduplicator: Deduplicator,
) -> Route:
    """Builds the route of a unary write, whose handler runs once for each write id."""

    def once(call: Call, request: Packet[Any]) -> Awaitable[Packet[Response]]:
        return deduplicator.once(request.head.write_id, method.response, lambda: handler(request))

    return Route(method, once)


def download(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request]], Responses[Response]],
    *,
    may_pause: bool = False,
) -> Route:
    """Builds the route of a method whose handler yields one or more responses."""

    async def serve(call: Call, request: Packet[Request]) -> Packet[Response]:
        async with aclosing(handler(request)) as responses:
            # Each response waits for the next one, because the last must be marked as such.
            response = await anext(responses)
            async for following in responses:
                await call.send(response)
                response = following
        return response

    return Route(method, serve, streams_responses=True, may_pause=may_pause)


def upload(
    method: Method[Request, Response],
    handler: Callable[[Packet[Request], Requests[Request]], Awaitable[Packet[Response]]],
    deduplicator: Deduplicator,
) -> Route:
    """Builds the route of a write with many requests.

    The handler gets the first request and then all of them, and commits through `deduplicator`.
    """

    async def serve(call: Call, first: Packet[Any]) -> Packet[Response]:
        if earlier := await deduplicator.earlier(first.head.write_id, method.response):
            return earlier
        async with aclosing(_until_commit(call, first)) as requests:
            return await handler(first, requests)

    return Route(method, serve, streams_requests=True)


def refused(method: Method[Any, Any], error: Callable[[], TensorTableError]) -> Route:
    """Builds the route of a method with one request that this kind of server does not serve."""

    async def refuse(call: Call, request: Packet[Any]) -> Packet[Any]:
        raise error()

    return Route(method, refuse)


async def _until_commit(call: Call, first: Packet[Any]) -> AsyncGenerator[Packet[Any], None]:
    part: Packet[Any] | None = first
    while part:
        yield part
        if part.head.commit:
            return
        part = await call.receive()
    # A transport cannot always tell a client that died from one that finished.
    raise malformed("the upload ended without a message that sets commit")
