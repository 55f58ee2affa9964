"""Numbers to another dtype: exactly, by rounding a float, or not at all."""

from typing import Any

import numpy as np

from tensortable_core.arrays import Mask, Numbers, show_position
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, Reason


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype_from_numpy(dtype) is DType.BFLOAT16


def cast_numbers(array: Numbers, dtype: DType, what: str) -> Numbers:
    """The array must not be empty."""
    source = array.dtype
    if not (source.kind in "biu" or (is_float(source) and dtype.is_float)):
        raise InvalidArgumentError(f"{what} must be {dtype}; got {source}", Reason.BAD_DTYPE)
    if source.kind in "iu" and not dtype.is_float:
        _check_range(array, dtype, what)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy, order="C")
        if source.kind in "iu" and dtype.is_float:
            wide = converted.astype(np.float64)
            in_range = np.isfinite(wide) & (wide < float(np.iinfo(source).max + 1))
            inexact = ~in_range | (wide.astype(source) != array)
            _refuse_any(inexact, array, what, f"has no exact {dtype}; pass floats to round it")
        elif is_float(source) and (infinite := np.isinf(converted)).any():
            _refuse_any(infinite & np.isfinite(array), array, what, f"is too large for {dtype}")
    return converted


def _check_range(array: Numbers, dtype: DType, what: str) -> None:
    limits = np.iinfo(dtype.numpy) if dtype.is_integer else None
    least, most = (limits.min, limits.max) if limits else (0, 1)
    if int(array.min()) < least or int(array.max()) > most:
        own, number = np.iinfo(array.dtype), array.dtype.type
        outside = (array < number(max(least, own.min))) | (array > number(min(most, own.max)))
        _refuse_any(outside, array, what, f"does not fit in {dtype}")


def _refuse_any(wrong: Mask, array: Numbers, what: str, problem: str) -> None:
    if wrong.any():
        position = int(wrong.argmax())
        raise InvalidArgumentError(
            f"in the {what}, {array.flat[position]} at {show_position(array.shape, position)} "
            f"{problem}",
            Reason.BAD_VALUE,
        )
