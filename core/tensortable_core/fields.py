"""A field of a row, and the checks that an array must pass to be stored in it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from tensortable_core.arrays import Array, Shape, dtype_of, show_element, show_position, zeros
from tensortable_core.column_types import ColumnType, Plain, parse_type, tensor_type, type_name
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.packing import check_text, packed_form, unpack
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray


@dataclass(frozen=True)
class Field:
    """One column. A plain value is a single field with an empty name.

    A field that has a `type` is packed: its dtype and shape are those of the packed values.
    """

    name: str
    dtype: DType
    shape: Shape = ()
    type: ColumnType | None = None
    # The Arrow field that it was made from, serialised. It changes only how answers are spelled.
    arrow: bytes = dataclasses.field(default=b"", compare=False, repr=False)

    @staticmethod
    def packed(name: str, type_: ColumnType, arrow: bytes = b"") -> Field:
        """A field of this type, which holds nulls."""
        # Whatever is stored must be read back from its name, so the name's limits apply.
        parse_type(str(type_))
        return Field(name, *packed_form(type_), type_, arrow)

    @cached_property
    def value_type(self) -> ColumnType:
        """The type of its values, whether or not it holds nulls."""
        return self.type or tensor_type(Plain(self.dtype), self.shape)

    @property
    def type_name(self) -> str:
        return type_name(self.type) if self.type else str(self.value_type)

    def unpacked(self, rows: Array) -> TypedArray:
        return unpack(self.type, rows) if self.type else TypedArray.of_rows(rows)

    def zeros(self, shape: Shape) -> Array:
        """Rows of zeros or of empty strings, which are nulls if it is packed."""
        return zeros(self.dtype, shape + self.shape)

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def row_bytes(self) -> int:
        """The bytes of one row. For strings, only the offsets count."""
        return self.width * self.dtype.numpy.itemsize

    def __str__(self) -> str:
        return f"{quoted(self.name)}: {self.type_name}" if self.name else self.type_name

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
        rows = array.reshape((math.prod(key_shape), *self.shape))
        if self.type and isinstance(rows, Strings):
            try:
                check_text(unpack(self.type, rows))
            except InvalidArgumentError as error:
                raise error.about(what) from None
        return rows


# The state that a ttl or max_rows needs: when a row was last written, in nanoseconds.
WRITTEN = Field("written", DType.INT64)


def check_dtype(array: Array, expected: DType, what: str) -> None:
    if not expected.accepts(dtype_of(array)):
        raise InvalidArgumentError(
            f"{what} must be {expected}; got {dtype_of(array)}", Reason.BAD_DTYPE
        )


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with underscores before it until it is not taken."""
    while name in taken:
        name = f"_{name}"
    return name
