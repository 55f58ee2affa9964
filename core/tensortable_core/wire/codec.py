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
from google.protobuf.message_factory import GetMessageClass

from tensortable_core.arrays import Array
from tensortable_core.limits import MAX_MESSAGE_FIELDS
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


@cache
def _tensor_fields(descriptor: Any) -> dict[int, tuple[str, Any]]:
    """The name and type, by tag, of each field that is a Tensor or has some inside."""
    return {
        tag(field.number): (field.name, GetMessageClass(field.message_type))
        for field in descriptor.fields
        if _has_tensors(field)
    }


def _has_tensors(field: Any) -> bool:
    inner = field.message_type
    return inner is Tensor.DESCRIPTOR or (
        inner is not None and any(map(_has_tensors, inner.fields))
    )


def carries_tensors(message_type: type[Message]) -> bool:
    return bool(_tensor_fields(message_type.DESCRIPTOR))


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

    The Tensor fields whose tags are in `skip` are left out.
    """
    return _decode(message_type, memoryview(data), MAX_MESSAGE_FIELDS, skip)[0]


def _decode(
    message_type: type[M], view: memoryview, allowance: int, skip: Container[int] = ()
) -> tuple[Packet[M], int]:
    """Decodes a packet, and gives it with the number of fields that the message may still have."""
    by_tag = _tensor_fields(message_type.DESCRIPTOR)
    if not by_tag:
        return Packet(parse(message_type, bytes(view))), allowance
    tensors, small = split_fields(view, by_tag, allowance)
    allowance -= len(tensors) + len(small)
    arrays: dict[str, list[Array]] = {}
    children: dict[str, list[Packet[Any]]] = {}
    for field_tag, value in tensors:
        name, inner_type = by_tag[field_tag]
        if field_tag in skip:
            continue
        if inner_type is Tensor:
            arrays.setdefault(name, []).append(decode_tensor(value, name))
        else:
            child, allowance = _decode(inner_type, value, allowance)
            children.setdefault(name, []).append(child)
    packet = Packet(parse(message_type, b"".join(small)))
    packet.arrays, packet.children = arrays, children
    return packet, allowance


def parse(message_type: type[M], data: bytes) -> M:
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise malformed(f"it is not a valid {message_type.DESCRIPTOR.name}") from None


def optional_field(message: Message, name: str) -> Any:
    """The field's value, or None if it is not set."""
    return getattr(message, name) if message.HasField(name) else None
