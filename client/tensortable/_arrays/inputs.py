"""Anything array-like to an Array, with no value silently changed."""

from __future__ import annotations

from array import array as StandardArray
from collections.abc import Sequence, Set
from itertools import accumulate, chain
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

import numpy as np

from tensortable._arrays.sources import (
    arrow_strings,
    as_numpy,
    columns_of,
    is_array,
    is_arrow_strings,
    with_numpy_inside,
)
from tensortable_core.arrays import (
    Array,
    Indices,
    Numbers,
    Shape,
    check_shape,
    show_position,
    zeros,
)
from tensortable_core.casts import cast_numbers, is_float
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError, quoted
from tensortable_core.limits import MAX_RANK
from tensortable_core.strings import Strings

_TEXT = (str, bytes, bytearray)
_NATIVE_INTEGERS = frozenset(dtype.numpy for dtype in DType if dtype.is_integer)
_INT64, _UINT8 = np.dtype(np.int64), np.dtype(np.uint8)
# Up to this many, a loop in C over objects takes less time than numpy needs to start.
_FEW_ITEMS = 128
_BOOLS = frozenset((bool, np.bool_))
# Their elements are of one type.
_UNIFORM = frozenset((np.ndarray, range, StandardArray, memoryview))
# Among these, a bool would silently pick row 0 or 1. Among values it is only a number.
_NAMING_ROWS = ("key", "keys", "ids", "offsets")
# From here on, a float may be an integer that was rounded.
_EXACT_UP_TO = {
    DType.BFLOAT16: 2.0**8,
    DType.FLOAT16: 2.0**11,
    DType.FLOAT32: 2.0**24,
    DType.FLOAT64: 2.0**53,
}


def to_array(given: Any, dtype: DType, what: str, *, strict: bool = False) -> Array:
    """The data as `dtype`. With `strict`, an array must have that dtype already."""
    return _cast(_read(given, what, dtype), dtype, what, strict=strict and is_array(given))


def to_keys(given: Any, dtype: DType, *, strict: bool) -> Array:
    array = _read(given, "keys", dtype)
    if array.dtype is dtype.numpy:
        return array
    # Almost surely a mask passed by mistake, not the keys 0 and 1.
    if not isinstance(array, Strings) and array.dtype.kind == "b" and array.size:
        raise _wrong_dtype("keys", dtype, array)
    return _cast(array, dtype, "keys", strict=strict and is_array(given))


def _cast(array: Array, dtype: DType, what: str, *, strict: bool) -> Array:
    """The array as `dtype`, or an error if that would change a value."""
    if dtype.is_string if isinstance(array, Strings) else array.dtype == dtype.numpy:
        return array
    if strict:
        raise _wrong_dtype(what, f'{dtype}, as casting is "no"', array)
    if not array.size:
        return zeros(dtype, array.shape)
    if dtype.is_string or isinstance(array, Strings):
        raise _wrong_dtype(what, dtype, array)
    if dtype.is_integer and np.can_cast(array.dtype, dtype.numpy):
        return array.astype(dtype.numpy)
    return cast_numbers(array, dtype, what)


def to_integers(given: Any, what: str) -> Numbers:
    """Integers of whatever width they have."""
    array = _read(given, what, DType.INT64)
    if not array.size:
        return np.zeros(array.shape, np.int64)
    if isinstance(array, Strings) or array.dtype.kind not in "iu":
        raise _wrong_dtype(what, "integers", array)
    return array


def to_natural(given: Any, what: str) -> Array:
    """The data in its own dtype. Python's numbers are int64 or float64."""
    array = _read(given, what, None)
    if not isinstance(array, Strings) and dtype_from_numpy(array.dtype) is None:
        raise _wrong_dtype(what, f"one of {', '.join(map(str, DType))}", array)
    return array


def _wrong_dtype(what: str, expected: object, array: Array) -> InvalidArgumentError:
    return InvalidArgumentError(f"{what} must be {expected}; got {array.dtype}", Reason.BAD_DTYPE)


def _read(given: Any, what: str, wanted: DType | None) -> Array:
    """Strings, or a C-contiguous array in native byte order that has lost nothing."""
    is_integers = type(given) is np.ndarray and given.dtype in _NATIVE_INTEGERS
    if is_integers and given.ndim == 1 and given.flags.c_contiguous:
        ready: Numbers = given
        return ready
    try:
        if type(given) is np.ndarray:
            array = _from_numpy(given, what, wanted)
        elif type(given) is list and (plain := _from_plain_list(given)) is not None:
            return plain
        elif is_arrow_strings(given):
            array = arrow_strings(given)
        elif is_array(given):
            array = _from_numpy(as_numpy(given, what), what, wanted)
            _check_columns(given, array, what, wanted)
        else:
            array = _from_python(given, what, wanted)
    except TensorTableError:
        raise
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        ragged = "inhomogeneous" in str(error) or "broadcast" in str(error)
        cause = "its rows differ in length" if ragged else quoted(str(error), 200)
        raise InvalidArgumentError(
            f"{what} must form one array, but {cause}", Reason.BAD_SHAPE
        ) from None
    # An array that has elements and few dimensions has a sound shape.
    if not array.size or array.ndim > MAX_RANK:
        check_shape(array.shape, what)
    return array


