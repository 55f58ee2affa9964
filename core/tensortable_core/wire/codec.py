"""Messages to and from bytes, without passing an array through a protobuf object.

Protobuf would copy each array twice more, which costs three times the transport. So it handles
the small fields alone, and Tensor fields are framed here. The bytes are ordinary protobuf.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any, Generic, Self, TypeVar

from google.protobuf.message import DecodeError, Message

from tensortable_core.arrays import Array
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.wire.fields import (
    Pieces,
    decode_tensor,
    field_header,
    malformed,
    split_fields,
    tag,
    tensor_field,
)

M = TypeVar("M", bound=Message)
_NO_CHILDREN: Mapping[str, Any] = MappingProxyType({})


class Packet(Generic[M]):
    """A message: its small fields in a protobuf object, and its Tensor fields as arrays."""

    __slots__ = ("arrays", "children", "head")

    def __init__(self, head: M, **arrays: Array | list[Array] | None) -> None:
        self.head = head
        self.arrays: dict[str, list[Array]] = {
            name: value if isinstance(value, list) else [value]
            for name, value in arrays.items()
            if value is not None
        }
        # The fields that are messages with Tensor fields somewhere inside.
        self.children: Mapping[str, Sequence[Packet[Any]]] = _NO_CHILDREN

    def holding(self, name: str, children: Sequence[Packet[Any]]) -> Self:
        """Sets a field whose messages have tensors inside, and returns this packet."""
        self.children = {**self.children, name: children}
        return self

    def with_new_head(self) -> Packet[M]:
        """A copy whose small fields can be changed. It shares the arrays."""
        copy = Packet(type(self.head)())
        copy.head.CopyFrom(self.head)
        copy.arrays, copy.children = self.arrays, self.children
        return copy

    @property
    def array_bytes(self) -> int:
        return sum(array.nbytes for arrays in self.arrays.values() for array in arrays)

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


def carries_tensors(descriptor: Any) -> bool:
    """Whether a type of message is a Tensor, or has one at any depth."""
    inner = [field.message_type for field in descriptor.fields if field.message_type]
    return descriptor is Tensor.DESCRIPTOR or any(map(carries_tensors, inner))


@cache
def _tensor_names(descriptor: Any) -> dict[int, str]:
    """The names of a type of message's Tensor fields, by their tags."""
    tensors = [field for field in descriptor.fields if field.message_type is Tensor.DESCRIPTOR]
    return {tag(field.number): field.name for field in tensors}


def tag_of(message_type: type[Message], name: str) -> int:
    """The tag of a field that is a message."""
    return _tags(message_type.DESCRIPTOR)[name]


@cache
def _tags(descriptor: Any) -> dict[str, int]:
    return {field.name: tag(field.number) for field in descriptor.fields}


def size_of(pieces: Sequence[bytes | memoryview]) -> int:
    return sum(map(len, pieces))


def encode(packet: Packet[M]) -> Pieces:
    """Serialises a packet into pieces, without copying its large arrays."""
    pieces: Pieces = [packet.head.SerializeToString()]
    tags = _tags(packet.head.DESCRIPTOR)
    for name, arrays in packet.arrays.items():
        for array in arrays:
            pieces += tensor_field(tags[name], array)
    for name, children in packet.children.items():
        for child in children:
            inner = encode(child)
            pieces.append(field_header(tags[name], size_of(inner)))
            pieces += inner
    return pieces


def decode(message_type: type[M], data: bytes | memoryview, skip: Container[int] = ()) -> Packet[M]:
    """The packet in `data`, of which its arrays are views. Every array has been checked.

    The Tensor fields whose tags are in `skip` are left out. The server decodes batches itself.
    """
    if not (names := _tensor_names(message_type.DESCRIPTOR)):
        return Packet(parse(message_type, bytes(data)))
    tensors, small = split_fields(memoryview(data), names)
    arrays: dict[str, list[Array]] = {}
    for field_tag, value in tensors:
        if field_tag not in skip:
            name = names[field_tag]
            arrays.setdefault(name, []).append(decode_tensor(value, name))
    packet = Packet(parse(message_type, b"".join(small)))
    packet.arrays = arrays
    return packet


def parse(message_type: type[M], data: bytes) -> M:
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise malformed(f"it is not a valid {message_type.DESCRIPTOR.name}") from None


def optional_field(message: Message, name: str) -> Any:
    """The field's value, or None if it is not set."""
    return getattr(message, name) if message.HasField(name) else None
