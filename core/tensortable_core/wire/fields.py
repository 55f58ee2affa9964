"""Protobuf's outermost layer: where each field of a message lies, and how to frame one."""

from functools import lru_cache

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MAX_MESSAGE_FIELDS

VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5


def malformed(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"malformed message: {problem}", Reason.BAD_MESSAGE)


def tag(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


@lru_cache(maxsize=4096)
def field_header(field_tag: int, length: int) -> bytes:
    return varint(field_tag) + varint(length)


def read_varint(view: memoryview, position: int) -> tuple[int, int]:
    """The value, and the position after it. IndexError if the view ends first."""
    value = 0
    for shift in range(0, 70, 7):
        byte = view[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise malformed("a varint is longer than ten bytes")


def locate_fields(
    view: memoryview, limit: int = MAX_MESSAGE_FIELDS
) -> list[tuple[int, int, int, int]] | None:
    """(tag, start, start of the value, end) for each field, or None if there are over `limit`."""
    found: list[tuple[int, int, int, int]] = []
    position, size = 0, len(view)
    try:
        while position < size:
            if len(found) == limit:
                return None
            start = position
            field_tag, position = view[position], position + 1
            if field_tag > 0x7F:
                field_tag, position = read_varint(view, start)
            wire_type = field_tag & 7
            if wire_type == DELIMITED:
                length, position = view[position], position + 1
                if length > 0x7F:
                    length, position = read_varint(view, position - 1)
                end = position + length
            elif wire_type == VARINT:
                end = read_varint(view, position)[1]
            elif wire_type in (FIXED64, FIXED32):
                end = position + (8 if wire_type == FIXED64 else 4)
            else:
                raise malformed(f"a field has the wire type {wire_type}")
            found.append((field_tag, start, position, end))
            position = end
    except IndexError:
        position = size + 1
    if position > size:
        raise malformed("it ends in the middle of a field")
    return found
