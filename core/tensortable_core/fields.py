"""A field of a row, and the checks that an array must pass to be stored in it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from tensortable_core.arrays import Array, Shape, dtype_of, show_element, show_position
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.strings import Strings


@dataclass(frozen=True)
class Field:
    """One column. A plain value is a single field with an empty name."""

    name: str
    dtype: DType
    shape: Shape = ()

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def row_bytes(self) -> int:
        """The bytes of one row. For strings, only the offsets count."""
        return self.width * self.dtype.numpy.itemsize

    def __str__(self) -> str:
        text = f"{self.dtype}{list(self.shape) or ''}"
        return f"{quoted(self.name)}: {text}" if self.name else text

    def noun(self, plain: str) -> str:
        """Names this field's part of an argument for a message. `plain` names the argument."""
        return f"field {quoted(self.name)} of the {plain}" if self.name else plain

    def check_storable(self, array: Array, what: str) -> None:
        """Raises unless the array has this field's dtype and, for `str`, is valid UTF-8."""
        check_dtype(array, self.dtype, what)
        if self.dtype is DType.STR and isinstance(array, Strings):
            position = array.first_invalid_utf8()
            if position is not None:
                raise InvalidArgumentError(
                    f"{what} must be UTF-8 for the dtype str, but {show_element(array, position)} "
                    f"at {show_position(array.shape, position)} is not; the dtype bytes takes any",
                    Reason.BAD_VALUE,
                )

    def checked_rows(self, array: Array, key_shape: Shape, plain: str = "values") -> Array:
        """Checks an array for storing, and reshapes it to one row for each key."""
        what = self.noun(plain)
        self.check_storable(array, what)
        if array.shape != key_shape + self.shape:
            raise InvalidArgumentError(
                f"{what} must have the shape {key_shape + self.shape}, which is one row of "
                f"{self.shape} for each of {key_shape}; got {array.shape}",
                Reason.BAD_SHAPE,
            )
        return array.reshape((math.prod(key_shape), *self.shape))


# The state that a ttl or max_rows needs: when a row was last written, in nanoseconds.
WRITTEN = Field("written", DType.INT64)


def check_dtype(array: Array, expected: DType, what: str) -> None:
    if not expected.accepts(dtype_of(array)):
        raise InvalidArgumentError(
            f"{what} must be {expected}; got {dtype_of(array)}", Reason.BAD_DTYPE
        )
