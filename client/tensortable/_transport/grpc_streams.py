"""A gRPC stream that is driven by the calling thread.

grpcio's public streams hand each message through two more threads, which is over a third of a small
call. So the layer beneath them is used where it is as expected, and the public one otherwise.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias, cast

import grpc

from tensortable._transport.streams import Stream
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import CODE_OF_NUMBER

Metadata: TypeAlias = tuple[tuple[str, Any], ...]


class GrpcStream(Stream, Protocol):
    def wait_for_greeting(self) -> Metadata | None:
        """The server's initial metadata, or None if the stream did not open."""


def open_stream(channel: grpc.Channel, path: str, metadata: Metadata) -> GrpcStream:
    try:
        return InnerStream(channel, path, metadata)
    except (AttributeError, ImportError, TypeError):
        return PublicStream(channel, path, metadata)


_GREETING, _STATUS, _SENT, _RECEIVED = range(4)
_LONGEST_PAUSE_WAIT = 2.0


class InnerStream:
    """A Stream on the layer beneath grpcio's public API, which needs no other thread."""

    def __init__(self, channel: Any, path: str, metadata: Metadata) -> None:
        from grpc._cython import cygrpc  # type: ignore[attr-defined]

        self._sending = cygrpc.SendMessageOperation
        self._receiving = cygrpc.ReceiveMessageOperation
        self._ready = cygrpc.ConnectivityState.ready
        self._connectivity = channel._channel.check_connectivity_state
        greeting = (
            cygrpc.SendInitialMetadataOperation(metadata, 0),
            cygrpc.ReceiveInitialMetadataOperation(0),
        )
        batches = ((greeting, _GREETING), ((cygrpc.ReceiveStatusOnClientOperation(0),), _STATUS))
        self._call = channel._channel.segregated_call(
            0, path.encode(), None, None, metadata, None, batches, None
        )
        # The batches of operations that have been started, and the last operation of those that
        # have ended but not been looked at.
        self._due = {_GREETING, _STATUS}
        self._done: dict[int, Any] = {}

    def _start(self, operations: tuple[Any, ...], tag: int) -> bool:
        if _STATUS not in self._due or not self._call.operate(operations, tag):
            return False
        self._due.add(tag)
        return True

    def _next_event(self) -> None:
        try:
            event = self._call.next_event()
        except BaseException:
            # When a signal's handler raises, gRPC cancels and frees the call.
            self._due.clear()
            raise
        self._due.discard(event.tag)
        self._done[event.tag] = event.batch_operations[-1] if event.success else None

    def _wait_for(self, tag: int) -> Any:
        while tag in self._due:
            self._next_event()
        return self._done.get(tag)

    def wait_for_greeting(self) -> Metadata | None:
        greeting = self._wait_for(_GREETING)
        return tuple(greeting.initial_metadata()) if greeting and self.seems_alive else None

    @property
    def seems_alive(self) -> bool:
        try:
            return _STATUS in self._due and bool(self._connectivity(False) == self._ready)
        except ValueError:
            # The channel is closed.
            return False

    def send(self, frame: Pieces, *, is_last: bool) -> bool:
        sending = self._sending(b"".join(frame), 0)
        if _RECEIVED not in self._due:
            if is_last:
                return self._start((sending, self._receiving(0)), _RECEIVED)
            # Listening all the while, as the server may refuse an upload at its first part.
            self._start((self._receiving(0),), _RECEIVED)
        if not self._start((sending,), _SENT):
            return False
        is_sent = self._wait_for(_SENT) is not None
        return is_sent and (is_last or _RECEIVED in self._due)

    def receive(self) -> memoryview | None:
        if _RECEIVED not in self._due and _RECEIVED not in self._done:
            self._start((self._receiving(0),), _RECEIVED)
        self._wait_for(_RECEIVED)
        received = self._done.pop(_RECEIVED, None)
        self._done.pop(_SENT, None)
        message: bytes | None = received.message() if received else None
        return None if message is None else memoryview(message)

    def status(self) -> tuple[grpc.StatusCode, str]:
        status = self._wait_for(_STATUS)
        if status is None:
            return grpc.StatusCode.CANCELLED, ""
        return CODE_OF_NUMBER.get(status.code(), grpc.StatusCode.UNKNOWN), status.details() or ""

    def pause(self) -> None:
        """No thread waits in gRPC between this stream's calls."""

    def resume(self) -> None:
        pass

    def cancel(self) -> None:
        self._call.cancel(grpc.StatusCode.CANCELLED.value[0], "cancelled")

    def finish(self) -> None:
        while self._due:
            self._next_event()


class PublicStream:
    """A Stream on grpcio's public API, for releases in which the layer beneath has changed."""

    def __init__(self, channel: grpc.Channel, path: str, metadata: Metadata) -> None:
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Keeps an upload from running ahead of the network.
        room = self._room = threading.Semaphore(2)
        self._resumed: threading.Event | None = None
        self._exchange: Any = channel.stream_stream(path)
        self._call: Any = self._exchange(_drain(self._outbox, room), metadata=metadata)
        cast(Any, self._call).add_done_callback(lambda _: room.release())

    def wait_for_greeting(self) -> Metadata | None:
        greeting = self._call.initial_metadata()
        return tuple(greeting or ()) if self.seems_alive else None

    @property
    def seems_alive(self) -> bool:
        return not self._call.done()

    def send(self, frame: Pieces, *, is_last: bool) -> bool:
        if self.seems_alive:
            self._room.acquire()
            self._outbox.put(b"".join(frame))
        return self.seems_alive

    def receive(self) -> memoryview | None:
        try:
            return memoryview(next(self._call))
        except (grpc.RpcError, StopIteration) as error:
            # The call raises itself, and would keep every caller's frame for as long as it lives.
            error.__traceback__ = None
            return None

    def status(self) -> tuple[grpc.StatusCode, str]:
        return self._call.code(), self._call.details() or ""

    def pause(self) -> None:
        if self._resumed:
            return
        resumed = self._resumed = threading.Event()
        paused = threading.Event()

        def hold() -> None:
            paused.set()
            resumed.wait()

        # The channel's thread runs callbacks, so a call is made only to hold it in one.
        call = self._exchange(iter(resumed.wait, True))
        if call.add_callback(hold):
            call.cancel()
            paused.wait(_LONGEST_PAUSE_WAIT)

    def resume(self) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed:
            resumed.set()

    def cancel(self) -> None:
        self._call.cancel()

    def finish(self) -> None:
        self.resume()
        self._outbox.put(None)


def _drain(outbox: queue.SimpleQueue[bytes | None], room: threading.Semaphore) -> Iterator[bytes]:
    while (message := outbox.get()) is not None:
        yield message
        room.release()
