"""A tensor as bytes, so that a map can hash, store and send any mix of tensors alike.

A byte has the dtype's number, another the rank, and an int64 each dimension. Numbers follow as
they lie in memory. Strings have an int64 for where each but the first starts, and then their
bytes. A tensor has only one such form, so equal keys are equal bytes.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from tensortable_core.arrays import Array, Shape, check_shape, concatenate, dtype_of, raw_bytes
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.strings import Strings

# Copying this much is quicker than making a view of it.
_MAX_COPIED_BYTES = 16384


class Layout(NamedTuple):
    """What the header of a packed tensor says."""

    dtype: DType
    shape: Shape
    # Where the elements start, and where numbers end. For strings, where their bytes start.
    start: int
    stop: int


@lru_cache(maxsize=4096)
def header_of(dtype: DType, shape: Shape) -> bytes:
    number = DType.BYTES.number if dtype.is_string else dtype.number
    return struct.pack(f"<BB{len(shape)}q", number, len(shape), *shape)


@lru_cache(maxsize=4096)
def _header_of_numbers(dtype: np.dtype[Any], shape: Shape) -> bytes:
    return header_of(dtype_of(np.empty(0, dtype)), shape)


def pieces_of(array: Array) -> tuple[bytes | memoryview, ...]:
    """The packed tensor, in pieces that have not been joined yet."""
    if isinstance(array, Strings):
        return header_of(array.dtype, array.shape), array.offsets[1:-1].tobytes(), array.data.data
    data = array.tobytes() if array.nbytes <= _MAX_COPIED_BYTES else raw_bytes(array)
    return _header_of_numbers(array.dtype, array.shape), data


def pack(array: Array) -> bytes:
    return b"".join(pieces_of(array))


def layout_of(packed: bytes | memoryview) -> Layout:
    if len(packed) < 2:
        raise _malformed("has no header")
    return _layout(bytes(packed[: 2 + 8 * packed[1]]))


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> Layout:
    if len(header) != 2 + 8 * header[1]:
        raise _malformed("ends within its shape")
    dtype, shape = dtype_from_number(header[0]), struct.unpack_from(f"<{header[1]}q", header, 2)
    check_shape(shape, "a packed tensor")
    if dtype is DType.STR:
        raise _malformed("has the dtype str, and a map's strings are bytes")
    count = math.prod(shape)
    size = 8 * max(count - 1, 0) if dtype.is_string else count * dtype.numpy.itemsize
    return Layout(dtype, shape, len(header), len(header) + size)


def unpack(packed: bytes | memoryview) -> Array:
    """The checked tensor. It is a view of the bytes, and may be unaligned."""
    dtype, shape, start, stop = layout_of(packed)
    if len(packed) < stop or (len(packed) > stop and not (dtype.is_string and all(shape))):
        raise _malformed(f"of {dtype} {shape} cannot have {len(packed):,} bytes")
    if not dtype.is_string:
        numbers: Array = np.ndarray(shape, dtype.numpy, packed, start)
        if dtype is DType.BOOL and np.frombuffer(packed, np.uint8, -1, start).max(initial=0) > 1:
            raise _malformed("has a bool that is neither 0 nor 1")
        return numbers
    offsets = np.zeros(math.prod(shape) + 1, np.int64)
    offsets[-1] = len(packed) - stop
    if stop > start:
        offsets[1:-1] = np.frombuffer(packed, np.int64, len(offsets) - 2, start)
        if (offsets[1:] < offsets[:-1]).any():
            raise _malformed("has strings that start out of order")
    return Strings(dtype, shape, np.frombuffer(packed, np.uint8, -1, stop), offsets)


def stacked(alike: Sequence[bytes]) -> Array:
    """One or more checked tensors of one dtype and shape, along a new first axis."""
    dtype, shape, start, _ = layout_of(alike[0])
    if dtype.is_string and math.prod(shape) != 1:
        return concatenate([unpack(packed).reshape((1, *shape)) for packed in alike])
    elements = [packed[start:] for packed in alike]
    if dtype.is_string:
        return Strings.from_bytes(dtype, elements).reshape((len(alike), *shape))
    return np.ndarray((len(alike), *shape), dtype.numpy, b"".join(elements))


def checked_list(tensors: Array, what: str) -> Strings:
    """A message's list of packed tensors. Its elements are checked when they are unpacked."""
    if not isinstance(tensors, Strings) or tensors.ndim != 1:
        raise InvalidArgumentError(
            f"the {what} must be packed tensors in 1-D bytes; got {dtype_of(tensors)} "
            f"{tensors.shape}",
            Reason.BAD_MESSAGE,
        )
    return tensors


def views_of(tensors: Strings) -> Iterator[memoryview]:
    """Each element of a list of packed tensors, without a copy."""
    data = tensors.data.data
    return (data[start:stop] for start, stop in pairwise(tensors.offsets.tolist()))


def selected(tensors: Array, is_kept: Iterable[bool]) -> Strings:
    views: list[Any] = list(compress(views_of(checked_list(tensors, "tensors")), is_kept))
    return Strings.from_bytes(DType.BYTES, views)


def _malformed(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"a packed tensor {problem}", Reason.BAD_MESSAGE)
