"""Protobuf's outermost layer: where a message's fields lie, and arrays as Tensor fields.

No large array's bytes are copied, in either direction.
"""

import math
from collections.abc import Callable, Container, Mapping
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from tensortable_core.arrays import (
    Array,
    Indices,
    Shape,
    check_shape,
    dtype_of,
    first_decrease,
    raw_bytes,
)
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MAX_ELEMENTS, MAX_MESSAGE_FIELDS, MAX_RANK
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.strings import Strings

VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5


def malformed(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"malformed message: {problem}", Reason.BAD_MESSAGE)


def too_many_fields() -> InvalidArgumentError:
    return InvalidArgumentError(
        f"a message with tensors has at most {MAX_MESSAGE_FIELDS:,} fields", Reason.OVER_LIMIT
    )


def tag(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


# A serialised message, in pieces that have not been joined yet.
Pieces: TypeAlias = list[bytes | memoryview]

_DTYPE = tag(Tensor.DTYPE_FIELD_NUMBER, VARINT)
_SHAPE = tag(Tensor.SHAPE_FIELD_NUMBER)
_DATA = tag(Tensor.DATA_FIELD_NUMBER)
_OFFSETS = tag(Tensor.OFFSETS_FIELD_NUMBER)
_MAX_SHAPE_BYTES = 4096
# Copying this much is quicker than making a view of it.
_MAX_COPIED_BYTES = 16384
_NOTHING = memoryview(b"")
_BOOL, _UINT8, _INT64 = DType.BOOL, np.dtype(np.uint8), np.dtype(np.int64)


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


@lru_cache(maxsize=4096)
def field_header(field_tag: int, length: int) -> bytes:
    if field_tag < 0x80 <= length < 0x4000:
        # The lengths of strings seldom repeat, so small calls often miss the cache.
        return bytes((field_tag, length & 0x7F | 0x80, length >> 7))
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


def split_fields(
    view: memoryview,
    tags: Container[int],
    limit: int = MAX_MESSAGE_FIELDS,
    too_many: Callable[[], InvalidArgumentError] = too_many_fields,
) -> tuple[list[tuple[int, memoryview]], list[memoryview]]:
    """Splits a message into the tag and value of each field with one of `tags`, and the others.

    The others are whole and still encoded, so joining them gives a message.
    """
    chosen, others = [], []
    position, size = 0, len(view)
    try:
        while position < size:
            if (limit := limit - 1) < 0:
                raise too_many()
            start = position
            field_tag, position = view[position], position + 1
            if field_tag > 0x7F:
                field_tag, position = read_varint(view, start)
            wire_type = field_tag & 7
            if wire_type == DELIMITED:
                length, position = view[position], position + 1
                if length > 0x7F:
                    # Most lengths take under four bytes, and a call costs more than reading those.
                    length, position = length - 0x80 + (view[position] << 7), position + 1
                    if length > 0x3FFF:
                        length, position = length - 0x4000 + (view[position] << 14), position + 1
                        if length > 0x1FFFFF:
                            length, position = read_varint(view, position - 3)
                end = position + length
            elif wire_type == VARINT:
                end = read_varint(view, position)[1]
            elif wire_type in (FIXED64, FIXED32):
                end = position + (8 if wire_type == FIXED64 else 4)
            else:
                raise malformed(f"a field has the wire type {wire_type}")
            if field_tag in tags:
                chosen.append((field_tag, view[position:end]))
            else:
                others.append(view[start:end])
            position = end
    except IndexError:
        position = size + 1
    if position > size:
        raise malformed("it ends in the middle of a field")
    return chosen, others


def split_tensors(
    message: memoryview, names: Mapping[int, str]
) -> tuple[list[memoryview], list[str], list[Array]]:
    """A message's other fields, still encoded, and the names and arrays of those in `names`."""
    tensors, others = split_fields(message, names)
    found, arrays = [], []
    for field_tag, value in tensors:
        found.append(name := names[field_tag])
        arrays.append(decode_tensor(value, name))
    return others, found, arrays


def tensor_field(field_tag: int, array: Array) -> Pieces:
    """The array as a field of a message."""
    if isinstance(array, np.ndarray):
        is_small = array.nbytes <= _MAX_COPIED_BYTES
        data = array.tobytes() if is_small else array.reshape(-1).view(np.uint8).data
        return [_start_of_numbers(field_tag, array.dtype, array.shape), data]
    text, offsets = array.data, array.offsets
    start, offsets_start = _starts_of_strings(array.dtype.number, array.shape)
    text_start = field_header(_DATA, len(text))
    size = len(start) + len(text_start) + len(text) + len(offsets_start) + offsets.nbytes
    start = field_header(field_tag, size) + start + text_start
    if size <= _MAX_COPIED_BYTES:
        return [start, text.tobytes(), offsets_start, offsets.tobytes()]
    return [start, text.data, offsets_start, raw_bytes(offsets)]


def _dtype_and_shape(dtype_number: int, shape: Shape) -> bytes:
    """Encodes the fields of a Tensor that come before its data."""
    packed = b"".join(map(varint, shape))
    return bytes((_DTYPE, dtype_number)) + field_header(_SHAPE, len(packed)) + packed


def _header(dtype: DType, shape: Shape, nbytes: int) -> bytes:
    return _dtype_and_shape(dtype.number, shape) + field_header(_DATA, nbytes)


# Calls mostly repeat a few dtypes and shapes, so what follows from those is remembered.

_dtype_from_number = cache(dtype_from_number)


@cache
def _dtype_from_numpy(dtype: np.dtype[Any]) -> DType:
    return dtype_of(np.empty(0, dtype))


@lru_cache(maxsize=4096)
def _start_of_numbers(field_tag: int, dtype: np.dtype[Any], shape: Shape) -> bytes:
    nbytes = math.prod(shape) * dtype.itemsize
    header = _header(_dtype_from_numpy(dtype), shape, nbytes)
    return field_header(field_tag, len(header) + nbytes) + header


@lru_cache(maxsize=4096)
def _starts_of_strings(dtype_number: int, shape: Shape) -> tuple[bytes, bytes]:
    """What comes before the data field of a Tensor of strings, and before its offsets."""
    return _dtype_and_shape(dtype_number, shape), field_header(_OFFSETS, 8 * math.prod(shape) + 8)


@lru_cache(maxsize=4096)
def _layout_of(start: bytes) -> tuple[DType, Shape, bytes, int] | None:
    """The dtype, shape, header and fixed size of a Tensor that begins with these bytes.

    For strings, the header is that of the offsets, and the size is that of their whole field.
    """
    try:
        head = Tensor.FromString(start)
        dtype, shape = _dtype_from_number(head.dtype), tuple(head.shape)
        if len(shape) > MAX_RANK or min(shape, default=1) < 1 or math.prod(shape) > MAX_ELEMENTS:
            check_shape(shape, "")
    except (DecodeError, InvalidArgumentError):
        return None
    if dtype.is_string:
        expected, header = _starts_of_strings(dtype.number, shape)
        size = len(header) + 8 * math.prod(shape) + 8
        return (dtype, shape, header, size) if start == expected else None
    header = _header(dtype, shape, nbytes := math.prod(shape) * dtype.numpy.itemsize)
    return dtype, shape, header, len(header) + nbytes


def decode_tensor(view: memoryview, what: str) -> Array:
    """The array in a serialised Tensor. It is a view of the message, and may be unaligned."""
    if len(view) > 4 and (layout := _layout_of(bytes(view[: (at := 4 + view[3])]))):
        dtype, shape, header, size = layout
        if dtype.is_string:
            # The data field lies between the shape and the offsets, so their sizes give its own.
            end = len(view) - size
            if end > at + 1 and view[at] == _DATA and view[end : end + len(header)] == header:
                length, at = read_varint(view, at + 1)
                if at + length == end:
                    checked = _checked_offsets(view[end + len(header) :], shape, length, what)
                    return Strings(dtype, shape, np.frombuffer(view[at:end], _UINT8), checked)
        elif len(view) == size and view[: len(header)] == header:
            if dtype is _BOOL:
                _check_bools(view[len(header) :], what)
            return np.ndarray(shape, dtype.numpy, view, len(header))
    head, data, offsets = _split(view)
    try:
        dtype = dtype_from_number(head.dtype)
    except InvalidArgumentError as error:
        raise error.about(what) from None
    shape = tuple(head.shape)
    check_shape(shape, what)
    if dtype.is_string:
        checked = _checked_offsets(offsets, shape, len(data), what)
        return Strings(dtype, shape, np.frombuffer(data, np.uint8), checked)
    if len(offsets):
        raise _inconsistent(what, f"has string offsets, but the dtype {dtype}")
    if len(data) != (expected := math.prod(shape) * dtype.numpy.itemsize):
        raise _inconsistent(what, f"has {len(data)} bytes, but {dtype} {shape} takes {expected}")
    if dtype is DType.BOOL:
        _check_bools(data, what)
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _check_bools(data: memoryview, what: str) -> None:
    if len(data) and np.maximum.reduce(np.frombuffer(data, np.uint8)) > 1:
        raise _inconsistent(what, "has a bool that is neither 0 nor 1")


def _split(view: memoryview) -> tuple[Tensor, memoryview, memoryview]:
    """Splits a Tensor into its small fields, its data and its offsets."""
    fields, others = split_fields(view, (_SHAPE, _DATA, _OFFSETS), too_many=_unpacked_offsets)
    # Before protobuf sees it, as parsing a byte of shape takes sixteen of memory.
    if sum(len(value) for tag_, value in fields if tag_ == _SHAPE) > _MAX_SHAPE_BYTES:
        raise InvalidArgumentError(
            f"a tensor has more dimensions than the limit of {MAX_RANK}", Reason.BAD_SHAPE
        )
    values = dict(fields)
    try:
        if len(values) < len(fields) or [other[0] for other in others] != [_DTYPE]:
            # Legal, but not how encoders write it: repeated, unpacked or unknown fields.
            whole = Tensor.FromString(bytes(view))
            return whole, memoryview(whole.data), raw_bytes(np.array(whole.offsets, np.uint64))
        shape = values.get(_SHAPE, _NOTHING)
        head = Tensor.FromString(b"".join([*others, field_header(_SHAPE, len(shape)), shape]))
        return head, values.get(_DATA, _NOTHING), values.get(_OFFSETS, _NOTHING)
    except DecodeError:
        raise malformed("a Tensor does not parse") from None


def _unpacked_offsets() -> InvalidArgumentError:
    return malformed(f"a Tensor has over {MAX_MESSAGE_FIELDS:,} fields; pack its offsets")


def _checked_offsets(encoded: memoryview, shape: Shape, data_size: int, what: str) -> Indices:
    """Decodes a string tensor's offsets, and raises unless they cut its data into its shape."""
    count = math.prod(shape)
    if count == 0 and not len(encoded):
        encoded = memoryview(bytes(8))
    if len(encoded) != 8 * (count + 1):
        got = f"{len(encoded) / 8:.15g}"
        raise _inconsistent(what, f"has {got} string offsets, but {shape} takes {count + 1}")
    offsets = np.frombuffer(encoded, _INT64).copy()
    if offsets.item(0) != 0 or offsets.item(-1) != data_size:
        raise _inconsistent(
            what, f"has string offsets from {offsets[0]} to {offsets[-1]}, not 0 to {data_size}"
        )
    if (at := first_decrease(offsets)) is not None:
        raise _inconsistent(what, f"has string offsets that go backwards at {at}")
    return offsets


def _inconsistent(what: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the tensor {what} {problem}", Reason.BAD_MESSAGE)
