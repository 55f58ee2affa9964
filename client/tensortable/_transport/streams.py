"""What a tunnel needs of its stream of frames, and such a stream on a direct connection."""

from __future__ import annotations

import asyncio
import select
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import grpc

from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import FrameSocket, read_frame


class Stream(Protocol):
    """A two-way stream of frames. Only cancel() is safe while another thread uses it."""

    @property
    def seems_alive(self) -> bool: ...

    def send(self, frame: Pieces, *, is_last: bool) -> bool:
        """Whether to go on sending: not if the stream has ended, or is known to have an answer."""

    def receive(self) -> memoryview | None:
        """The next frame, or None if the stream has ended."""

    def status(self) -> tuple[grpc.StatusCode, str]:
        """How it ended."""

    def pause(self) -> None:
        """Keeps every thread out of gRPC's core until resume(), with the stream intact.

        gRPC skips its own preparations for a fork while a thread waits in there, and the child may
        then crash.
        """

    def resume(self) -> None: ...

    def cancel(self) -> None: ...

    def finish(self) -> None:
        """After cancel(), frees what is left."""


class SocketStream:
    """A Stream on a direct connection."""

    def __init__(self, frames: FrameSocket) -> None:
        self._frames = frames
        self._readable, self._ready = select.poll(), select.poll()
        self._readable.register(frames.socket, select.POLLIN)
        self._ready.register(frames.socket, select.POLLIN | select.POLLOUT)
        self._cause = ""
        self._read_ahead: deque[memoryview] = deque()
        # Without it, cancel() could reach a descriptor that has been closed and given out again.
        self._closing = threading.RLock()

    @property
    def seems_alive(self) -> bool:
        # Between calls, a server sends nothing but the end of the connection.
        return not self._readable.poll(0)

    def send(self, frame: Pieces, *, is_last: bool) -> bool:
        # It listens all the while, as the server may refuse an upload at its first part.
        try:
            is_sent = self._frames.send(frame)
            while not is_sent:
                if self._ready.poll()[0][1] & select.POLLIN:
                    return False
                is_sent = self._frames.flush()
        except OSError as error:
            self._note_failure(error)
            return False
        return is_last or not self._readable.poll(0)

    def receive(self) -> memoryview | None:
        if self._read_ahead:
            return self._read_ahead.popleft()
        frames = self._frames
        try:
            while True:
                if not frames.has_more:
                    self._readable.poll()
                if (frame := frames.receive()) is not None:
                    return frame
        except OSError as error:
            self._note_failure(error)
            return None

    async def exchange(self, request: Iterable[tuple[Pieces, bool]]) -> None:
        """Sends a call, and reads its whole answer ahead, so that receive() does not block."""
        loop, frames = asyncio.get_running_loop(), self._frames
        try:
            for frame, _ in request:
                is_sent = frames.send(frame)
                while not is_sent:
                    await self._when_ready(loop, loop.add_writer, loop.remove_writer)
                    is_sent = frames.flush()
            while True:
                if not frames.has_more:
                    await self._when_ready(loop, loop.add_reader, loop.remove_reader)
                if (received := frames.receive()) is not None:
                    self._read_ahead.append(received)
                    if read_frame(received)[0].last:
                        return
        except OSError as error:
            self._note_failure(error)
            self.cancel()

    async def _when_ready(
        self, loop: asyncio.AbstractEventLoop, add: Callable[..., Any], remove: Callable[..., Any]
    ) -> None:
        ready, descriptor = loop.create_future(), self._frames.socket.fileno()
        add(descriptor, lambda: None if ready.done() else ready.set_result(None))
        try:
            await ready
        finally:
            remove(descriptor)

    def _note_failure(self, error: OSError) -> None:
        self._cause = self._cause or error.strerror or str(error)

    def status(self) -> tuple[grpc.StatusCode, str]:
        return grpc.StatusCode.UNAVAILABLE, self._cause

    def pause(self) -> None:
        """It never enters gRPC."""

    def resume(self) -> None:
        pass

    def cancel(self) -> None:
        with self._closing:
            self._frames.shut_down()

    def finish(self) -> None:
        with self._closing:
            self._frames.socket.close()
            # So receive() fails at once, and never waits on a descriptor that is now another's.
            self._frames.has_more = True
