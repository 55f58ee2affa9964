"""A map's keys or values, of any mix of dtypes and shapes, to and from packed tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from itertools import islice, pairwise
from typing import Any

import numpy as np

from tensortable._arrays.inputs import to_natural
from tensortable._arrays.outputs import to_numpy
from tensortable._arrays.sources import columns_of, is_array
from tensortable_core.arrays import Array, Numbers, dtype_of, raw_bytes
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.kernels.tensor_map import check_key_count
from tensortable_core.limits import MAX_MAP_KEYS, MAX_RANK
from tensortable_core.names import is_encodable
from tensortable_core.packed_tensors import header_of, layout_of, pack, unpack
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings

_SCALAR_STRING = header_of(DType.BYTES, ())
_INT64 = range(-(1 << 63), 1 << 63)


def to_packed(given: Any, noun: str) -> Strings:
    """Packs each item of a collection, or each slice along an array's first axis.

    An item becomes what it would alone, whatever the others are. `noun` is "key" or "value".
    """
    if is_array(given) and not _has_objects(given):
        stack = to_natural(given, f"{noun}s")
        if not stack.ndim:
            raise bad_argument(f"{noun}s", f"a list of {noun}s, or a stack of them", given)
        check_key_count(len(stack))
        if isinstance(stack, Strings):
            rows = (stack[row : row + 1].reshape(stack.shape[1:]) for row in range(len(stack)))
            return packed_list(rows)
        return _from_stack(stack)
    if isinstance(given, str | bytes | bytearray | Mapping | Set) or not isinstance(
        given, Iterable
    ):
        raise bad_argument(f"{noun}s", f"a list of {noun}s, or a stack of them", given)
    items = list(islice(given, MAX_MAP_KEYS + 1))
    check_key_count(len(items))
    if (alike := _from_scalars(items)) is not None:
        return alike
    return packed_list(_natural(item, noun, position) for position, item in enumerate(items))


def _from_scalars(items: list[Any]) -> Strings | None:
    """The quick way, if the items are all str, all bytes or all int."""
    types = set(map(type, items))
    if types == {int} and min(items) in _INT64 and max(items) in _INT64:
        return _from_stack(np.array(items, np.int64))
    if types == {str}:
        header = _SCALAR_STRING.decode()
        if (text := header + header.join(items)).isascii():
            return _from_joined(text.encode(), items)
        if not is_encodable(text):
            return None
        items = list(map(str.encode, items))
    elif types != {bytes}:
        return None
    return _from_joined(_SCALAR_STRING + _SCALAR_STRING.join(items), items)


def _from_joined(data: bytes, items: list[Any]) -> Strings:
    lengths = np.fromiter(map(len, items), np.int64, len(items)) + len(_SCALAR_STRING)
    return Strings.from_lengths(DType.BYTES, np.frombuffer(data, np.uint8), lengths)


def packed_list(arrays: Iterable[Array]) -> Strings:
    return Strings.from_bytes(DType.BYTES, list(map(pack, arrays)))


def _has_objects(array: Any) -> bool:
    """Whether it is one column of strings or objects, whose items need not be alike."""
    kind = getattr(getattr(array, "dtype", None), "kind", "")
    return kind in ("O", "U", "S") and array.ndim == 1 and columns_of(array) is None


def _natural(item: Any, noun: str, position: int) -> Array:
    try:
        return to_natural(item, noun)
    except InvalidArgumentError as error:
        raise error.about(f"at position {position}") from None


def _from_stack(stack: Numbers) -> Strings:
    header, count = header_of(dtype_of(stack), stack.shape[1:]), len(stack)
    width = len(header) + stack.nbytes // max(count, 1)
    packed = np.empty((count, width), np.uint8)
    packed[:, : len(header)] = np.frombuffer(header, np.uint8)
    packed[:, len(header) :] = np.asarray(raw_bytes(stack)).reshape(count, width - len(header))
    return Strings(DType.BYTES, (count,), packed.reshape(-1), np.arange(count + 1) * width)


def from_packed(packed: Strings, default: Any = None) -> list[Any]:
    """The tensors as the caller's own arrays. An empty element gives `default`."""
    if (stack := _as_stack(packed)) is None:
        return _one_by_one(packed, default)
    # Iterating over a 1-D stack would give scalars, and not arrays.
    rows = list(stack) if stack.ndim > 1 else [stack[row, ...] for row in range(len(stack))]
    if len(rows) == len(packed):
        return rows
    found = iter(rows)
    return [next(found) if length else default for length in packed.lengths.tolist()]


def _one_by_one(packed: Strings, default: Any) -> list[Any]:
    data, tensors = packed.data.data, []
    # The shape and dtype of the numbers that have been seen, by their header and length.
    known: dict[tuple[bytes, int], tuple[Any, ...]] = {}
    for start, stop in pairwise(packed.offsets.tolist()):
        if start == stop:
            tensors.append(default)
            continue
        elements = start + 2 + 8 * data[min(start + 1, stop - 1)]
        if form := known.get(key := (data[start:elements].tobytes(), stop - start)):
            tensors.append(np.ndarray(form[0], form[1], data, elements).copy())
            continue
        tensors.append(to_numpy(array := unpack(data[start:stop])))
        if not isinstance(array, Strings):
            known[key] = array.shape, array.dtype
    return tensors


def _as_stack(packed: Strings) -> Numbers | None:
    """The tensors that are there in one array, if they are numbers of one dtype and shape."""
    lengths = packed.lengths
    count, width = int(np.count_nonzero(lengths)), int(lengths.max(initial=0))
    if count < 2 or count * width != len(packed.data):
        return None
    rows = packed.data.reshape(count, width)
    dtype, shape, start, stop = layout_of(rows[0].data)
    if dtype.is_string or stop != width or start == stop or len(shape) == MAX_RANK:
        return None
    if rows[:, :start].tobytes() != header_of(dtype, shape) * count:
        return None
    return rows[:, start:].copy().view(dtype.numpy).reshape(count, *shape)
