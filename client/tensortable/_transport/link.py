"""One open stream of the tunnel, on a connection of its own. It carries one call at a time."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import grpc

from tensortable._transport.retries import Deadline, LinkError
from tensortable._transport.watchdog import watchdog
from tensortable_core.errors import Reason, error_from_status
from tensortable_core.limits import MIB
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire.frames import Joiner, error_from_failure, read_frame
from tensortable_core.wire.methods import TUNNEL_METHOD, TUNNEL_SERVICE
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
_BYTES_PER_FINAL_STEP = 128 * MIB
_LONGEST_PAUSE_WAIT = 2.0


@functools.cache
def _keep_grpc_running() -> grpc.Channel:
    """A channel that never connects and is never closed.

    When its last channel goes, gRPC shuts down in the background under a lock. A child forked
    just then inherits the lock, and hangs.
    """
    return grpc.insecure_channel("unix:/dev/null", CLIENT_OPTIONS)


class Link:
    def __init__(self, address: str) -> None:
        _keep_grpc_running()
        self._address = address
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._channel = grpc.insecure_channel(address, CLIENT_OPTIONS)
        self._exchange: Any = self._channel.stream_stream(f"/{TUNNEL_SERVICE}/{TUNNEL_METHOD}")
        self._stream: Any = self._exchange(_drain(self._outbox))
        self._is_open = False
        self._send_error: Exception | None = None
        self._is_sending = False
        self._is_receiving = False
        self._resumed: threading.Event | None = None

    @property
    def is_reusable(self) -> bool:
        return self._is_open and not (self._is_sending or self._is_receiving or self._stream.done())

    def open(self, deadline: Deadline) -> None:
        """Waits for the server's greeting, so that "never sent" is told apart from "no answer"."""
        if self._is_open:
            return
        watchdog.watch(deadline, self.interrupt)
        try:
            self._stream.initial_metadata()
        finally:
            watchdog.unwatch(self.interrupt)
        if self._stream.done():
            raise self._failure()
        self._is_open = True

    def send(self, frames: Iterator[tuple[bytes, bool]], renew: Deadline | None) -> None:
        """Starts a call. gRPC's thread draws the (frame, is last) pairs at the server's pace."""

        def draw() -> Iterator[bytes]:
            sent = 0
            try:
                for frame, is_last in frames:
                    sent += len(frame)
                    if renew:
                        renew.renew(1 + is_last * (sent // _BYTES_PER_FINAL_STEP))
                    self._is_sending = not is_last
                    yield frame
            except Exception as error:
                self._send_error = error
                self.interrupt()

        self._is_sending = self._is_receiving = True
        self._outbox.put(draw())

    def receive(self, deadline: Deadline, *, stepwise: bool) -> tuple[memoryview, bool]:
        """The next message, and whether it is the last."""
        watchdog.watch(deadline, self.interrupt)
        try:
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

    def _next_frame(self) -> tuple[Frame, memoryview]:
        try:
            data = next(self._stream)
        except (grpc.RpcError, StopIteration) as error:
            # The stream raises itself, and would keep every caller's frame for as long as it lives.
            error.__traceback__ = None
            raise self._failure() from None
        frame, payload = read_frame(data)
        self._is_receiving = not frame.last
        if frame.HasField("failure"):
            raise error_from_failure(frame.failure)
        return frame, payload

    def _failure(self) -> Exception:
        if self._send_error:
            return self._send_error
        code, details = self._stream.code(), self._stream.details() or ""
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return LinkError("it is not a TensorTable server", was_open=False)
        if code not in _BROKEN:
            return error_from_status(
                code, f"the server at {self._address}: {details}", Reason.UNKNOWN
            )
        if code is grpc.StatusCode.CANCELLED and not self._is_open:
            details = "it did not answer in time"
        # gRPC leads with its own bookkeeping, and ends with the system's words.
        cause = details.rpartition("Failed to connect to remote host: ")[2][:300]
        return LinkError(cause or "it is shutting down", was_open=self._is_open)

    def pause(self) -> None:
        """Brings the channel's thread out of gRPC's core until `resume`, with the stream intact.

        gRPC skips its own preparations for a fork while a thread waits in there, and the child may
        then crash. That thread runs callbacks, so a call is made only to hold it in one.
        """
        if self._resumed:
            return
        resumed = self._resumed = threading.Event()
        paused = threading.Event()

        def hold() -> None:
            paused.set()
            resumed.wait()

        call = self._exchange(iter(resumed.wait, True))
        if call.add_callback(hold):
            call.cancel()
            paused.wait(_LONGEST_PAUSE_WAIT)

    def resume(self) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed:
            resumed.set()

    def interrupt(self) -> None:
        """Makes whoever waits on the link raise. Safe from any thread."""
        self._stream.cancel()

    def close(self) -> None:
        self.resume()
        self.interrupt()
        self._outbox.put(None)
        self._channel.close()


def _drain(outbox: queue.SimpleQueue[Iterable[bytes] | None]) -> Iterator[bytes]:
    while (frames := outbox.get()) is not None:
        yield from frames
