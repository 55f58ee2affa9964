"""Messages to and from the frames of the tunnel (see tunnel.proto)."""

from __future__ import annotations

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
from tensortable_core.limits import MAX_TUNNEL_MESSAGE_BYTES, PART_BYTES, format_bytes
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
from tensortable_core.wire.status import capped_message

# Roomy enough that a part of a stream, or a typical batch, is never cut and joined again.
FRAME_BYTES = 6 * PART_BYTES
_METHOD = tag(Frame.METHOD_FIELD_NUMBER)
_PAYLOAD = tag(Frame.PAYLOAD_FIELD_NUMBER)
CODE_OF_NUMBER = {code.value[0]: code for code in StatusCode}


def to_frames(message: Pieces, *, last: bool, method: str = "") -> Iterable[tuple[bytes, bool]]:
    """Cuts a message into frames, and gives each with whether it is the call's last."""
    size = sum(map(len, message))
    if size > FRAME_BYTES:
        return _in_several_frames(message, size, last, method)
    return ((b"".join([start_of_frame(size, last, method), *message]), last),)


def _in_several_frames(
    message: Pieces, size: int, last: bool, method: str
) -> Iterator[tuple[bytes, bool]]:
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


@lru_cache(maxsize=4096)
def start_of_frame(size: int, last: bool, method: str = "") -> bytes:
    """What comes before a message of this size, which must fit in one frame."""
    return Frame(method=method, last=last).SerializeToString() + field_header(_PAYLOAD, size)


def _frame(head: Frame, payload: Pieces, size: int) -> bytes:
    return b"".join([head.SerializeToString(), field_header(_PAYLOAD, size), *payload])


def failure_frame(error: TensorTableError) -> bytes:
    failure = Failure(code=error.code.value[0], reason=error.reason, message=capped_message(error))
    failure.positions.extend(error._positions)
    return Frame(last=True, failure=failure).SerializeToString()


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


def _head_of(frame: Frame) -> FrameHead:
    return FrameHead(frame.method, frame.size, frame.last, optional_field(frame, "failure"))


def read_frame(data: bytes) -> tuple[FrameHead, memoryview]:
    """The frame's small fields, and a view of its payload."""
    view = memoryview(data)
    # Encoders write the method first, and the payload's field within a few bytes of it.
    after_method = 2 + data[1] if len(data) > 1 and data[0] == _METHOD else 0
    if layout := _layout_of_frame(data[: after_method + 7], after_method, len(data)):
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
        head = Frame.FromString(start[:field_start])
    except (ValueError, IndexError, DecodeError):
        return None
    return (_head_of(head), position) if position + length == size else None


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
