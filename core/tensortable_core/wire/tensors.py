"""Arrays to and from the Tensor message, with no copy of their bytes."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from tensortable_core.arrays import Array, Indices, Shape, check_shape, dtype_of, raw_bytes
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MAX_MESSAGE_FIELDS, MAX_RANK
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.strings import Strings
from tensortable_core.wire.fields import VARINT, field_header, locate_fields, malformed, tag, varint

# A serialised message, in pieces that have not been joined yet.
Pieces: TypeAlias = list[bytes | memoryview]

_DTYPE = tag(Tensor.DTYPE_FIELD_NUMBER, VARINT)
_SHAPE = tag(Tensor.SHAPE_FIELD_NUMBER)
_DATA = tag(Tensor.DATA_FIELD_NUMBER)
_OFFSETS = tag(Tensor.OFFSETS_FIELD_NUMBER)
_MAX_SHAPE_BYTES = 4096
_NOTHING = memoryview(b"")


def encode_tensor(array: Array) -> Pieces:
    if not isinstance(array, Strings):
        return [numbers_header(array.dtype, array.shape), raw_bytes(array)]
    return [
        _header(array.dtype, array.shape, array.data.nbytes),
        array.data.data,
        field_header(_OFFSETS, array.offsets.nbytes),
        raw_bytes(array.offsets),
    ]


def _header(dtype: DType, shape: Shape, nbytes: int) -> bytes:
    """All that comes before the data's bytes."""
    packed = b"".join(map(varint, shape))
    shape_field = field_header(_SHAPE, len(packed)) + packed
    return bytes((_DTYPE, dtype.number)) + shape_field + field_header(_DATA, nbytes)


# Calls mostly repeat a few dtypes and shapes, so what follows from those is remembered.


@lru_cache(maxsize=4096)
def numbers_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    return _header(dtype_of(np.empty(0, dtype)), shape, math.prod(shape) * dtype.itemsize)


@lru_cache(maxsize=4096)
def _usual_numbers(start: bytes) -> tuple[np.dtype[Any], Shape, bytes, int] | None:
    """For a dtype and shape that leave only the size to check: those, the header and the size."""
    try:
        head = Tensor.FromString(start)
        dtype, shape = dtype_from_number(head.dtype), tuple(head.shape)
        check_shape(shape, "")
    except (DecodeError, InvalidArgumentError):
        return None
    if dtype.is_string or dtype is DType.BOOL:
        return None
    header = numbers_header(dtype.numpy, shape)
    return dtype.numpy, shape, header, len(header) + math.prod(shape) * dtype.numpy.itemsize


def decode_tensor(view: memoryview, what: str) -> Array:
    """The array in a serialised Tensor. It is a view of the message, and may be unaligned."""
    if len(view) > 4 and (usual := _usual_numbers(bytes(view[: 4 + view[3]]))):
        numpy_dtype, shape, header, size = usual
        if len(view) == size and view[: len(header)] == header:
            return np.ndarray(shape, numpy_dtype, view, len(header))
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
    if dtype is DType.BOOL and len(data) and np.frombuffer(data, np.uint8).max() > 1:
        raise _inconsistent(what, "has a bool that is neither 0 nor 1")
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _split(view: memoryview) -> tuple[Tensor, memoryview, memoryview]:
    """The small fields, the data and the offsets."""
    large = {_DATA: _NOTHING, _OFFSETS: _NOTHING}
    small = []
    fields = locate_fields(view)
    if fields is None:
        raise malformed(f"a Tensor has over {MAX_MESSAGE_FIELDS:,} fields; pack its offsets")
    tags = [field[0] for field in fields]
    # Before protobuf sees it, as parsing a byte of shape takes sixteen of memory.
    if sum(end - start for tag_, _, start, end in fields if tag_ == _SHAPE) > _MAX_SHAPE_BYTES:
        raise InvalidArgumentError(
            f"a tensor has more dimensions than the limit of {MAX_RANK}", Reason.BAD_SHAPE
        )
    try:
        if len({_DTYPE, _SHAPE, _DATA, _OFFSETS}.intersection(tags)) < len(tags):
            # Legal, but not how encoders write it: repeated, unpacked or unknown fields.
            whole = Tensor.FromString(bytes(view))
            return whole, memoryview(whole.data), raw_bytes(np.array(whole.offsets, np.uint64))
        for field_tag, start, value_start, end in fields:
            if field_tag in large:
                large[field_tag] = view[value_start:end]
            else:
                small.append(view[start:end])
        return Tensor.FromString(b"".join(small)), large[_DATA], large[_OFFSETS]
    except DecodeError:
        raise malformed("a Tensor does not parse") from None


def _checked_offsets(encoded: memoryview, shape: Shape, data_size: int, what: str) -> Indices:
    count = math.prod(shape)
    if count == 0 and not len(encoded):
        encoded = memoryview(bytes(8))
    if len(encoded) != 8 * (count + 1):
        got = f"{len(encoded) / 8:.15g}"
        raise _inconsistent(what, f"has {got} string offsets, but {shape} takes {count + 1}")
    offsets = np.frombuffer(encoded, np.int64).copy()
    if offsets[0] != 0 or offsets[-1] != data_size:
        raise _inconsistent(
            what, f"has string offsets from {offsets[0]} to {offsets[-1]}, not 0 to {data_size}"
        )
    if (backwards := offsets[1:] < offsets[:-1]).any():
        raise _inconsistent(what, f"has string offsets that go backwards at {backwards.argmax()}")
    return offsets


def _inconsistent(what: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the tensor {what} {problem}", Reason.BAD_MESSAGE)
