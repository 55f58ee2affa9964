"""One open stream of the tunnel, on a connection of its own. It carries one call at a time."""

from __future__ import annotations

import errno
import functools
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import replace

import grpc

from tensortable._transport.deadlines import Deadline, watchdog
from tensortable._transport.direct import Connector, Dial, NoDirectError
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.grpc_streams import open_stream
from tensortable._transport.handshakes import tls_fault
from tensortable._transport.retries import TunnelError
from tensortable._transport.streams import SocketStream, Stream
from tensortable._transport.traces import current_trace
from tensortable._values import TransportInfo
from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    Reason,
    UnauthenticatedError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.limits import KIB, MIB, format_bytes
from tensortable_core.shared_errors import not_a_cluster
from tensortable_core.shortages import as_shortage
from tensortable_core.wire import methods
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import (
    FrameHead,
    Joiner,
    error_from_failure,
    read_frame,
    to_frames,
)
from tensortable_core.wire.options import CLIENT_OPTIONS

# The statuses that a broken connection or a stopping server gives. Any other is an answer.
_BROKEN = {
    grpc.StatusCode.OK,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
}
# After an upload the server indexes and stores it, which counts as a step for each of these.
BYTES_PER_FINAL_STEP = 128 * MIB
_LONGEST_CLOSE_SECONDS = 1.0
# nginx's default, less the bytes that gRPC adds to each frame.
_PROXY_BODY_LIMIT = MIB - KIB


@functools.cache
def _keep_grpc_running() -> grpc.Channel:
    """A channel that never connects and is never closed.

    When its last channel goes, gRPC shuts down in the background under a lock. A child forked
    just then inherits the lock, and hangs.
    """
    return grpc.insecure_channel("unix:/dev/null", CLIENT_OPTIONS)


class FoundClusterError(Exception):
    """What was taken for a lone server is a node of a cluster. Nothing has been sent to it."""


