"""Serves the calls that name no shard, by running the client's router for their caller.

Each such call has a thread of its own, so none waits for another or takes one from the shards.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

from tensortable.routing import METHODS, ForwardedCall, Forwarder
from tensortable_core import limits
from tensortable_core.errors import Reason, UnavailableError
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.methods import Method
from tensortable_server import work
from tensortable_server.access.callers import current_caller
from tensortable_server.calls.routes import Call, Route
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.shard_requests import lacks_a_shard
from tensortable_server.memory import MemoryBudget

# For a call without a deadline. In a stream it bounds each message.
_DEFAULT_SECONDS = 60.0
# A call gives up this much before its caller does, who then learns which shard did not answer.
_REPLY_SECONDS = 0.1
# How long a token and its connections are kept after its last call.
_IDLE_SECONDS = 60.0
_DRAIN_SECONDS = 1.0


class _Unrouted(Packet[Any]):
    """A request that names no shard, with its bytes as they came, which no interceptor changes."""

    __slots__ = ("message",)

    def __init__(self, request: Packet[Any], message: memoryview) -> None:
        self.head, self.arrays, self.children = request.head, request.arrays, request.children
        self.message = message


@dataclass
class _Connection:
    """The way to the shards for all the callers that have one token."""

    forwarder: Forwarder
    calls: int = 0
    closing: asyncio.TimerHandle | None = None


class Forwarding:
    """Admits forwarded calls, and keeps a connection to the cluster for each of their tokens."""

    def __init__(self, peers: Peers, budget: MemoryBudget) -> None:
        self._peers, self._budget = peers, budget
        # Where the nodes reach this one. It is empty until the node has joined, and once it leaves.
        self.address = ""
        self.ended: Counter[Method[Any, Any]] = Counter()
        self._relays: set[_Relay] = set()
        # By token, the least recently used first.
        self._connections: dict[str | None, _Connection] = {}

    @property
    def in_flight(self) -> int:
        return len(self._relays)

    def route(self, local: Route) -> Route:
        """The route that serves a call on a shard as `local` does, and forwards any other."""
        if local.method not in METHODS:
            return local
        self.ended[local.method] = 0
        decode, serve = local.decode, local.handler

        def decoder(message: memoryview) -> Packet[Any]:
            request = decode(message)
            return _Unrouted(request, message) if lacks_a_shard(request) else request

        def handler(call: Call, request: Packet[Any]) -> Any:
            if type(request) is _Unrouted:
                return self._forward(local, call, request.message)
            return serve(call, request)

        return replace(local, decoder=decoder, handler=handler)

    async def _forward(self, route: Route, call: Call, first: memoryview) -> Packet[Any] | Pieces:
        caller = current_caller.get()
        try:
            self._check_room(route)
            left = (caller.gives_up_at or 0) - time.monotonic()
            seconds = max(left - _REPLY_SECONDS, left / 2) if left > 0 else _DEFAULT_SECONDS
            with self._connection(caller.secret) as forwarder:
                started = forwarder.start(
                    route.method, seconds, is_download=route.streams_responses
                )
                relay = _Relay(call, self._budget, started)
                self._relays.add(relay)
                try:
                    return await relay.run(first)
                finally:
                    self._relays.remove(relay)
        finally:
            self.ended[route.method] += 1

    def _check_room(self, route: Route) -> None:
        if not self.address:
            raise UnavailableError("the node is starting or stopping", Reason.STARTING)
        most, what = limits.MAX_FORWARDED_CALLS, "calls"
        if route.may_pause or route.is_follower:
            # These calls wait by design, so they must leave room for the others.
            most, what = most // 2, "calls for a scan or a read of changes to start"
        if self.in_flight >= most:
            raise UnavailableError(
                f"the node is forwarding its limit of {most:,} {what}", Reason.OVERLOADED
            )

    @contextmanager
    def _connection(self, token: str | None) -> Iterator[Forwarder]:
        connection = self._connections.pop(token, None) or _Connection(self._connect(token))
        self._connections[token] = connection
        connection.calls += 1
        if connection.closing:
            connection.closing.cancel()
        if len(self._connections) > limits.MAX_FORWARDED_CALLS:
            self._close(next(key for key, each in self._connections.items() if not each.calls))
        try:
            yield connection.forwarder
        finally:
            connection.calls -= 1
            if not connection.calls and self.address:
                loop = asyncio.get_running_loop()
                connection.closing = loop.call_later(_IDLE_SECONDS, self._close, token)

    def _connect(self, token: str | None) -> Forwarder:
        tls, insecure = self._peers.tls, self._peers.insecure
        files = (self._peers.ca or tls.client_ca, tls.cert, tls.key) if tls else None
        return Forwarder(self.address, token=token, tls_files=files, insecure=insecure)

    def _close(self, token: str | None) -> None:
        work.start(self._take(token).close)

    def _take(self, token: str | None) -> Forwarder:
        connection = self._connections.pop(token)
        if connection.closing:
            connection.closing.cancel()
        return connection.forwarder

    async def stop(self) -> None:
        """Refuses new calls, gives the others a moment to finish, and then ends them."""
        self.address = ""
        if self._relays:
            await asyncio.wait([each.ended for each in self._relays], timeout=_DRAIN_SECONDS)
        for relay in self._relays:
            relay.abandon(UnavailableError("the node is stopping", Reason.UNREACHABLE))
        forwarders = [self._take(token) for token in list(self._connections)]
        await asyncio.gather(*(work.in_thread(each.close) for each in forwarders))


class _AbandonedError(Exception):
    """Unwinds the thread of a call whose task has stopped serving it."""


class _Relay:
    """Runs one call on a thread, for which the call's task receives and sends the messages."""

    def __init__(self, call: Call, budget: MemoryBudget, forwarded: ForwardedCall) -> None:
        self._call, self._budget, self._forwarded = call, budget, forwarded
        self._loop, self._traceparent = asyncio.get_running_loop(), call.traceparent
        # From the thread: a response and whether it is the last, an error, or None for a request.
        self._orders: asyncio.Queue[tuple[Packet[Any], bool] | Exception | None] = asyncio.Queue()
        # To the thread: a request, None once an order is done, or the error that unwinds it.
        self._replies: SimpleQueue[memoryview | type[_AbandonedError] | None] = SimpleQueue()
        self._counted = 0
        self.ended = work.UncancellableFuture()

    async def run(self, first: memoryview) -> Packet[Any] | Pieces:
        """Returns the last response, and only once the thread has ended."""
        self._uncount_request()
        try:
            threading.Thread(
                target=self._work, args=[first], name="tensortable-forward", daemon=True
            ).start()
        except RuntimeError:
            raise UnavailableError("the node has no thread to spare", Reason.OVERLOADED) from None
        try:
            return await self._serve_orders()
        except BaseException:
            self._unwind()
            raise
        finally:
            try:
                await self.ended
            finally:
                self._count(0)
                # An error's frames lead back here, and would keep the shards' streams open.
                del self._orders

    async def _serve_orders(self) -> Packet[Any]:
        while True:
            order = await self._orders.get()
            if isinstance(order, Exception):
                raise order
            if order is None:
                self._replies.put(await self._receive())
            elif order[1]:
                return order[0]
            else:
                await self._call.send(order[0])
                self._replies.put(None)

    async def _receive(self) -> memoryview | None:
        request = await self._call.receive()
        self._uncount_request()
        if isinstance(request, _Unrouted):
            return request.message
        return None if request is None else memoryview(b"".join(encode(request)))

    def _uncount_request(self) -> None:
        """The thread counts it as forwarded. In transit, it could shed its own shards' calls."""
        if memory := getattr(self._call, "request_memory", None):
            memory.close()

    def abandon(self, error: Exception) -> None:
        self._orders.put_nowait(error)
        self._unwind()

    def _unwind(self) -> None:
        self._forwarded.cancel()
        self._replies.put(_AbandonedError)

    def _count(self, nbytes: int) -> None:
        self._counted = self._budget.count_forwarded(self._counted, nbytes)

    def _work(self, first: memoryview) -> None:
        outcome: Any = None
        try:
            for outcome in self._forwarded.run(
                self._requests(first), self._count, self._traceparent
            ):
                if not outcome[1]:
                    self._order(outcome)
        except Exception as error:
            outcome = error
        self._loop.call_soon_threadsafe(self._finish, outcome)
        del outcome

    def _finish(self, outcome: tuple[Packet[Any], bool] | Exception) -> None:
        self._orders.put_nowait(outcome)
        self.ended.set_result(None)

    def _requests(self, first: memoryview) -> Iterator[memoryview]:
        yield first
        while (message := self._order(None)) is not None:
            yield message

    def _order(self, order: tuple[Packet[Any], bool] | None) -> memoryview | None:
        """Has the task send a response or receive a request, and waits until it has."""
        self._loop.call_soon_threadsafe(self._orders.put_nowait, order)
        if isinstance(reply := self._replies.get(), type):
            raise reply
        return reply
