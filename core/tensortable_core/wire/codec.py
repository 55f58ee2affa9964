"""Messages to and from bytes, without passing an array through a protobuf object.

Protobuf would copy each array twice more, which costs three times the transport. So it handles
the small fields alone, and Tensor fields are framed here. The bytes are ordinary protobuf.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError, Message

from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MAX_MESSAGE_FIELDS
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.wire.fields import field_header, locate_fields, malformed, tag
from tensortable_core.wire.tensors import Pieces, decode_tensor, encode_tensor

M = TypeVar("M", bound=Message)


class Packet(Generic[M]):
    """A message: its small fields in a protobuf object, and its Tensor fields as arrays."""

    __slots__ = ("arrays", "head")

    def __init__(self, head: M, **arrays: Array | list[Array] | None) -> None:
        self.head = head
        self.arrays: dict[str, list[Array]] = {
            name: value if isinstance(value, list) else [value]
            for name, value in arrays.items()
            if value is not None
        }

    def repeated(self, name: str) -> list[Array]:
        return self.arrays.get(name, [])

    def optional(self, name: str) -> Array | None:
        arrays = self.repeated(name)
        if len(arrays) > 1:
            raise malformed(f"the tensor {name} is given {len(arrays)} times")
        return arrays[0] if arrays else None

    def required(self, name: str) -> Array:
        array = self.optional(name)
        if array is None:
            raise malformed(f"the tensor {name} is missing")
        return array


class _TensorFields:
    """The tags and names of one message type's Tensor fields."""

    def __init__(self, message_type: type[Message]) -> None:
        self.tag_of = {
            field.name: tag(field.number)
            for field in message_type.DESCRIPTOR.fields
            if field.message_type is Tensor.DESCRIPTOR
        }
        self.name_of = {field_tag: name for name, field_tag in self.tag_of.items()}


_TENSOR_FIELDS: dict[type[Message], _TensorFields] = {}


def _tensor_fields(message_type: type[Message]) -> _TensorFields:
    if message_type not in _TENSOR_FIELDS:
        _TENSOR_FIELDS[message_type] = _TensorFields(message_type)
    return _TENSOR_FIELDS[message_type]


def size_of(pieces: Sequence[bytes | memoryview]) -> int:
    return sum(map(len, pieces))


def encode(packet: Packet[M]) -> Pieces:
    pieces: Pieces = [packet.head.SerializeToString()]
    tag_of = _tensor_fields(type(packet.head)).tag_of
    for name, arrays in packet.arrays.items():
        for array in arrays:
            tensor = encode_tensor(array)
            pieces.append(field_header(tag_of[name], size_of(tensor)))
            pieces += tensor
    return pieces


def decode(message_type: type[M], data: bytes | memoryview) -> Packet[M]:
    """The packet in `data`, of which its arrays are views. Every array has been checked."""
    view = memoryview(data)
    name_of = _tensor_fields(message_type).name_of
    if not name_of:
        return Packet(parse(message_type, bytes(view)))
    fields = locate_fields(view)
    if fields is None:
        raise InvalidArgumentError(
            f"a message with tensors has at most {MAX_MESSAGE_FIELDS:,} fields", Reason.OVER_LIMIT
        )
    small = []
    arrays: dict[str, list[Array]] = {}
    for field_tag, start, value_start, end in fields:
        if name := name_of.get(field_tag):
            arrays.setdefault(name, []).append(decode_tensor(view[value_start:end], name))
        else:
            small.append(view[start:end])
    packet = Packet(parse(message_type, b"".join(small)))
    packet.arrays = arrays
    return packet


def parse(message_type: type[M], data: bytes) -> M:
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise malformed(f"it is not a valid {message_type.DESCRIPTOR.name}") from None