class Tunnel:
    """Sends frames and receives messages, each within a deadline."""

    def __init__(
        self, endpoint: Endpoint, node: str | None = None, connector: Connector | None = None
    ) -> None:
        """Connects to the endpoint or, with `node`, to the cluster's node at that address.

        It opens on gRPC. With a `connector`, it then moves to a direct connection if it can.
        """
        _keep_grpc_running()
        self.node, self._connector = node, connector
        # Tunnels of one kind can stand in for each other.
        self.kind = node, connector is not None
        self.direct: SocketStream | None = None
        # A direct connection that has been asked for, and not yet taken into use.
        self._dial: Dial | None = None
        self.idle_since = 0.0
        endpoint = replace(endpoint, address=node) if node else endpoint
        self._address = endpoint.address
        self._endpoint = endpoint
        # It is set once the tunnel is open.
        self.transport: TransportInfo | None = None
        self._made_at = time.monotonic()
        try:
            self._channel = endpoint.open_channel()
        except InvalidArgumentError as error:
            # They were sound at `connect`, so they are probably being replaced.
            raise TunnelError(str(error), was_open=False) from None
        path = f"/{methods.TUNNEL_SERVICE}/{methods.TUNNEL_METHOD}"
        asking = ((methods.DIRECT_METADATA_KEY, "1"),) if connector else ()
        self._grpc_stream = open_stream(self._channel, path, (*endpoint.metadata, *asking))
        self._stream: Stream = self._grpc_stream
        # Held while a thread is in the stream, which close() has to wait out.
        self._busy = threading.Lock()
        self._is_open = False
        self._is_reused = False
        self._is_sending = False
        self._is_receiving = False
        self._is_interrupted = False
        # In all its calls, which a proxy counts as one request body.
        self._bytes_sent = 0

    @property
    def is_between_calls(self) -> bool:
        return self._is_open and not (
            self._is_sending or self._is_receiving or self._is_interrupted
        )

    @property
    def seems_alive(self) -> bool:
        return not self._is_interrupted and self._stream.seems_alive

    def send(
        self, frames: Iterable[tuple[Pieces, bool]], deadline: Deadline, *, stepwise: bool
    ) -> bool:
        """Sends a call's next (frame, is last) pairs, and returns whether the server took them."""
        watchdog.watch(deadline, self.interrupt)
        try:
            with self._busy:
                if not self._is_open:
                    self._open(deadline)
                if (trace := current_trace.get()) and not self._is_sending:
                    frames = trace.with_context(frames)
                self._is_reused = self._is_open
                self._is_open = self._is_sending = self._is_receiving = True
                sent = 0
                for frame, is_last in frames:
                    size = sum(map(len, frame))
                    if stepwise:
                        sent += size
                        deadline.renew(1 + is_last * (sent // BYTES_PER_FINAL_STEP))
                    # The watchdog's interruption could come just after the frame has gone.
                    if deadline.has_passed:
                        raise TunnelError("the time ran out before it was sent", was_open=True)
                    self._bytes_sent += size
                    if not self._stream.send(frame, is_last=is_last):
                        return False
                    self._is_sending = not is_last
                return True
        finally:
            watchdog.unwatch(self.interrupt)

    async def send_and_await(
        self, frames: Iterable[tuple[Pieces, bool]], deadline: Deadline
    ) -> None:
        """Sends a whole call on a direct connection, and returns once receive() would not block."""
        assert self.direct
        if trace := current_trace.get():
            frames = trace.with_context(frames)
        watchdog.watch(deadline, self.interrupt)
        try:
            with self._busy:
                self._is_sending = self._is_receiving = True
                await self.direct.exchange(frames)
                self._is_sending = False
        finally:
            watchdog.unwatch(self.interrupt)

    def _open(self, deadline: Deadline) -> None:
        """Waits for the greeting, which says whether the server is a node, and has any offer."""
        # Waiting for the server's greeting tells "never sent" apart from "no answer".
        greeting = self._grpc_stream.wait_for_greeting()
        if greeting is None:
            raise self._failure(deadline.at - time.monotonic())
        is_a_node = methods.NODE_METADATA_KEY in dict(greeting)
        offer = dict(greeting).get(methods.OFFER_METADATA_KEY)
        needs_offer = self._connector and self._endpoint.transport == "direct"
        if (self.node and not is_a_node) or (needs_offer and offer is None):
            self._check_accepted()
        if is_a_node and self.node is None:
            raise FoundClusterError
        if self.node and not is_a_node:
            raise not_a_cluster("a list of addresses").about(f"the server at {self._address}")
        if self._connector is None:
            self.transport = TransportInfo(self._address, "grpc", self._address, "it was asked for")
            return
        now = time.monotonic()
        if self._endpoint.transport == "auto":
            # Half of the time is left for the call itself, over gRPC.
            deadline = deadline.within((deadline.at - now) / 2)
        try:
            self._dial = self._connector.dial(self._endpoint, offer, now - self._made_at)
        except NoDirectError as error:
            self._stay_on_grpc(error)
        else:
            self._dial.wait(deadline)
            self._go_direct(self._dial)

    def _check_accepted(self) -> None:
        """Raises if the server refused the stream, which also leaves its greeting empty.

        It makes a harmless call to find out, and the tunnel is then of no further use.
        """
        ((frame, _),) = to_frames([], last=True, method=methods.LIST_CONTAINERS.path)
        self._stream.send(frame, is_last=True)
        if self._stream.receive() is None:
            raise self._failure()

    def go_direct_if_dialled(self) -> None:
        """Between calls, moves to a direct connection that came too late for an earlier call."""
        if self._dial and self._dial.is_done:
            with self._busy:
                if self._dial:
                    self._go_direct(self._dial)

    def _stay_on_grpc(self, error: NoDirectError) -> None:
        """Records why calls take gRPC, or raises if they must not."""
        cause = f"the direct transport cannot be used: {error}"
        if self._endpoint.transport == "auto":
            self.transport = TransportInfo(self._address, "grpc", self._address, cause)
        elif error.may_pass:
            raise TunnelError(cause, was_open=False, may_last=True) from None
        else:
            message = f"the server at {self._address}: {cause}"
            raise FailedPreconditionError(message, Reason.NO_DIRECT_TRANSPORT) from None

    def _go_direct(self, dial: Dial) -> None:
        """Replaces the gRPC stream with the direct connection, if that has been made."""
        if dial.is_done:
            self._dial = None
        try:
            self._stream = self.direct = dial.stream()
        except NoDirectError as error:
            self._stay_on_grpc(error)
            return
        self._dial = None
        self.transport = TransportInfo(
            self._address, "direct", dial.address, "the server offers it"
        )
        self._grpc_stream.cancel()
        self._grpc_stream.finish()
        self._channel.close()
        # An interruption just now may have reached only the gRPC stream.
        if self._is_interrupted:
            self.direct.cancel()

    def receive(self, deadline: Deadline, *, stepwise: bool) -> tuple[memoryview, bool]:
        """The next message, and whether it is the last."""
        watchdog.watch(deadline, self.interrupt)
        try:
            with self._busy:
                frame, payload = self._next_frame()
                if frame.size:
                    joiner = Joiner(frame.size)
                    while not joiner.add(frame, payload):
                        if stepwise:
                            deadline.renew()
                        frame, payload = self._next_frame()
                    payload = joiner.buffer.data
                return payload, frame.last
        finally:
            watchdog.unwatch(self.interrupt)

    def _next_frame(self) -> tuple[FrameHead, memoryview]:
        data = self._stream.receive()
        if data is None:
            raise self._failure()
        frame, payload = read_frame(data)
        self._is_receiving = not frame.last
        if frame.failure is not None:
            if frame.failure.code == UnauthenticatedError.code.value[0]:
                # The server is about to end the stream.
                self.interrupt()
            raise error_from_failure(frame.failure)
        return frame, payload

    def _failure(self, seconds_to_diagnose: float = 0) -> Exception:
        """The error for a stream that has ended, from its status."""
        code, details = self._stream.status()
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return TunnelError("it is not a TensorTable server", was_open=False)
        if code not in _BROKEN:
            reason = Reason.UNKNOWN
            if code is grpc.StatusCode.UNAUTHENTICATED:
                reason = Reason.BAD_TOKEN if self._endpoint.token else Reason.NO_TOKEN
            return error_from_status(code, f"the server at {self._address}: {details}", reason)
        if seconds_to_diagnose > 0 and (
            fault := tls_fault(self._endpoint, details, seconds_to_diagnose)
        ):
            return UnavailableError(
                f"cannot reach the server at {self._address}: {fault}", Reason.TLS_FAILED
            )
        if "RST_STREAM" in details and self._bytes_sent >= _PROXY_BODY_LIMIT:
            cause = (
                f"the stream was reset after {format_bytes(self._bytes_sent)}, as by a proxy that "
                "limits a request's body, which the whole stream is; for nginx, set "
                "client_max_body_size 0"
            )
            return TunnelError(cause, was_open=True, may_last=not self._is_reused)
        for number in (errno.EMFILE, errno.ENFILE):
            shortage = as_shortage(OSError(number, ""), f"connect to {self._address}")
            if shortage and not self._is_open and os.strerror(number) in details:
                return UnavailableError(f"this client {shortage}", shortage.reason)
        if code is grpc.StatusCode.CANCELLED and not self._is_open:
            details = "it did not answer in time"
        # gRPC leads with its own bookkeeping, and ends with the system's words.
        cause = details.rpartition("Failed to connect to remote host: ")[2][:300]
        return TunnelError(cause or "it is shutting down", was_open=self._is_open)

    def pause(self) -> None:
        self._stream.pause()

    def resume(self) -> None:
        self._stream.resume()

    def interrupt(self) -> None:
        """Makes whoever waits on the tunnel raise. Safe from any thread."""
        self._is_interrupted = True
        self._stream.cancel()

    def close(self) -> None:
        self.interrupt()
        # Not for ever: a signal's handler may close the client from inside one of its calls.
        if self._busy.acquire(timeout=_LONGEST_CLOSE_SECONDS):
            try:
                self._stream.finish()
                if self._dial:
                    self._dial.abandon()
                    self._dial = None
                if not self.direct:
                    self._channel.close()
            finally:
                self._busy.release()
