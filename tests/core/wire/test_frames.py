"""Messages of any size travel as the Frames of tunnel.proto."""

import socket
from itertools import pairwise, permutations

import numpy as np
import pytest

from tensortable_core.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError
from tensortable_core.limits import MAX_TUNNEL_MESSAGE_BYTES
from tensortable_core.proto.tunnel_pb2 import Failure, Frame
from tensortable_core.wire.frames import (
    FRAME_BYTES,
    MAX_RECORD_BYTES,
    FrameSocket,
    Joiner,
    error_from_failure,
    failure_frame,
    read_frame,
    to_frames,
)


@pytest.mark.parametrize("size", [0, 1, FRAME_BYTES])
def test_a_message_that_fits_takes_one_frame(size):
    ((pieces, is_last),) = to_frames([bytes(size)], last=True, method="/m")
    assert Frame.FromString(b"".join(pieces)) == Frame(method="/m", last=True, payload=bytes(size))
    assert is_last


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("size", [FRAME_BYTES + 1, 2 * FRAME_BYTES, 3 * FRAME_BYTES - 1])
def test_a_larger_message_is_cut_up_and_joined_again(size, last):
    message = np.random.default_rng(0).bytes(size)
    pieces = [b"", message[:5], memoryview(message)[5:FRAME_BYTES], message[FRAME_BYTES:], b""]
    frames, flags = zip(*to_frames(pieces, last=last, method="/m"), strict=True)
    frames = [memoryview(b"".join(frame)) for frame in frames]
    parsed, others = list(map(Frame.FromString, frames)), len(frames) - 1
    assert [(frame.method, frame.size) for frame in parsed] == [("/m", size)] + [("", 0)] * others
    assert [frame.last for frame in parsed] == list(flags) == [False] * others + [last]

    joiner = Joiner(size)
    assert [joiner.add(*read_frame(frame)) for frame in frames] == [False] * others + [True]
    assert joiner.buffer.tobytes() == message


@pytest.mark.parametrize("method", ["", "/m", "*" * 42, "m" * 200])
@pytest.mark.parametrize("size", [0, 42, 200, 20_000])
def test_a_frame_is_read_as_protobuf_reads_it_in_any_order_of_fields(method, size):
    parts = [Frame(method=method), Frame(size=42), Frame(last=True), Frame(payload=b"*" * size)]
    for count in (2, 3, 4):
        for chosen in permutations(parts, count):
            data = b"".join(part.SerializeToString() for part in chosen)
            (frame, payload), expected = read_frame(memoryview(data)), Frame.FromString(data)
            assert payload == expected.payload
            assert frame == (expected.method, expected.size, expected.last, None, "")


@pytest.mark.parametrize("traceparent", [f"00-{'1' * 32}-{'2' * 16}-01", "*" * 55, "*"])
def test_a_traceparent_is_read_wherever_it_is(traceparent):
    parts = [Frame(traceparent=traceparent), Frame(method="/m", last=True), Frame(payload=b"*")]
    for order in permutations(part.SerializeToString() for part in parts):
        head, payload = read_frame(memoryview(b"".join(order)))
        assert (head, payload) == (("/m", 0, True, None, traceparent), b"*")


def test_a_payload_is_a_view_of_its_frame():
    data = Frame(method="/m", payload=b"payload").SerializeToString()
    frame, payload = read_frame(memoryview(data))
    assert (frame.method, payload) == ("/m", b"payload")
    assert payload.obj is data


@pytest.mark.parametrize(("payload", "last"), [(b"12345", False), (b"123", True)])
def test_frames_must_hold_what_they_announced(payload, last):
    with pytest.raises(InvalidArgumentError, match="announced 4"):
        Joiner(4).add(Frame(last=last), memoryview(payload))


def test_a_message_over_the_limit_is_refused_before_it_is_allocated():
    with pytest.raises(ResourceExhaustedError, match="the limit is 16 GiB"):
        Joiner(MAX_TUNNEL_MESSAGE_BYTES + 1)


def test_a_failure_keeps_its_class_reason_and_message():
    frame = Frame.FromString(*failure_frame(NotFoundError("it is gone", "CLOSED")))
    error = error_from_failure(frame.failure)
    assert frame.last
    assert (type(error), error.reason, str(error)) == (NotFoundError, "CLOSED", "it is gone")


def test_a_failure_from_a_newer_server_keeps_its_reason():
    error = error_from_failure(Failure(code=99, reason="NEW", message="m"))
    assert (error.code.name, error.reason) == ("UNKNOWN", "NEW")


@pytest.mark.parametrize("pieces", [1, 3000])
@pytest.mark.parametrize("size", [0, 1, 65_532, 65_533, 65_537, MAX_RECORD_BYTES])
def test_a_socket_carries_frames_whole_through_a_small_buffer(size, pieces):
    frame = np.random.default_rng(0).bytes(size)
    cuts = np.linspace(0, size, pieces + 1).astype(int)
    near, far = socket.socketpair()
    with near, far:
        sender, receiver, received = FrameSocket(near), FrameSocket(far), []
        near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 20_000)
        for _ in range(2):
            is_sent = sender.send([memoryview(frame)[a:b] for a, b in pairwise(cuts)])
            while not is_sent:
                received += iter(receiver.receive, None)
                is_sent = sender.flush()
        received += iter(receiver.receive, None)
    assert list(map(bytes, received)) == [frame, frame]
