"""What a tunnel needs of its stream of frames, and such a stream on a direct connection."""

from __future__ import annotations

import select
import threading
from typing import Protocol

import grpc

from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import FrameSocket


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
        self.frames = frames
        self._readable, self._ready = select.poll(), select.poll()
        self._readable.register(frames.socket, select.POLLIN)
        self._ready.register(frames.socket, select.POLLIN | select.POLLOUT)
        self._cause = ""
        # Without it, cancel() could reach a descriptor that has been closed and given out again.
        self._closing = threading.RLock()

    @property
    def seems_alive(self) -> bool:
        # Between calls, a server sends nothing but the end of the connection.
        return not self._readable.poll(0)

    def send(self, frame: Pieces, *, is_last: bool) -> bool:
        # It listens all the while, as the server may refuse an upload at its first part.
        try:
            is_sent = self.frames.send(frame)
            while not is_sent:
                if self._ready.poll()[0][1] & select.POLLIN:
                    return False
                is_sent = self.frames.flush()
        except OSError as error:
            self.note_failure(error)
            return False
        return is_last or not self._readable.poll(0)

    def receive(self) -> memoryview | None:
        frames = self.frames
        try:
            while True:
                if not frames.has_more:
                    self._readable.poll()
                if (frame := frames.receive()) is not None:
                    return frame
        except OSError as error:
            self.note_failure(error)
            return None

    def note_failure(self, error: OSError) -> None:
        self._cause = self._cause or error.strerror or str(error)

    def status(self) -> tuple[grpc.StatusCode, str]:
        return grpc.StatusCode.UNAVAILABLE, self._cause

    def pause(self) -> None:
        """It never enters gRPC."""

    def resume(self) -> None:
        pass

    def cancel(self) -> None:
        with self._closing:
            self.frames.shut_down()

    def finish(self) -> None:
        with self._closing:
            self.frames.socket.close()