def _from_plain_list(items: list[Any]) -> Array | None:
    """The list as an array, or None unless it has only valid text or only integers of int64."""
    if (first := type(items[0]) if items else None) is str:
        return _from_plain_str(items)
    if first is not int or set(map(type, items)) != {int}:
        return None
    try:
        return np.fromiter(items, _INT64, len(items))
    except OverflowError:
        return None


def _check_columns(given: Any, array: Array, what: str, wanted: DType | None) -> None:
    """Checks a frame's integer and bool columns, which numpy widens before any cast."""
    if isinstance(array, Strings) or not array.size or array.dtype.kind == "b":
        return
    if not (is_float(array.dtype) or what in _NAMING_ROWS):
        return
    for name, column in columns_of(given) or ():
        numbers, label = np.asarray(column), f"column {quoted(name)} of the {what}"
        if numbers.dtype.kind == "b" and what in _NAMING_ROWS:
            raise InvalidArgumentError(f"{label} has bools, among numbers", Reason.BAD_DTYPE)
        if numbers.dtype.kind in "iu" and is_float(array.dtype):
            cast_numbers(numbers, _float_for(wanted), label)


def _float_for(wanted: DType | None) -> DType:
    return wanted if wanted and wanted.is_float else DType.FLOAT64


def _from_numpy(array: Numbers, what: str, wanted: DType | None) -> Array:
    """Reads a numpy array of numbers, strings or objects."""
    if array.dtype.kind in "USTO":
        if array.size and isinstance(array.flat[0], list | tuple | np.ndarray):
            # A column of vectors, as pandas and Arrow give it.
            return _from_python(array.tolist(), what, wanted)
        if not array.size:
            return zeros(DType.BYTES if array.dtype.kind == "S" else DType.STR, array.shape)
        return _from_objects(array.reshape(-1).tolist(), array.shape, what, wanted)
    if array.dtype.isnative and array.flags.c_contiguous:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _from_python(given: Any, what: str, wanted: DType | None) -> Array:
    """Reads scalars and nested lists, without the roundings that numpy would make."""
    if what in ("keys", "ids") and isinstance(given, Set):
        given = list(given)
    if isinstance(given, _TEXT):
        return _from_objects([given], (), what, wanted)
    if isinstance(given, list | tuple) and given and isinstance(given[0], _TEXT):
        return _from_objects(given, (len(given),), what, wanted)
    types = _leaf_types(given) if what in _NAMING_ROWS and not _starts_with_text(given) else set()
    # A second pass over plain integers would add half to the time.
    if not (types and all(map(_is_integer, types))):
        given = with_numpy_inside(given, what)
    if not _starts_with_text(given):
        array = np.asarray(given)
        if array.dtype.kind in "iuf" and not all(map(_is_integer, types - _UNIFORM)):
            _refuse_bools(np.array(given, object).reshape(-1).tolist(), array.shape, what)
        # Times go this way to be refused: as objects they would pass for integers.
        if array.dtype.kind in "biumM" or (is_float(array.dtype) and _are_floats(array, wanted)):
            return _from_numpy(array, what, wanted)
    objects = np.array(given, object)
    return _from_objects(objects.reshape(-1).tolist(), objects.shape, what, wanted)


def _leaf_types(given: Any) -> set[type]:
    """The types in the first level that is not all lists, and of any arrays' elements there."""
    level = [given]
    for _ in range(MAX_RANK + 1):
        types = set(map(type, level))
        if not types or not types <= {list, tuple}:
            break
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    if types == {np.ndarray}:
        types.update(dtype.type for dtype in set(map(attrgetter("dtype"), level)))
    elif np.ndarray in types:
        types.add(object)
    return types


def _is_integer(kind: type) -> bool:
    return kind is int or issubclass(kind, np.integer)


def _refuse_bools(items: Sequence[Any], shape: Shape, what: str) -> None:
    if not _BOOLS.isdisjoint(map(type, items)):
        position = next(i for i, item in enumerate(items) if type(item) in _BOOLS)
        raise InvalidArgumentError(
            f"{what} must not mix bools with numbers; got the bool {items[position]} "
            f"at {show_position(shape, position)}",
            Reason.BAD_DTYPE,
        )


def _starts_with_text(given: Any) -> bool:
    for _ in range(MAX_RANK + 1):
        if not (isinstance(given, list | tuple) and given):
            break
        given = given[0]
    else:
        # A list may contain itself.
        raise ValueError(f"it has over {MAX_RANK} dimensions")
    return isinstance(given, _TEXT) or (
        isinstance(given, np.ndarray) and given.dtype.kind in "USTO"
    )


def _are_floats(array: Numbers, wanted: DType | None) -> bool:
    """Whether numpy's floats are sure not to be rounded integers, as in [0.5, 2**53 + 1]."""
    if not array.size or array.dtype != np.float64:
        return True
    # With no dtype asked for, whole numbers must be looked at to learn which they have.
    if wanted.is_integer if wanted else np.array_equal(array, np.trunc(array)):
        return False
    return not np.any(np.abs(array) >= _EXACT_UP_TO[_float_for(wanted)])


def _from_objects(items: Sequence[Any], shape: Shape, what: str, wanted: DType | None) -> Array:
    """Reads flat Python objects, which must be all strings or all numbers."""
    is_text = isinstance(items[0], _TEXT)
    if is_text and (strings := _from_plain_str(items)) is not None:
        return strings.reshape(shape)
    types = set(map(type, items))
    bfloats = [kind for kind in types if kind.__name__ == "bfloat16"]
    allowed: tuple[type, ...] = _TEXT if is_text else (Real, np.bool_, *bfloats)
    if not all(issubclass(kind, allowed) for kind in types):
        position = next(i for i, item in enumerate(items) if not isinstance(item, allowed))
        if isinstance(items[position], list | tuple | np.ndarray):
            raise ValueError("inhomogeneous")
        raise InvalidArgumentError(
            f"{what} must be all numbers or all strings; got {quoted(items[position])} "
            f"({type(items[position]).__name__}) at {show_position(shape, position)}",
            Reason.BAD_DTYPE,
        )
    if is_text:
        return _from_text(items, types, what).reshape(shape)
    if what in _NAMING_ROWS and types & _BOOLS and types - _BOOLS:
        _refuse_bools(items, shape, what)
    return _from_numbers(items, types, what, wanted).reshape(shape)


def _from_plain_str(items: Sequence[Any]) -> Strings | None:
    """Reads str items with no loop in Python, or gives None if any is not valid text."""
    try:
        joined = "".join(items)
        data = np.frombuffer(joined.encode(), _UINT8)
    except (TypeError, UnicodeEncodeError):
        return None
    if (offsets := _offsets_of(items)).item(-1) != len(joined):
        return None
    if len(data) > len(joined):
        # The offsets count characters. Each starts at a byte that is not a continuation.
        offsets = np.append((data & 0xC0 != 0x80).nonzero()[0], len(data)).take(offsets)
    return Strings(DType.STR, (len(items),), data, offsets)


def _offsets_of(items: Sequence[Any]) -> Indices:
    """0, and then the running total of the items' lengths."""
    if len(items) <= _FEW_ITEMS:
        return np.fromiter(accumulate(map(len, items), initial=0), _INT64, len(items) + 1)
    offsets = np.zeros(len(items) + 1, _INT64)
    try:
        # This takes half the time of the other way, but only lengths under 256.
        offsets[1:] = np.frombuffer(bytearray(map(len, items)), _UINT8)
    except ValueError:
        offsets[1:] = np.fromiter(map(len, items), _INT64, len(items))
    return offsets.cumsum(out=offsets)


def _from_text(items: Sequence[Any], types: set[type], what: str) -> Strings:
    dtype = DType.STR if all(issubclass(kind, str) for kind in types) else DType.BYTES
    try:
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"in the {what}, {quoted(error.object)} has a lone surrogate, which UTF-8 cannot carry",
            Reason.BAD_VALUE,
        ) from None
    return Strings.from_bytes(dtype, encoded)


def _from_numbers(
    items: Sequence[Any], types: set[type], what: str, wanted: DType | None
) -> Numbers:
    """Reads Python numbers into the narrowest of bool, int64, uint64 and float64 that is exact."""
    if all(issubclass(kind, bool | np.bool_) for kind in types):
        return np.array(items, np.bool_)
    integers = [int(item) for item in items if isinstance(item, Integral | np.bool_)]
    if len(integers) == len(items):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype)
        if not (wanted and wanted.is_float):
            raise InvalidArgumentError(
                f"the {what} go from {quoted(min(integers))} to {quoted(max(integers))}, which "
                f"does not fit in {wanted or 'any integer dtype'}",
                Reason.BAD_VALUE,
            )
    floats = _float_for(wanted)
    with np.errstate(over="ignore"):
        for integer in integers:
            if abs(integer) >= _EXACT_UP_TO[floats] and (
                integer.bit_length() > 1023 or float(floats.numpy.type(float(integer))) != integer
            ):
                raise InvalidArgumentError(
                    f"in the {what}, the integer {quoted(integer)} has no exact {floats}; "
                    "pass a float to round it",
                    Reason.BAD_VALUE,
                )
    return np.array(items, np.float64)
