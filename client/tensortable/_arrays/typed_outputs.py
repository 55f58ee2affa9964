"""Values of a column type as numpy arrays. A null takes a default, or is refused."""

import copy
import decimal
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise
from typing import Any

import numpy as np

from tensortable._arrays.inputs import to_array
from tensortable_core.arrays import Mask, Numbers, Shape
from tensortable_core.column_types import (
    ColumnType,
    Decimal,
    FixedList,
    List,
    Plain,
    Struct,
    Temporal,
    tensor_of,
)
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.fields import Field
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray


class _NoDefault(Enum):
    """Stands for no default, as None is one for a field of Python's objects."""

    NO_DEFAULT = 0

    def __repr__(self) -> str:
        return "<no default>"


NO_DEFAULT = _NoDefault.NO_DEFAULT


def numpy_form(type_: ColumnType) -> tuple[np.dtype[Any], Shape]:
    """The dtype and the shape of one value."""
    item, shape = tensor_of(type_)
    if isinstance(item, Struct):
        members = zip(item.names, map(numpy_form, item.members), strict=True)
        return np.dtype([(name, *form) for name, form in members], align=True), shape
    if isinstance(item, Plain | Temporal):
        return item.stored if isinstance(item, Plain) else item.numpy, shape
    return np.dtype(object), shape


@dataclass(frozen=True)
class NumpyReader:
    """Converts a packed field's values."""

    field: Field
    # What to do about a null that has no default.
    advice: str

    def read(
        self, array: TypedArray, default: Any, shape: Shape, found: Mask | None = None
    ) -> Numbers:
        """Gives flat rows for keys of this shape. A key that was not found needs no default."""
        item, row_shape = tensor_of(array.type)
        while isinstance(array.type, FixedList):
            size, (items,) = array.type.size, array.children
            array = within(items, None if array.valid is None else array.valid.repeat(size))
            found = None if found is None else found.repeat(size)
        if isinstance(item, Struct):
            values = self._structs(array, item, default, shape + row_shape, found)
        else:
            if default is NO_DEFAULT and array.valid is not None:
                self.check_has_no_null(~array.valid if found is None else found & ~array.valid)
            if isinstance(item, List):
                values = self._lists(array, item, default)
            else:
                values = self._scalars(array, default, shape + row_shape)
        return values.reshape(math.prod(shape), *row_shape)

    def check_has_no_null(self, is_null: Mask) -> None:
        if is_null.any():
            raise FailedPreconditionError(
                f"there is a null in {self.field.noun('values')}; {self.advice}",
                Reason.NULL_VALUE,
            )

    def _structs(
        self, array: TypedArray, type_: Struct, default: Any, shape: Shape, found: Mask | None
    ) -> Numbers:
        given = {} if default is NO_DEFAULT else default
        if not isinstance(given, Mapping) or given.keys() - set(type_.names):
            raise self._bad_default(default, f"a mapping from some of {quoted(list(type_.names))}")
        values = np.zeros(array.count, numpy_form(type_)[0])
        for name, member in zip(type_.names, array.children, strict=True):
            own = given.get(name, NO_DEFAULT)
            values[name] = self.read(within(member, array.valid), own, shape, found)
        return values

    def _lists(self, array: TypedArray, type_: List, default: Any) -> Numbers:
        """An array or a dict for each. A default that is neither is that of null items."""
        (items,), spans = array.children, pairwise(array.offsets.tolist())
        is_whole = default is None or isinstance(default, list | tuple | np.ndarray | Mapping)
        own, shape = NO_DEFAULT if is_whole else default, (items.count,)
        rows: Iterator[Any]
        if type_.is_map:
            keys = self.read(items.children[0], NO_DEFAULT, shape).tolist()
            flat = self.read(items.children[1], own, shape)
            rows = (dict(zip(keys[i:j], flat[i:j], strict=True)) for i, j in spans)
        else:
            flat = self.read(items, own, shape)
            rows = (flat[start:stop] for start, stop in spans)
        values = np.fromiter(rows, object, array.count)
        if is_whole and array.valid is not None:
            if not (default is None or type_.is_map):
                default = self._filler(default, type_.item, flat.dtype, np.shape(default)).copy()
            for position in (~array.valid).nonzero()[0]:
                values[position] = copy.copy(default)
        return values

    def _scalars(self, array: TypedArray, default: Any, shape: Shape) -> Numbers:
        type_, stored = array.type, array.values
        if isinstance(type_, Decimal):
            values = _decimals(stored, type_.scale)
        elif isinstance(type_, Temporal):
            values = stored.astype(np.int64).view(type_.numpy)
        else:
            values = stored.to_objects() if isinstance(stored, Strings) else stored
        if default is not NO_DEFAULT:
            filler = self._filler(default, type_, values.dtype, shape)
            if array.valid is not None:
                values = np.where(array.valid, values, filler.reshape(-1))
        return values

    def _filler(self, default: Any, type_: ColumnType, dtype: Any, shape: Shape) -> Numbers:
        """The default for each element of this shape."""
        filler: Any = default
        if isinstance(type_, Plain) and not (default is None and type_.dtype.is_string):
            filler = to_array(default, type_.dtype, self.field.noun("default"))
            filler = filler.to_objects() if isinstance(filler, Strings) else filler
        try:
            filler = np.asarray(filler, dtype)
        except (TypeError, ValueError, OverflowError):
            raise self._bad_default(default, str(type_)) from None
        if filler.shape not in ((), shape, tensor_of(self.field.value_type)[1]):
            raise self._bad_default(default, "a scalar, one row, or one row for each key")
        return np.broadcast_to(filler, shape)

    def _bad_default(self, default: Any, expected: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self.field.noun('default')} must be {expected}; got {quoted(default)}",
            Reason.BAD_VALUE,
        )


def within(child: TypedArray, valid: Mask | None) -> TypedArray:
    """The child, with nulls also where its parent has them."""
    if valid is None:
        return child
    return replace(child, valid=valid if child.valid is None else valid & child.valid)


def _decimals(stored: Numbers, scale: int) -> Numbers:
    integers = (int.from_bytes(each, "little", signed=True) for each in stored.tolist())
    # As text, a number is not rounded to the precision of the decimal module's context.
    numbers = (decimal.Decimal(f"{each}e{-scale}") for each in integers)
    return np.fromiter(numbers, object, len(stored))
