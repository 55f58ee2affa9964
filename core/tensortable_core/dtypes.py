"""The element types."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from tensortable_core.errors import InvalidArgumentError, Reason, quoted


class DType(Enum):
    """An element type, whose value is its number in tensor.proto."""

    BOOL = 1
    INT8 = 2
    INT16 = 3
    INT32 = 4
    INT64 = 5
    UINT8 = 6
    UINT16 = 7
    UINT32 = 8
    UINT64 = 9
    FLOAT16 = 10
    BFLOAT16 = 11
    FLOAT32 = 12
    FLOAT64 = 13
    STR = 14
    BYTES = 15

    def __init__(self, number: int) -> None:
        self.number = number
        self.is_string = self._name_ in ("STR", "BYTES")
        self.is_integer = "INT" in self._name_
        self.is_float = "FLOAT" in self._name_

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BFLOAT16:
            # Only when needed, as this import takes longer than all the others together.
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(object if self.is_string else str(self))

    def __str__(self) -> str:
        return self.name.lower()

    def accepts(self, other: DType) -> bool:
        """Whether an array of the other dtype may be used as this one. `str` and `bytes` mix."""
        return other is self or (self.is_string and other.is_string)


KEY_DTYPES = (DType.INT32, DType.INT64, DType.UINT64, DType.STR, DType.BYTES)
_DTYPE_OF_NUMPY: dict[np.dtype[Any], DType] = {
    d.numpy: d for d in DType if not d.is_string and d is not DType.BFLOAT16
}
_DTYPE_OF_NUMBER = {dtype.number: dtype for dtype in DType}


def dtype_from_numpy(found: np.dtype[Any]) -> DType | None:
    """Returns the DType of a numeric numpy dtype in native byte order, or else None."""
    dtype = _DTYPE_OF_NUMPY.get(found)
    if dtype is None and found.name == "bfloat16" and found == DType.BFLOAT16.numpy:
        dtype = _DTYPE_OF_NUMPY[found] = DType.BFLOAT16
    return dtype


def dtype_from_number(number: int) -> DType:
    try:
        return _DTYPE_OF_NUMBER[number]
    except KeyError:
        raise InvalidArgumentError(f"unknown dtype number {number}", Reason.BAD_DTYPE) from None


def parse_dtype(given: Any, what: str) -> DType:
    """The dtype that a name, a numpy dtype, or a Python type such as `str` stands for."""
    if isinstance(given, str) and given.upper() in DType.__members__:
        return DType[given.upper()]
    try:
        # Without this test numpy would read None as float64.
        found = np.dtype(object if given is None else given)
    except (TypeError, ValueError):
        found = np.dtype(object)
    if found.kind in "UTS":
        return DType.BYTES if found.kind == "S" else DType.STR
    if dtype := dtype_from_numpy(found if found.isnative else found.newbyteorder("=")):
        return dtype
    choices = ", ".join(map(str, DType))
    raise InvalidArgumentError(
        f"{what} must be one of {choices}; got {quoted(given)}", Reason.BAD_DTYPE
    )
