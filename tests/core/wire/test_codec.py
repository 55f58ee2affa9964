"""The codec writes and reads ordinary protobuf, without copying arrays."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortable_core.arrays import dtype_of
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.limits import MAX_MESSAGE_FIELDS
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.fields import field_header, tag
from tests.support.plain import tensor

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
# Field 99 as a varint, a fixed64, a delimited value and a fixed32.
UNKNOWN = b"\x98\x06\x01" + b"\x99\x06" + bytes(8) + b"\x9a\x06\x02hi" + b"\x9d\x06" + bytes(4)


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(DType))
    shape = tuple(draw(st.lists(st.integers(0, 3), max_size=3)))
    count = math.prod(shape)
    if dtype.is_string:
        items = draw(st.lists(st.binary(max_size=5), min_size=count, max_size=count))
        return Strings.from_bytes(dtype, items).reshape(shape)
    size = count * dtype.numpy.itemsize
    data = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (data & 1 if dtype is DType.BOOL else data).view(dtype.numpy).reshape(shape)


heads = st.builds(
    FindRequest,
    table=st.builds(Ref, name=st.text(max_size=5), spec_id=st.integers(0, 2**64 - 1)),
    fields=st.lists(st.text(max_size=3), max_size=2),
    oov_buckets=st.integers(0, 2**64 - 1),
    with_mask=st.booleans(),
)


def as_message(array):
    message = Tensor(dtype=dtype_of(array).number, shape=array.shape)
    if isinstance(array, Strings):
        message.data = array.data.tobytes()
        message.offsets.extend(array.offsets.tolist())
    else:
        message.data = array.tobytes()
    return message


def whole(head, keys, defaults):
    message = FindRequest(keys=as_message(keys), defaults=map(as_message, defaults))
    message.MergeFrom(head)
    return message


def keys_in(encoded_tensor):
    data = field_header(tag(FindRequest.KEYS_FIELD_NUMBER), len(encoded_tensor)) + encoded_tensor
    return as_message(decode(FindRequest, data).required("keys"))


@seeded
@given(heads, arrays(), st.lists(arrays(), max_size=3))
def test_generated_classes_read_what_the_codec_writes(head, keys, defaults):
    data = b"".join(encode(Packet(head, keys=keys, defaults=defaults)))
    assert FindRequest.FromString(data) == whole(head, keys, defaults)


@seeded
@given(heads, arrays(), st.lists(arrays(), max_size=3))
def test_the_codec_reads_what_generated_classes_write(head, keys, defaults):
    message = whole(head, keys, defaults)
    packet = decode(FindRequest, message.SerializeToString())
    assert packet.head == head
    assert whole(packet.head, packet.required("keys"), packet.repeated("defaults")) == message


@seeded
@given(arrays(), st.permutations(["dtype", "shape", "data", "offsets"]))
def test_a_tensors_fields_may_come_in_any_order(array, order):
    message = as_message(array)
    parts = [Tensor(**{name: getattr(message, name)}).SerializeToString() for name in order]
    assert keys_in(b"".join(parts)) == message


@seeded
@given(arrays(), st.data())
def test_a_damaged_message_is_refused_or_read_as_protobuf_reads_it(array, data):
    damaged = bytearray(FindRequest(keys=as_message(array)).SerializeToString())
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        keys = decode(FindRequest, bytes(damaged)).required("keys")
    except InvalidArgumentError:
        return
    expected = FindRequest.FromString(bytes(damaged)).keys
    assert (keys.shape, as_message(keys).data) == (tuple(expected.shape), expected.data)


@pytest.mark.parametrize("length", [127, 128, 16383, 16384, 1 << 21])
def test_lengths_at_the_edges_of_a_varint_are_framed_rightly(length):
    array = np.ones(length, np.uint8)
    message = FindRequest.FromString(b"".join(encode(Packet(FindRequest(), keys=array))))
    assert keys_in(message.keys.SerializeToString()) == message.keys == tensor(array)


def test_an_unpacked_shape_is_read():
    assert keys_in(b"\x08\x06\x10\x01\x10\x02\x1a\x02\x07\x09") == tensor([[7, 9]], "uint8")


def test_unpacked_offsets_are_read():
    offsets = b"".join(b"\x21" + offset.to_bytes(8, "little") for offset in (0, 1, 3))
    assert keys_in(b"\x08\x0f\x10\x02\x1a\x03abc" + offsets) == tensor([b"a", b"bc"], "bytes")


def test_a_shape_in_two_runs_is_joined():
    assert keys_in(b"\x08\x06\x12\x01\x01\x12\x01\x02\x1a\x02\x07\x09") == tensor([[7, 9]], "uint8")


def test_the_last_of_two_data_fields_wins():
    assert keys_in(b"\x08\x06\x1a\x01\x07\x1a\x01\x09") == tensor(9, "uint8")


def test_an_empty_string_tensor_needs_no_offsets():
    assert keys_in(Tensor(dtype="DTYPE_STR", shape=[0]).SerializeToString()) == tensor([], "str")


def test_unknown_fields_in_a_tensor_are_skipped():
    message = tensor(["a", "bc"], "str")
    assert keys_in(UNKNOWN + message.SerializeToString() + UNKNOWN) == message


def test_a_messages_fields_may_come_in_any_order_among_unknown_ones():
    parts = [
        FindRequest(with_mask=True),
        FindRequest(defaults=[tensor(1.0)]),
        FindRequest(keys=tensor([7])),
        FindRequest(table=Ref(name="t")),
        FindRequest(defaults=[tensor(2.0)]),
    ]
    packet = decode(FindRequest, UNKNOWN.join(part.SerializeToString() for part in parts))
    assert (packet.head.table.name, packet.head.with_mask) == ("t", True)
    assert packet.required("keys").tolist() == [7]
    assert packet.repeated("defaults") == [1.0, 2.0]


def test_decoded_arrays_are_views_of_the_message():
    message = FindRequest(keys=tensor(np.arange(100)), defaults=[tensor(["ab", "c"], "str")])
    data = message.SerializeToString()
    packet, memory = decode(FindRequest, data), np.frombuffer(data, np.uint8)
    assert np.shares_memory(packet.required("keys"), memory)
    assert np.shares_memory(packet.required("defaults").data, memory)


def test_a_large_array_is_encoded_as_a_view():
    array = np.arange(10_000)
    largest = max(encode(Packet(FindRequest(), keys=array)), key=len)
    assert np.shares_memory(np.frombuffer(largest, np.uint8), array)


def test_a_message_cut_anywhere_in_a_field_is_refused():
    data = FindRequest(keys=tensor(np.arange(20))).SerializeToString()
    for end in range(1, len(data)):
        with pytest.raises(InvalidArgumentError, match="middle of a field"):
            decode(FindRequest, data[:end])


def test_a_message_with_too_many_fields_is_refused():
    with pytest.raises(InvalidArgumentError, match="at most") as caught:
        decode(FindRequest, b"\x30\x01" * (MAX_MESSAGE_FIELDS + 1))
    assert caught.value.reason == "OVER_LIMIT"
