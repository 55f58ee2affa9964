"""The values of a ColumnType, laid out as Arrow does: masks, offsets and flat arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, dtype_of, flatten
from tensortable_core.column_types import ColumnType, FixedList, Plain


@dataclass(frozen=True, slots=True, eq=False)
class TypedArray:
    """A flat array of any ColumnType. A null has zeros, or an empty string or list, beneath it."""

    type: ColumnType
    count: int
    # False for a null. None if there is no null.
    valid: Mask | None = None
    # A scalar type's: Strings, or numbers of its `stored` dtype.
    values: Any = None
    # A list's: list i has its child's items from offsets[i] to offsets[i + 1].
    offsets: Any = None
    # A list's items, or each member of a struct.
    children: tuple[TypedArray, ...] = ()

    @staticmethod
    def of_rows(rows: Array) -> TypedArray:
        """An ordinary array, with a fixed list for each axis after the first."""
        flat = flatten(rows)
        return TypedArray(Plain(dtype_of(rows)), flat.size, None, flat).in_shape(rows.shape)

    def in_shape(self, shape: tuple[int, ...]) -> TypedArray:
        """Groups the items into a fixed list for each axis of the shape after the first."""
        array = self
        for axis in range(len(shape) - 1, 0, -1):
            type_ = FixedList(array.type, shape[axis])
            array = TypedArray(type_, math.prod(shape[:axis]), children=(array,))
        return array

    def with_valid(self, valid: Mask | None) -> TypedArray:
        return replace(self, valid=mask_or_none(valid))

    @property
    def has_nulls(self) -> bool:
        """Whether it has a null at any depth."""
        return self.valid is not None or any(child.has_nulls for child in self.children)


def mask_or_none(valid: Mask | None) -> Mask | None:
    """The mask, or None if it marks no null."""
    return None if valid is None or valid.all() else valid


def offsets_of(lengths: Any) -> Indices:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets
