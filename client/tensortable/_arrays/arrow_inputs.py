"""Arrow arrays, and whatever Arrow can read, as values of a column type. No value is changed."""

import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays import arrow_arrays
from tensortable._arrays.arrow_arrays import (
    ArrowArray,
    flat_arrow,
    is_binary,
    is_list,
    is_spark_vector,
    is_text,
    numbers_of,
    unwrapped,
)
from tensortable._arrays.arrow_objects import UNREADABLE, read_objects
from tensortable._arrays.arrow_types import is_uuid, type_to_arrow
from tensortable._arrays.sources import arrow_strings
from tensortable_core.arrays import Array, Mask, Numbers, zeros
from tensortable_core.casts import cast_numbers
from tensortable_core.column_types import (
    DATE,
    ColumnType,
    Decimal,
    FixedList,
    List,
    Plain,
    Struct,
    Temporal,
    children_of,
    is_string,
)
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.typed_arrays import TypedArray, offsets_of

# Arrow raises these for a value that it cannot convert. Its lack of memory is not among them.
ARROW_MISFITS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
Elements: TypeAlias = Callable[[ArrowArray], TypedArray] | None


def as_arrow(given: Any, type_: ColumnType) -> ArrowArray:
    """A column of any library, or a list of Python's values. In pandas's, NaN is a null."""
    if hasattr(given, "to_arrow"):
        given = given.to_arrow()
    if isinstance(given, np.ndarray) and given.ndim > 1:
        return arrow_arrays.nested(as_arrow(given.reshape(-1), type_), given.shape)
    if not isinstance(given, pa.Array | pa.ChunkedArray):
        try:
            given = read_objects(given, type_)
        except UNREADABLE as error:
            raise _misfit(type_, quoted(str(error), 200)) from None
    return given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given


def from_arrow(array: ArrowArray, type_: ColumnType, elements: Elements = None) -> TypedArray:
    """Converts an array to the type, or raises InvalidArgumentError.

    `elements` converts the values of a dtype in its place, unless they are inside a struct.
    """
    try:
        return _converted(array, type_, elements)
    except ARROW_MISFITS as error:
        raise _misfit(type_, quoted(str(error), 200)) from None


def _misfit(type_: ColumnType, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"it must be {quoted(str(type_))}; got {problem}", Reason.BAD_DTYPE)


def _wrong_type(type_: ColumnType, array: ArrowArray) -> InvalidArgumentError:
    return _misfit(type_, quoted(str(array.type)))


def _converted(array: ArrowArray, type_: ColumnType, elements: Elements = None) -> TypedArray:
    if elements and isinstance(type_, Plain) and len(array):
        return elements(unwrapped(array))
    if is_uuid(array.type) and type_ == Plain(DType.STR):
        array = uuids_as_text(array.storage)
    elif not is_spark_vector(array.type):
        array = unwrapped(array)
    elif not isinstance(type_, Struct):
        if 0 in pc.struct_field(array, "type").to_pylist():
            raise _misfit(type_, "a sparse vector")
        array = unwrapped(array)
    if array.null_count == len(array):
        return _nulls(type_, len(array))
    valid = numbers_of(array.is_valid()) if array.null_count else None
    if isinstance(type_, Struct):
        return TypedArray(type_, len(array), valid, children=_members(array, type_))
    if isinstance(type_, FixedList | List):
        return _lists(array, type_, valid, elements)
    if isinstance(type_, Plain) and type_.dtype.is_string:
        return TypedArray(type_, len(array), valid, _strings(array, type_))
    values = _scalars(array, type_)
    if valid is not None:
        values = values.copy()
        values[~valid] = np.zeros((), values.dtype)
    return TypedArray(type_, len(array), valid, values)


def uuids_as_text(uuids: ArrowArray) -> ArrowArray:
    texts = [each and str(uuid.UUID(bytes=each)) for each in uuids.to_pylist()]
    return pa.array(texts, pa.large_string())


def _nulls(type_: ColumnType, count: int) -> TypedArray:
    valid = np.zeros(count, np.bool_) if count else None
    if isinstance(type_, FixedList | List | Struct):
        size = type_.size if isinstance(type_, FixedList) else int(isinstance(type_, Struct))
        children = tuple(_nulls(child, count * size) for child in children_of(type_))
        offsets = np.zeros(count + 1, np.int64) if isinstance(type_, List) else None
        return TypedArray(type_, count, valid, None, offsets, children)
    if isinstance(type_, Plain) and is_string(type_):
        return TypedArray(type_, count, valid, zeros(type_.dtype, (count,)))
    return TypedArray(type_, count, valid, np.zeros(count, type_.stored))


def _members(array: ArrowArray, type_: Struct) -> tuple[TypedArray, ...]:
    """A struct's members by name. One that the array lacks is null."""
    if not pa.types.is_struct(array.type):
        raise _wrong_type(type_, array)
    given = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    if len(given) < array.type.num_fields or given.keys() - set(type_.names):
        raise _wrong_type(type_, array)
    return tuple(
        _converted(given[name], member) if name in given else _nulls(member, len(array))
        for name, member in zip(type_.names, type_.members, strict=True)
    )


def _lists(
    array: ArrowArray, type_: FixedList | List, valid: Mask | None, elements: Elements
) -> TypedArray:
    if pa.types.is_map(array.type):
        entries = pa.StructArray.from_arrays(array.values.flatten(), ["key", "value"])
        offsets = flat_arrow(numbers_of(array.offsets))
        nulls = None if valid is None else flat_arrow(~valid)
        array = pa.ListArray.from_arrays(offsets, entries, mask=nulls)
    if not is_list(array.type):
        raise _wrong_type(type_, array)
    lengths, items = numbers_of(pc.list_value_length(array)).astype(np.int64), array.flatten()
    if valid is not None:
        lengths *= valid
    if isinstance(type_, List):
        child = _converted(items, type_.item, elements)
        if type_.is_map and (child.valid is not None or child.children[0].valid is not None):
            raise _misfit(type_, "a null key")
        return TypedArray(type_, len(array), valid, None, offsets_of(lengths), (child,))
    if (is_wrong := (lengths != type_.size) & (True if valid is None else valid)).any():
        raise _misfit(type_, f"a list of {lengths[is_wrong.argmax()]}")
    if valid is not None:
        is_present = valid.repeat(type_.size)
        items = items if is_uuid(items.type) else unwrapped(items)
        items = items.take(pa.array(is_present.cumsum() - 1, mask=~is_present))
    return TypedArray(type_, len(array), valid, children=(_converted(items, type_.item, elements),))


def _strings(array: ArrowArray, type_: Plain) -> Array:
    if array.type == pa.month_day_nano_interval():
        array = array.view(pa.binary(16))
    if not (is_text(array.type) or is_binary(array.type)):
        raise _wrong_type(type_, array)
    array = array.cast(arrow_arrays.arrow_type(type_.dtype))
    if array.null_count:
        array = array.fill_null(flat_arrow(zeros(type_.dtype, (1,)))[0])
    return arrow_strings(array)


def _scalars(array: ArrowArray, type_: Plain | Temporal | Decimal) -> Numbers:
    """The stored numbers. Those under a null are arbitrary."""
    types, kind = pa.types, array.type
    if isinstance(type_, Temporal):
        return _times(array, type_)
    if isinstance(type_, Decimal):
        if not (types.is_decimal(kind) or types.is_integer(kind) or is_text(kind)):
            raise _wrong_type(type_, array)
        array = array.cast(pa.decimal128(20, 0)) if types.is_integer(kind) else array
        array = array.cast(type_to_arrow(type_))
        width = array.type.byte_width
        return np.ndarray(
            len(array), type_.stored, array.buffers()[1], array.offset * width, width
        ).copy()
    if types.is_decimal(kind):
        array = array.cast(pa.float64() if type_.dtype.is_float else pa.int64())
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        raise _wrong_type(type_, array)
    numbers = numbers_of(array)
    if array.null_count and numbers.dtype != type_.stored:
        numbers = np.where(numbers_of(array.is_valid()), numbers, np.zeros((), numbers.dtype))
    return cast_column(numbers, type_.dtype)


def _times(array: ArrowArray, type_: Temporal) -> Numbers:
    kind = array.type
    if not (is_text(kind) or pa.types.is_temporal(kind)):
        raise _wrong_type(type_, array)
    if is_text(kind) and type_.kind in ("time", "duration"):
        array = _parsed(array.cast(pa.string()), type_)
    if pa.types.is_duration(kind) and type_.kind == "time":
        # numpy has no time of day, so find() gives the time since midnight.
        array = array.cast(pa.duration(type_.unit)).cast(pa.int64())
        array = array.cast(pa.from_numpy_dtype(type_.stored)).view(type_to_arrow(type_))
        array.validate(full=True)
    times = array.cast(type_to_arrow(type_))
    # Arrow's check lets a timestamp lose its time of day, or its date.
    loses_part = pa.types.is_timestamp(kind) and type_.kind != "timestamp"
    if loses_part and not (type_ == DATE and times.cast(kind).equals(array)):
        raise _wrong_type(type_, array)
    return numbers_of(times.view(pa.from_numpy_dtype(type_.stored)))


def _parsed(texts: ArrowArray, type_: Temporal) -> ArrowArray:
    """Times of day and durations from the text that Arrow writes for them, and cannot read."""
    if type_.kind == "duration":
        return texts.cast(pa.int64())
    return pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp(type_.unit))


def cast_column(numbers: Numbers, dtype: DType) -> Numbers:
    """As cast_numbers, but whole floats become integers: pandas has no other way to hold a gap."""
    if numbers.dtype == dtype.numpy:
        return numbers
    if numbers.dtype.kind == "f" and not dtype.is_float:
        # Past this, it may be an integer that was rounded on its way into the column.
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        if not (fits := (np.abs(numbers) < exact) & (numbers == np.trunc(numbers))).all():
            raise _misfit(Plain(dtype), str(numbers[fits.argmin()]))
        numbers = numbers.astype(np.int64)
    return cast_numbers(numbers, dtype, "values")
