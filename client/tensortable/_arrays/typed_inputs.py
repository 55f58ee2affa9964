"""A user's column as values of a column type."""

import math
from typing import Any

import numpy as np

from tensortable._arrays.extras import require_pyarrow
from tensortable._arrays.inputs import to_array
from tensortable._arrays.sources import is_array, is_frame_column
from tensortable_core.arrays import Array, Shape, flatten
from tensortable_core.column_types import ColumnType, Plain, tensor_of
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.typed_arrays import TypedArray


def to_typed(given: Any, type_: ColumnType, shape: Shape, what: str, *, strict: bool) -> TypedArray:
    """Converts a value for each key of this shape. None, and pandas's NaN and NaT, are nulls."""
    item, row_shape = tensor_of(type_)
    count = math.prod(shape)
    if isinstance(item, Plain) and count and not is_frame_column(given):
        try:
            array = to_array(given, item.dtype, what, strict=strict)
        except InvalidArgumentError:
            # Only Python's objects and masked arrays can have nulls, which Arrow reads.
            if is_array(given) and not (
                given.dtype == object or isinstance(given, np.ma.MaskedArray)
            ):
                raise
        else:
            _check_shape(array.shape, shape + row_shape, what)
            return TypedArray(item, array.size, None, flatten(array)).in_shape((count, *row_shape))
    if len(shape) > 1:
        given = _flattened(given, shape, what)
    values = through_arrow(given if shape else [given], type_, what)
    _check_shape((values.count,), (count,), what)
    return values


def through_arrow(given: Any, type_: ColumnType, what: str) -> TypedArray:
    """Converts a flat column of any length."""
    require_pyarrow(f"converting {what} to {type_}")
    from tensortable._arrays.arrow_inputs import as_arrow, from_arrow

    try:
        if isinstance(given, str | bytes | dict) or not hasattr(given, "__len__"):
            raise InvalidArgumentError("it must be a column, not one value", Reason.BAD_SHAPE)
        return from_arrow(as_arrow(given, type_), type_)
    except InvalidArgumentError as error:
        raise error.about(what) from None


def without_nulls(values: TypedArray, what: str) -> Array:
    """The tensors of a dtype as an ordinary array."""
    if values.has_nulls:
        raise InvalidArgumentError(f"{what} must have no nulls", Reason.BAD_VALUE)
    shape = (values.count, *tensor_of(values.type)[1])
    while values.children:
        (values,) = values.children
    rows: Array = values.values.reshape(shape)
    return rows


def _flattened(given: Any, shape: Shape, what: str) -> Any:
    """The values of keys that have several axes, as one column."""
    if isinstance(given, np.ndarray):
        _check_shape(given.shape[: len(shape)], shape, what)
        return given.reshape(-1, *given.shape[len(shape) :])
    rows = [given]
    for size in shape:
        for row in rows:
            _check_shape((len(row),) if isinstance(row, list | tuple) else (), (size,), what)
        rows = [each for row in rows for each in row]
    return rows


def _check_shape(found: Shape, expected: Shape, what: str) -> None:
    if found != expected:
        raise InvalidArgumentError(
            f"{what} must have the shape {expected}, with a value for each key; got {found}",
            Reason.BAD_SHAPE,
        )
