"""Runs each call, on any transport: admission, interceptors, the handler, errors and metrics."""

from __future__ import annotations

import asyncio
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any

from grpc import StatusCode

from tensortable_core import limits
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
    error_from_status,
    quoted,
)
from tensortable_core.shortages import as_shortage
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.fields import Pieces, malformed
from tensortable_server import work
from tensortable_server.calls.routes import Route
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES, MemoryBudget
from tensortable_server.monitoring.calls import UNKNOWN_METHOD, CallCounts
from tensortable_server.monitoring.slow_calls import SlowCalls

_log = logging.getLogger(__name__)
# Decoding copies no array, so it takes far less work than the message's size suggests.
_MAX_BYTES_DECODED_ON_LOOP = 8 * work.INLINE_COST


class ClientGoneError(Exception):
    """The client has left, or has been silent for too long. Its call can only be dropped."""

    def __init__(self, timeout: DeadlineExceededError | None = None) -> None:
        # It is set if the client was silent.
        self.timeout = timeout


class ServerCall(ABC):
    """One call. A transport subclasses it to move the call's messages as bytes."""

    # The dispatcher sets these two.
    route: Route
    budget: MemoryBudget
    # The memory that is counted for a large request.
    request_memory: ExitStack | None = None
    _first: Packet[Any] | None = None

    @property
    @abstractmethod
    def traceparent(self) -> str:
        """The W3C trace context as the client sent it, or an empty string."""

    @abstractmethod
    async def read_message(self) -> memoryview | None:
        """Returns the next request message, or None after the last one."""

    @abstractmethod
    async def write_message(self, message: Pieces, last: bool) -> None: ...

    def reserve(self, nbytes: int) -> None:
        """Counts a request's memory in place of the previous request's, or refuses the request."""
        self._check_size(nbytes)
        self.request_memory = self.request_memory or ExitStack()
        self.request_memory.close()
        self.request_memory.enter_context(self.budget.transit(nbytes))

    def _check_size(self, nbytes: int) -> None:
        if nbytes > self.route.max_request_bytes:
            raise ResourceExhaustedError(
                f"a {self.route.method.name} request has {nbytes:,} bytes, and the limit is "
                f"{limits.format_bytes(self.route.max_request_bytes)}",
                Reason.OVER_LIMIT,
            )

    async def receive(self) -> Packet[Any] | None:
        """Returns the next request, decoded and intercepted, or None after the last one."""
        route, message = self.route, await self.read_message()
        if message is None:
            return None
        if len(message) > route.max_request_bytes:
            self._check_size(len(message))
        if len(message) <= _MAX_BYTES_DECODED_ON_LOOP:
            request = route.decode(message)
        else:
            request = await work.in_thread(partial(route.decode, message))
        first = self._first = self._first or request
        for intercept in route.request_interceptors:
            await intercept(route.method, first, request)
        return request

    async def check_again(self) -> None:
        assert self._first
        for intercept in self.route.request_interceptors:
            await intercept(self.route.method, self._first, self._first)

    async def send(self, response: Packet[Any] | Pieces, last: bool = False) -> None:
        """Intercepts, encodes and writes a response."""
        if isinstance(response, Packet):
            assert self._first
            for intercept in self.route.response_interceptors:
                await intercept(self.route.method, self._first, response)
            response = encode(response)
        size = sum(map(len, response))
        if last and size > UNCOUNTED_TRANSIT_BYTES and not self.route.may_pause:
            # The handler has stopped counting it, and a slow client keeps it in memory.
            with self.budget.holding(size):
                await self.write_message(response, last)
        else:
            await self.write_message(response, last)


class Dispatcher:
    """Admits calls, and hands each to its route's handler.

    It limits the calls in flight itself, because gRPC's limit would refuse health checks too.
    """

    def __init__(
        self,
        routes: Iterable[Route],
        budget: MemoryBudget,
        counts: CallCounts | None,
        stall_seconds: float,
        slow_call_seconds: float,
    ) -> None:
        self.routes = {route.method.path: route for route in routes}
        # How long transports wait for a client that is silent in the middle of a call.
        self.stall_seconds = stall_seconds
        self.in_flight = 0
        # Those of the calls in flight that read feeds.
        self.followers = 0
        self._budget, self._counts = budget, counts
        self._slow_calls = SlowCalls(slow_call_seconds)
        self._idle: asyncio.Event | None = None

    async def dispatch(self, path: str, call: ServerCall) -> TensorTableError | None:
        """Serves a call, and returns the error that the transport must send, if it failed."""
        started = perf_counter()
        try:
            if (route := self.routes.get(path)) is None:
                message, path = f"this server has no method {quoted(path)}", UNKNOWN_METHOD
                raise error_from_status(StatusCode.UNIMPLEMENTED, message, Reason.BAD_MESSAGE)
            if self.in_flight >= limits.MAX_CALLS_IN_FLIGHT // 2:
                self._check_room(route)
            call.route, call.budget = route, self._budget
            self.in_flight += 1
            self.followers += route.is_follower
            try:
                if (request := await call.receive()) is None:
                    raise malformed("the call has no request")
                await call.send(await route.handler(call, request), True)
            finally:
                self.in_flight -= 1
                self.followers -= route.is_follower
                if call.request_memory:
                    call.request_memory.close()
                if self._idle and not self.in_flight:
                    self._idle.set()
                if (seconds := perf_counter() - started) >= self._slow_calls.seconds:
                    self._note_slow(call, seconds)
        except (ClientGoneError, asyncio.CancelledError) as error:
            if self._counts:
                self._counts.record(path, started, getattr(error, "timeout", None) or error)
            raise
        except Exception as error:
            return self.report(path, error, started)
        if self._counts:
            self._counts.record(path, started)
        return None

    def _note_slow(self, call: ServerCall, seconds: float) -> None:
        route = call.route
        # A scan or an upload goes at its client's pace, and a feed waits for writes.
        if call._first and not (route.may_pause or route.streams_requests or route.is_follower):
            self._slow_calls.note(route.method, call._first, seconds, call.traceparent)

    def _check_room(self, route: Route) -> None:
        most, what = limits.MAX_CALLS_IN_FLIGHT, "calls in flight"
        count = self.followers if route.is_follower else self.in_flight - self.followers
        if route.is_follower:
            most, what = limits.MAX_FOLLOWERS, "readers of feeds"
        elif route.may_pause:
            # These calls may never end, so they must leave room for the others.
            most, what = most // 2, "calls in flight for a scan or backup to start"
        if count >= most and not route.is_never_shed:
            raise UnavailableError(
                f"the server has its limit of {most:,} {what}", Reason.OVERLOADED
            )

    def report(self, path: str, error: Exception, started: float = 0) -> TensorTableError:
        """Counts a failed call, and returns the error that its caller is to get."""
        if isinstance(error, TensorTableError):
            reply = error
        elif isinstance(error, MemoryError):
            reply = ResourceExhaustedError(
                "the server's machine is out of memory", Reason.OUT_OF_MEMORY
            )
        elif shortage := as_shortage(error, "serve the call"):
            reply = shortage
        else:
            _log.error("%s failed", path, exc_info=error)
            reply = TensorTableError(
                f"the server hit a bug ({type(error).__name__}); its log has the rest",
                Reason.INTERNAL,
            )
        # The frames would keep a deleted resource's memory until the next garbage collection.
        traceback.clear_frames(error.__traceback__)
        if self._counts:
            self._counts.record(path, started or perf_counter(), reply)
        return reply

    async def wait_until_idle(self) -> None:
        self._idle = asyncio.Event()
        if self.in_flight:
            await self._idle.wait()
