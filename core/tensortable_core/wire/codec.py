"""Messages to and from bytes, without passing an array through a protobuf object.

Protobuf would copy each array twice more, which costs three times the transport. So it handles
the small fields alone, and Tensor fields are framed here. The bytes are ordinary protobuf.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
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
    locate_fields,
    malformed,
    tag,
    tensor_field,
    too_many_fields,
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
        self.children = {**self.children, name: children}
        return self

    def with_new_head(self) -> Packet[M]:
        """A copy whose small fields can be changed. It shares the arrays."""
        copy = Packet(type(self.head)())
        copy.head.CopyFrom(self.head)
        copy.arrays, copy.children = self.arrays, self.children
        return copy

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
    """The fields of one message type that are Tensors, or have some inside."""

    def __init__(self, message_type: type[Message]) -> None:
        fields = [field for field in message_type.DESCRIPTOR.fields if _has_tensors(field)]
        self.tag_of = {field.name: tag(field.number) for field in fields}
        # The name, and the type of message.
        self.by_tag: dict[int, tuple[str, Any]] = {
            tag(field.number): (field.name, GetMessageClass(field.message_type))  # type: ignore[arg-type]
            for field in fields
        }


def _has_tensors(field: Any) -> bool:
    inner = field.message_type
    return inner is Tensor.DESCRIPTOR or (
        inner is not None and any(map(_has_tensors, inner.fields))
    )


_TENSOR_FIELDS: dict[type[Message], _TensorFields] = {}


def _tensor_fields(message_type: type[Message]) -> _TensorFields:
    if message_type not in _TENSOR_FIELDS:
        _TENSOR_FIELDS[message_type] = _TensorFields(message_type)
    return _TENSOR_FIELDS[message_type]


def carries_tensors(message_type: type[Message]) -> bool:
    return bool(_tensor_fields(message_type).by_tag)


def tag_of(message_type: type[Message], name: str) -> int:
    """For a field that is a Tensor, or has some inside."""
    return _tensor_fields(message_type).tag_of[name]


def size_of(pieces: Sequence[bytes | memoryview]) -> int:
    return sum(map(len, pieces))


def encode(packet: Packet[M]) -> Pieces:
    pieces: Pieces = [packet.head.SerializeToString()]
    tags = _tensor_fields(type(packet.head)).tag_of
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
    """The packet, and how many more fields the outermost message may have."""
    by_tag = _tensor_fields(message_type).by_tag
    if not by_tag:
        return Packet(parse(message_type, bytes(view))), allowance
    fields = locate_fields(view, allowance)
    if fields is None:
        raise too_many_fields()
    allowance -= len(fields)
    small = []
    arrays: dict[str, list[Array]] = {}
    children: dict[str, list[Packet[Any]]] = {}
    for field_tag, start, value_start, end in fields:
        if field_tag not in by_tag:
            small.append(view[start:end])
            continue
        name, inner_type = by_tag[field_tag]
        if field_tag in skip:
            continue
        if inner_type is Tensor:
            arrays.setdefault(name, []).append(decode_tensor(view[value_start:end], name))
        else:
            child, allowance = _decode(inner_type, view[value_start:end], allowance)
            children.setdefault(name, []).append(child)
    packet = Packet(parse(message_type, b"".join(small)))
    packet.arrays, packet.children = arrays, children
    return packet, allowance


def parse(message_type: type[M], data: bytes) -> M:
    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise malformed(f"it is not a valid {message_type.DESCRIPTOR.name}") from None
