"""The frames of the tunnel: cut from messages, carried on a socket, and read (see tunnel.proto)."""

from __future__ import annotations

import contextlib
import re
import socket
import ssl
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode

from tensortable_core.errors import (
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    error_from_status,
)
from tensortable_core.limits import KIB, MAX_TUNNEL_MESSAGE_BYTES, MIB, PART_BYTES, format_bytes
from tensortable_core.proto.tunnel_pb2 import Failure, Frame
from tensortable_core.wire.codec import optional_field, parse
from tensortable_core.wire.fields import (
    Pieces,
    field_header,
    malformed,
    read_varint,
    split_fields,
    tag,
)
from tensortable_core.wire.options import set_tcp_options
from tensortable_core.wire.status import capped_message

# Roomy enough that a part of a stream, or a typical batch, is never cut and joined again.
FRAME_BYTES = 6 * PART_BYTES
_METHOD = tag(Frame.METHOD_FIELD_NUMBER)
_PAYLOAD = tag(Frame.PAYLOAD_FIELD_NUMBER)
_TRACEPARENT = tag(Frame.TRACEPARENT_FIELD_NUMBER)
# A traceparent's field, just before the method's.
_TRACEPARENT_FIELD = re.compile(rb"%c\x37([-0-9a-f]{55})(?=%c)" % (_TRACEPARENT, _METHOD))
CODE_OF_NUMBER = {code.value[0]: code for code in StatusCode}

MAX_RECORD_BYTES = 4 * MIB
# Up to this size, one more copy costs less than one more system call or Python loop.
_SMALL_BYTES = 64 * KIB
# The most that one sendmsg takes on Linux and macOS.
_PIECES_PER_SEND = 1024
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def to_frames(message: Pieces, *, last: bool, method: str = "") -> Iterable[tuple[Pieces, bool]]:
    """Cuts a message into frames, and gives each with whether it is the call's last."""
    size = sum(map(len, message))
    if size > FRAME_BYTES:
        return _in_several_frames(message, size, last, method)
    return (([_encoded_head(last, method), field_header(_PAYLOAD, size), *message], last),)


def _in_several_frames(
    message: Pieces, size: int, last: bool, method: str
) -> Iterator[tuple[Pieces, bool]]:
    check_message_size(size)
    head = Frame(method=method, size=size)
    waiting: Pieces = []
    room, unsent = FRAME_BYTES, size
    for piece in message:
        view = memoryview(piece)
        while len(view):
            waiting.append(view[:room])
            view, taken = view[room:], len(waiting[-1])
            room, unsent = room - taken, unsent - taken
            if not room or not unsent:
                head.last = last and not unsent
                yield _frame(head, waiting, FRAME_BYTES - room), head.last
                head, waiting, room = Frame(), [], FRAME_BYTES


@lru_cache(maxsize=256)
def _encoded_head(last: bool, method: str) -> bytes:
    return Frame(method=method, last=last).SerializeToString()


def _frame(head: Frame, payload: Pieces, size: int) -> Pieces:
    return [head.SerializeToString(), field_header(_PAYLOAD, size), *payload]


def failure_frame(error: TensorTableError) -> Pieces:
    failure = Failure(code=error.code.value[0], reason=error.reason, message=capped_message(error))
    failure.positions.extend(error._positions)
    return [Frame(last=True, failure=failure).SerializeToString()]


def error_from_failure(failure: Failure) -> TensorTableError:
    code = CODE_OF_NUMBER.get(failure.code, StatusCode.UNKNOWN)
    error = error_from_status(code, failure.message, failure.reason)
    error._positions = tuple(failure.positions)
    return error


class FrameHead(NamedTuple):
    """A frame's small fields, which are quicker to read here than from its message."""

    method: str
    size: int
    last: bool
    failure: Failure | None
    traceparent: str


def _head_of(frame: Frame) -> FrameHead:
    failure = optional_field(frame, "failure")
    return FrameHead(frame.method, frame.size, frame.last, failure, frame.traceparent)


def read_frame(view: memoryview) -> tuple[FrameHead, memoryview]:
    """The frame's small fields, and a view of its payload."""
    first = view[0] if len(view) > 1 else 0
    # Our client puts this field in front. It differs for each call, so it stays out of the cache.
    if first == _TRACEPARENT and (field := _TRACEPARENT_FIELD.match(view)):
        head, payload = read_frame(view[field.end() :])
        return head._replace(traceparent=head.traceparent or field[1].decode()), payload
    # Encoders write the method first, and the payload's field within a few bytes of it.
    after_method = 2 + view[1] if first == _METHOD else 0
    if layout := _layout_of_frame(view[: after_method + 7].tobytes(), after_method, len(view)):
        return layout[0], view[layout[1] :]
    payloads, small = split_fields(
        view, (_PAYLOAD,), 16, lambda: malformed("a frame has too many fields")
    )
    return _head_of(parse(Frame, b"".join(small))), payloads[-1][1] if payloads else view[:0]


