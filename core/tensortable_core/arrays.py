"""Operations that work on both kinds of array: numpy numbers, and Strings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MAX_ELEMENTS, MAX_RANK
from tensortable_core.strings import Strings

Numbers: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Shape: TypeAlias = tuple[int, ...]
# Numbers here are always C-contiguous, in native byte order, and of a DType.
Array: TypeAlias = Numbers | Strings

_RUN_BYTES_PER_COLUMN = 4096


def dtype_of(array: Array) -> DType:
    dtype = array.dtype if isinstance(array, Strings) else dtype_from_numpy(array.dtype)
    assert dtype is not None
    return dtype


def check_shape(shape: Shape, what: str) -> None:
    """Raises if a shape has a negative dimension, or too many dimensions or elements."""
    if len(shape) > MAX_RANK:
        problem: str | None = f"has {len(shape)} dimensions, and the limit is {MAX_RANK}"
    else:
        problem = _problem_of(shape)
    if problem:
        raise InvalidArgumentError(f"{what} {problem}", Reason.BAD_SHAPE)


@lru_cache(maxsize=1024)
def _problem_of(shape: Shape) -> str | None:
    if shape and min(shape) < 0:
        return f"has a negative dimension in its shape {shape}"
    # A zero must not hide the other dimensions: they still size loops and results.
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        return f"has the shape {shape}, past the limit of {MAX_ELEMENTS:,} elements"
    return None


def flatten(array: Array) -> Array:
    return array if array.ndim == 1 else array.reshape((array.size,))


def first_decrease(offsets: Numbers) -> int | None:
    """The first position whose entry is greater than the next one, if there is any."""
    if len(offsets) < 2:
        return None
    decreases = offsets[1:] < offsets[:-1]
    # argmax() starts several times faster than any().
    return int(at) if decreases.item(at := decreases.argmax()) else None


def raw_bytes(array: Numbers) -> memoryview:
    """Returns a view of an array's memory as bytes."""
    # memoryview alone knows neither bfloat16 nor empty arrays of several dimensions.
    return array.reshape(-1).view(np.uint8).data


def zeros(dtype: DType, shape: Shape) -> Array:
    if dtype.is_string:
        offsets = np.zeros(math.prod(shape) + 1, np.int64)
        return Strings(dtype, shape, np.zeros(0, np.uint8), offsets)
    return np.zeros(shape, dtype.numpy)


def concatenate(arrays: Sequence[Array]) -> Array:
    """Joins arrays of one dtype along their first axis."""
    first = arrays[0]
    if not isinstance(first, Strings):
        return np.concatenate([array for array in arrays if not isinstance(array, Strings)])
    parts = [array for array in arrays if isinstance(array, Strings)]
    data = np.concatenate([part.data for part in parts])
    lengths = np.concatenate([part.lengths for part in parts])
    shape = (sum(map(len, parts)), *first.shape[1:])
    return Strings.from_lengths(first.dtype, data, lengths).reshape(shape)


def run_bytes(nbytes: int, columns: int) -> int:
    """How much to take in one run of rows: `nbytes`, or more if there are many columns.

    Each run has a fixed cost for each column. With runs of a fixed size, ten times the columns
    would make ten times the runs, and so cost a hundred times as much.
    """
    return max(nbytes, columns * _RUN_BYTES_PER_COLUMN)


def row_spans(arrays: Sequence[Array], max_bytes: int) -> Iterator[slice]:
    """Cuts arrays of one length into one or more runs of rows, each of about `max_bytes`."""
    count = len(arrays[0])
    if count == 0 or sum(array.nbytes for array in arrays) <= max_bytes:
        yield slice(0, count)
        return
    strings = [array for array in arrays if isinstance(array, Strings) and array.size]
    fixed = sum(8 * a.size if isinstance(a, Strings) else a.nbytes for a in arrays) // count
    start = 0
    while start < count:
        stop = min(count, start + max(max_bytes // max(fixed, 1), 1))
        if strings:
            ends = fixed * np.arange(1, stop - start + 1)
            for array in strings:
                offsets = array.offsets[:: array.size // count]
                ends += offsets[start + 1 : stop + 1] - offsets[start]
            stop = start + max(int(ends.searchsorted(max_bytes, "right")), 1)
        yield slice(start, stop)
        start = stop


def show_element(array: Array, position: int) -> str:
    """Formats one element for a message. `position` counts in row-major order."""
    if not isinstance(array, Strings):
        return str(array.flat[position])
    element = array.element(position)
    try:
        return quoted(element.decode() if array.dtype is DType.STR else element)
    except UnicodeDecodeError:
        return quoted(element)


def show_position(shape: Shape, position: int) -> str:
    """Formats a flat position for a message, as "position 7" or "position (1, 3)"."""
    if len(shape) < 2:
        return f"position {position}"
    return f"position {tuple(map(int, np.unravel_index(position, shape)))}"


def summarize(array: Array, max_elements: int = 100, max_characters: int = 600) -> str:
    """The dtype, the shape and the first elements, for a message."""
    shown = ", ".join(show_element(array, i) for i in range(min(array.size, max_elements)))
    more = "..." if array.size > max_elements or len(shown) > max_characters else ""
    return f"{dtype_of(array)} {array.shape} [{shown[:max_characters]}{more}]"
