"""Answers the wire protocol's calls for a whole cluster, as one server would.

A node uses it for each call that names no shard. Programs use `tensortable.connect` instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensortable._cluster.router import ROUTED, Router
from tensortable._forwarding.calls import forward
from tensortable._forwarding.feeds import stream_changes
from tensortable._forwarding.reads import OPERATIONS
from tensortable._session import Connection, Settings
from tensortable._transport.deadlines import Deadline, watchdog
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.tls import Pem, Tls
from tensortable._transport.traces import Trace, current_trace
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

__all__ = ["METHODS", "ForwardedCall", "Forwarder"]

METHODS = frozenset((*ROUTED, *OPERATIONS, methods.CHANGES))
# Their responses come as things happen, so none may wait for the next. An empty one ends them.
_LIVE = (methods.OPEN_INSTANT,)
# A longer one is malformed, and could take a frame past its limit.
_MAX_TRACEPARENT_LENGTH = 256


class Forwarder:
    """Makes calls on a cluster's shards with one token. It reads no environment variable."""

    def __init__(
        self,
        address: str,
        *,
        token: str | None,
        tls_files: tuple[Pem | None, Pem, Pem] | None,
        insecure: bool,
    ) -> None:
        """`address` is any node's. `tls_files` are the nodes' CA, and a certificate and its key."""
        endpoint = Endpoint(address, token, Tls(*tls_files) if tls_files else None, insecure)
        self._connection = Connection(Settings(endpoint, 0, wait_for_ready=True, strict=True))
        self._router = Router(self._connection.tunnels, self._connection.pins)

    def start(
        self, method: Method[Any, Any], timeout: float, *, is_download: bool
    ) -> ForwardedCall:
        """Starts a call's timeout. A download has a stream of responses, and the time for each."""
        return ForwardedCall(self._router, method, Deadline(timeout), is_download)

    def close(self) -> None:
        self._connection.close()


class ForwardedCall:
    """One call. One thread runs it, and any may cancel it."""

    def __init__(
        self, router: Router, method: Method[Any, Any], deadline: Deadline, is_download: bool
    ) -> None:
        self._router, self._method, self._deadline = router, method, deadline
        self._is_download = is_download

    def run(
        self, requests: Iterator[memoryview], count_memory: Callable[[int], None], traceparent: str
    ) -> Iterator[tuple[Packet[Any], bool]]:
        """Takes the encoded requests as it needs them. Yields each response, and if it is the last.

        `count_memory` gets the bytes that the call is about to hold in all, and may refuse them.
        The thread must be the call's own, as it keeps the caller's trace context.
        """
        if 0 < len(traceparent) <= _MAX_TRACEPARENT_LENGTH:
            current_trace.set(Trace(traceparent))
        if self._method is methods.CHANGES:
            yield from stream_changes(self._router, next(requests), self._deadline, count_memory)
            return
        responses = forward(
            self._router, self._method, requests, self._deadline, count_memory, self._is_download
        )
        if self._method in _LIVE:
            yield from ((response, False) for response in responses)
            yield Packet(self._method.response()), True
            return
        response = next(responses)
        for following in responses:
            yield response, False
            response = following
        yield response, True

    def cancel(self) -> None:
        self._deadline.cancel()
        watchdog.look_again()
