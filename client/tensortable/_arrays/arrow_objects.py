"""Python's objects as Arrow arrays. What Arrow would change without a word is refused."""

import contextlib
import datetime as dt
import decimal
from collections.abc import Iterable
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import pyarrow as pa

from tensortable._arrays.arrow_arrays import ArrowArray, ArrowType, is_list, is_time
from tensortable._arrays.arrow_types import type_to_arrow
from tensortable_core.column_types import (
    ColumnType,
    List,
    Plain,
    map_scalars,
    types_within,
)
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

UNREADABLE = (NotImplementedError, TypeError, ValueError, OverflowError)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def read_objects(given: Any, type_: ColumnType) -> ArrowArray:
    """An array that is still to be converted to the type. It raises one of UNREADABLE."""
    types = types_within(type_)
    # Left to itself, Arrow takes a dict for a struct.
    has_map = _has_objects(given) and any(isinstance(it, List) and it.is_map for it in types)
    stated = type_to_arrow(map_scalars(type_, _widened))
    kinds = [stated] if has_map else [None, stated]
    # Outside pandas, NaN is an ordinary float unless it comes with pandas' other nulls.
    pandas_modes = [None, True] if any(map(_is_float, types)) else [True]
    *attempts, _ = product(pandas_modes, kinds)
    for from_pandas, kind in attempts:
        with contextlib.suppress(*UNREADABLE):
            return exact_array(given, kind, from_pandas)
    return exact_array(given, stated, from_pandas=True)


def exact_array(given: Any, kind: ArrowType = None, from_pandas: bool | None = None) -> ArrowArray:
    """As pyarrow.array, but it raises ValueError for a value that would change."""
    array = pa.array(given, kind, from_pandas=from_pandas)
    if _has_objects(given):
        has_nat = bool(from_pandas) or hasattr(given, "isna")
        _check(given, array.type, is_inferred=kind is None, has_nat=has_nat)
    return array


def _check(values: Iterable[Any], kind: ArrowType, *, is_inferred: bool, has_nat: bool) -> None:
    """Checks the values that Arrow has read as this type. `has_nat` says if NaT became null."""
    check = partial(_check, is_inferred=is_inferred, has_nat=has_nat)
    if pa.types.is_struct(kind):
        rows = [it for it in values if isinstance(it, dict | tuple | list)]
        names = {field.name for field in kind}
        for row in rows:
            if isinstance(row, dict) and (unknown := row.keys() - names):
                raise ValueError(f"there is no member {quoted(unknown.pop())}")
        for number, field in enumerate(kind):
            check(map(partial(_member, number, field.name), rows), field.type)
    elif pa.types.is_map(kind) or is_list(kind):
        item = kind.field(0).type
        check(chain.from_iterable([_items(it, item) for it in values]), item)
    # Arrow infers an integer type only for integers.
    elif is_time(kind) or (pa.types.is_integer(kind) and not is_inferred):
        for value in values:
            if value is not None and _is_changed(value, kind, has_nat=has_nat):
                raise ValueError(f"{quoted(value)} cannot be read exactly as {kind}")


def _is_changed(value: Any, kind: ArrowType, *, has_nat: bool) -> bool:
    if isinstance(value, float | np.floating | decimal.Decimal):
        return bool(value == value and (value != int(value) or not pa.types.is_integer(kind)))
    if not isinstance(value, dt.datetime | dt.time | dt.timedelta):
        # Arrow would take an integer for a count of whichever unit the type has.
        return not pa.types.is_integer(kind) and type(value) is int
    if value != value:
        return not has_nat
    if isinstance(value, dt.timedelta):
        fraction = 1000 * value.microseconds + getattr(value, "nanoseconds", 0)
    else:
        fraction = 1000 * value.microsecond + getattr(value, "nanosecond", 0)
    if pa.types.is_date(kind):
        return bool(fraction) or (isinstance(value, dt.datetime) and value.time() != dt.time())
    has_zone = isinstance(value, dt.time) and value.tzinfo is not None
    return has_zone or bool(fraction % _NANOSECONDS[kind.unit])


def _member(number: int, name: str, row: Any) -> Any:
    if isinstance(row, dict):
        return row.get(name)
    # Arrow also reads a struct from a list of its members' names and values.
    return row[number] if isinstance(row, tuple) else dict(row).get(name)


def _items(value: Any, item: ArrowType) -> Iterable[Any]:
    """The items of a list or a map. Arrow converts those of an array of numbers exactly."""
    if isinstance(value, str | bytes):
        raise ValueError(f"{quoted(value)} is not a list")
    if isinstance(value, dict):
        return value.items()
    # Arrow copies an array's times whatever their unit.
    has_times = isinstance(value, np.ndarray) and value.size and value.dtype.kind in "mM"
    if has_times and pa.from_numpy_dtype(value.dtype) != item:
        raise ValueError(f"an array of {value.dtype} cannot be read exactly as {item}")
    return value if isinstance(value, Iterable) and _has_objects(value) else ()


def _has_objects(given: Any) -> bool:
    dtype = getattr(given, "dtype", None)
    return dtype is None or (isinstance(dtype, np.dtype) and dtype.hasobject)


def _is_float(type_: ColumnType) -> bool:
    return isinstance(type_, Plain) and type_.dtype.is_float


def _widened(scalar: ColumnType) -> ColumnType:
    """A type with room for the floats that a later, checked conversion must refuse."""
    return Plain(DType.FLOAT64) if _is_float(scalar) else scalar