@lru_cache(maxsize=4096)
def _layout_of_frame(start: bytes, after_method: int, size: int) -> tuple[FrameHead, int] | None:
    """For a frame of this size that starts so: its small fields, and where its payload starts.

    It is None unless the payload starts within these bytes, and ends the frame.
    """
    try:
        field_start = start.index(_PAYLOAD, after_method)
        length, position = read_varint(memoryview(start), field_start + 1)
        head = _decoded_head(start[:field_start])
    except (ValueError, IndexError, DecodeError):
        return None
    return (head, position) if position + length == size else None


# Frames with strings seldom repeat a size, and so miss the cache above.
@lru_cache(maxsize=256)
def _decoded_head(encoded: bytes) -> FrameHead:
    return _head_of(Frame.FromString(encoded))


def check_message_size(size: int) -> None:
    if size > MAX_TUNNEL_MESSAGE_BYTES:
        raise ResourceExhaustedError(
            f"a message has {format_bytes(size)}, and the limit is "
            f"{format_bytes(MAX_TUNNEL_MESSAGE_BYTES)}",
            Reason.OVER_LIMIT,
        )


class Joiner:
    """Puts together a message that takes several frames."""

    def __init__(self, size: int) -> None:
        check_message_size(size)
        self.buffer = np.empty(size, np.uint8)
        self._filled = 0

    def add(self, frame: FrameHead, payload: memoryview) -> bool:
        """Adds a frame's payload, and says whether the message is now whole."""
        start, self._filled = self._filled, self._filled + len(payload)
        size = len(self.buffer)
        if self._filled > size or (frame.last and self._filled < size):
            raise malformed(f"its frames hold {self._filled} bytes, but announced {size}")
        self.buffer[start : self._filled] = np.frombuffer(payload, np.uint8)
        return self._filled == size


class FrameSocket:
    """A socket that carries frames, each after its length. No method ever blocks.

    Its methods raise OSError once the connection is broken.
    """

    def __init__(self, connected: socket.socket, max_bytes: int = MAX_RECORD_BYTES) -> None:
        self.socket, self.max_bytes = connected, max_bytes
        self._tls = connected if isinstance(connected, ssl.SSLSocket) else None
        self._flags = 0 if self._tls else _NO_SIGPIPE
        self._unread = b""
        # A frame that has come only in part, and the rest of it.
        self._frame: memoryview | None = None
        self._missing = memoryview(b"")
        self._unsent: Pieces = []
        # Whether receive() may have a frame to give although the socket is not readable.
        self.has_more = False
        connected.setblocking(False)
        if connected.family == socket.AF_UNIX:
            # Unlike TCP's, this buffer does not grow by itself.
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MAX_RECORD_BYTES)
        else:
            set_tcp_options(connected)

    def receive(self) -> memoryview | None:
        """Returns the next frame, or None if it has not all come yet."""
        try:
            if (frame := self._frame) is None:
                data = self._unread
                while len(data) < 4:
                    if not (more := self.socket.recv(_SMALL_BYTES)):
                        raise ConnectionResetError("it closed the connection")
                    self._unread = data = data + more
                if (size := int.from_bytes(data[:4])) > self.max_bytes:
                    raise ConnectionAbortedError("it does not speak TensorTable's protocol")
                self._unread, start = data[4 + size :], memoryview(data)[4 : 4 + size]
                if len(start) == size:
                    self.has_more = bool(self._unread)
                    return start
                # Its end is aligned, so that an array that ends it can be used where it lies.
                frame = self._frame = np.empty(size + -size % 16, np.uint8).data[-size:]
                frame[: len(start)], self._missing = start, frame[len(start) :]
            while self._missing:
                if not (count := self.socket.recv_into(self._missing)):
                    raise ConnectionResetError("it closed the connection")
                self._missing = self._missing[count:]
        except _NOT_READY:
            self.has_more = False
            return None
        self._frame, self._missing = None, memoryview(b"")
        self.has_more = bool(self._tls and self._tls.pending())
        return frame

    def send(self, frame: Pieces) -> bool:
        """Starts to send a frame, and returns whether it has all gone. If not, call flush()."""
        size = sum(map(len, frame))
        self._unsent = [size.to_bytes(4), *frame]
        if size <= _SMALL_BYTES or self._tls:
            self._unsent = [b"".join(self._unsent)]
        return self.flush()

    def flush(self) -> bool:
        """Sends more of the frame, and returns whether it has all gone."""
        unsent = self._unsent
        try:
            while unsent:
                if len(unsent) == 1:
                    sent = self.socket.send(unsent[0], self._flags)
                else:
                    sent = self.socket.sendmsg(unsent[:_PIECES_PER_SEND], (), self._flags)
                while unsent and sent >= len(unsent[0]):
                    sent -= len(unsent.pop(0))
                if sent:
                    unsent[0] = memoryview(unsent[0])[sent:]
        except _NOT_READY:
            return False
        return True

    def shut_down(self) -> None:
        """Ends the connection, even if a forked child has the socket too."""
        with contextlib.suppress(OSError):
            # SSLSocket's own method would let another thread go on sending, in the clear.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)
