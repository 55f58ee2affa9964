"""Arrays from the wire to ordinary numpy arrays: writable, aligned, and the caller's own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.fields import Field
from tensortable_core.strings import Strings

MASK = (Field("", DType.BOOL),)


def to_numpy(array: Array) -> Numbers:
    return array.to_objects() if isinstance(array, Strings) else array.copy()


@lru_cache(maxsize=256)
def _record_dtype(fields: tuple[Field, ...]) -> np.dtype[Any]:
    # Aligned, so that a field's view can go straight to torch.from_numpy.
    return np.dtype([(field.name, field.dtype.numpy, field.shape) for field in fields], align=True)


class Rows:
    """Collects the parts of an answer in one array, which for records is a structured one."""

    def __init__(self, fields: tuple[Field, ...], expected: int) -> None:
        self.fields = fields
        self._rows = self._allocate(expected)
        self.count = 0

    def _allocate(self, count: int) -> Numbers:
        first = self.fields[0]
        try:
            if first.name:
                # Zeroed, or the padding between fields would hold whatever was there.
                return np.zeros(count, _record_dtype(self.fields))
            return np.empty((count, *first.shape), first.dtype.numpy)
        except (MemoryError, ValueError):
            raise ResourceExhaustedError(
                f"an answer of {count:,} rows does not fit in this process's memory",
                Reason.OUT_OF_MEMORY,
            ) from None

    def add(self, arrays: Sequence[Array]) -> None:
        end = self.count + len(arrays[0])
        if end > len(self._rows):
            larger = self._allocate(end + end // 4)
            larger[: self.count] = self._rows[: self.count]
            self._rows = larger
        part = self._rows[self.count : end]
        for field, array in zip(self.fields, arrays, strict=True):
            column = part[field.name] if field.name else part
            column[...] = array.to_objects() if isinstance(array, Strings) else array
        self.count = end

    def result(self, shape: Shape | None = None) -> Numbers:
        """The rows so far, laid out in `shape` if one is given."""
        rows = self._rows if self.count == len(self._rows) else self._rows[: self.count].copy()
        return rows if shape is None or len(shape) == 1 else rows.reshape(shape + rows.shape[1:])
