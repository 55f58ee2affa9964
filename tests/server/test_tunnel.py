"""The tunnel, driven with hand-built frames."""

import grpc
import pytest

from tensortable_core.proto.tables_pb2 import FillRequest, FindRequest, FindResponse
from tensortable_core.proto.tunnel_pb2 import Frame
from tests.support.plain import RPCS, path_of, tensor

FIND, ASSIGN = path_of(RPCS["Find"]), path_of(RPCS["Assign"])
GARBAGE = b"\x0a\x7f"


@pytest.fixture
def find(ref, table):
    """The frame of a Find that works."""
    request = FindRequest(table=ref("t"), keys=tensor([1]))
    return Frame(method=FIND, last=True, payload=request.SerializeToString())


@pytest.fixture
def uncommitted(ref, table):
    request = FillRequest(table=ref("t"), keys=tensor([1]), values=[tensor([99], "float32")])
    return Frame(method=ASSIGN, payload=request.SerializeToString())


def is_found(frame):
    return frame.last and FindResponse.FromString(frame.payload).values[0] == tensor(
        [10], "float32"
    )


def test_calls_follow_one_another_on_one_stream(stubs, find):
    assert list(map(is_found, stubs.complete("Exchange", find, find))) == [True, True]


def test_a_message_may_be_cut_anywhere(stubs, find):
    frames = [Frame(payload=bytes([byte])) for byte in find.payload]
    frames[0].method, frames[0].size, frames[-1].last = FIND, len(frames), True
    assert list(map(is_found, stubs.complete("Exchange", *frames))) == [True]


BAD_CALLS = {
    "no_method": ([Frame(last=True)], "UNIMPLEMENTED", "no method ''"),
    "unknown_method": ([Frame(method="/a/B"), Frame(last=True)], "UNIMPLEMENTED", "'/a/B'"),
    "payload_that_does_not_parse": (
        [Frame(method=FIND, last=True, payload=GARBAGE)],
        "INVALID_ARGUMENT",
        "middle of a field",
    ),
    "fewer_bytes_than_announced": (
        [Frame(method=FIND, size=9, payload=b"a"), Frame(last=True, payload=b"b")],
        "INVALID_ARGUMENT",
        "announced 9",
    ),
    "more_bytes_than_announced": (
        [Frame(method=FIND, size=1, payload=b"ab"), Frame(), Frame(last=True)],
        "INVALID_ARGUMENT",
        "announced 1",
    ),
    "size_over_the_limit": (
        [Frame(method=FIND, size=2**64 - 1, last=True)],
        "RESOURCE_EXHAUSTED",
        "the limit is",
    ),
}


@pytest.mark.parametrize(("frames", "code", "cause"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_call_fails_alone(stubs, find, frames, code, cause):
    failed, answer = stubs.complete("Exchange", *frames, find)
    assert failed.last
    assert failed.failure.code == grpc.StatusCode[code].value[0]
    assert cause in failed.failure.message
    assert is_found(answer)


def test_a_frame_that_does_not_parse_ends_the_stream_with_a_failure(stubs, find):
    answer, failed = stubs.complete("Exchange", find, GARBAGE, find)
    assert is_found(answer)
    assert failed.failure.reason == "BAD_MESSAGE"


def test_a_frame_that_does_not_parse_after_a_refusal_ends_the_stream_quietly(stubs, find, caplog):
    (failed,) = stubs.complete("Exchange", Frame(method="/a/B"), GARBAGE, find)
    assert "no method" in failed.failure.message
    assert not caplog.records


def test_an_upload_that_ends_without_commit_changes_nothing(stubs, find, uncommitted):
    uncommitted.last = True
    failed, answer = stubs.complete("Exchange", uncommitted, find)
    assert "commit" in failed.failure.message
    assert is_found(answer)


def test_a_stream_that_ends_inside_an_upload_changes_nothing(stubs, table, uncommitted):
    assert stubs.complete("Exchange", uncommitted) == []
    assert table.find([1, 2]).tolist() == [10, 20]
