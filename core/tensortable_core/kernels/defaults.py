"""What a missing key gets."""

from __future__ import annotations

import math
from typing import Any

import farmhash
import numpy as np

from tensortable_core.arrays import Array, Indices, Shape, concatenate, flatten
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import Words, elements_of, take_rows
from tensortable_core.strings import Strings


class Default:
    """One field's default: a scalar, one row, or one row for each key."""

    def __init__(self, field: Field, array: Array, key_shape: Shape) -> None:
        what = field.noun("default")
        field.check_storable(array, what)
        self._is_per_key = array.shape not in ((), field.shape)
        if self._is_per_key and array.shape != key_shape + field.shape:
            raise InvalidArgumentError(
                f"{what} must be a scalar, one row of {field.shape}, or one row for each key, "
                f"{key_shape + field.shape}; got {array.shape}",
                Reason.BAD_SHAPE,
            )
        self._field = field
        self._array = array
        if self._is_per_key:
            self._array = array.reshape((math.prod(key_shape), *field.shape))

    def text_bytes(self, span: slice) -> Indices | int:
        """The bytes of text that each key in the span would get."""
        if not isinstance(self._array, Strings):
            return 0
        if self._is_per_key:
            shape = (span.stop - span.start, self._field.width)
            totals: Indices = self._array[span].lengths.reshape(shape).sum(axis=1)
            return totals
        return self._array.data.size * (1 if self._array.ndim else self._field.width)

    def fill(self, values: Array, missing: Indices, span: slice) -> Array:
        """The values of the keys in the span, with the default at the `missing` positions."""
        default = self._array[span] if self._is_per_key else self._array
        if not isinstance(values, Strings):
            values[missing] = take_rows(default, missing) if self._is_per_key else default
            return values
        both = concatenate([flatten(values), flatten(default)])
        assert isinstance(both, Strings)
        sources = np.arange(values.size)
        gaps = elements_of(missing, self._field.width)
        # The remainder repeats a scalar or a row, and leaves a default for each key as it is.
        sources[gaps] = values.size + gaps % max(default.size, 1)
        return Words.pack(both).take(sources).unpack(values.dtype, values.shape)


class Buckets:
    """TensorFlow's out-of-vocabulary buckets: ids from `start` on, picked by a hash of the key."""

    def __init__(self, table: TableContents, count: int, start: int | None, keys: Array) -> None:
        spec, field = table.spec, table.spec.fields[0]
        if spec.mutable or spec.is_record or field.shape or not field.dtype.is_integer:
            raise InvalidArgumentError(
                f"OOV buckets need a static table of scalar integers; this is a {spec}",
                Reason.BAD_ARGUMENT,
            )
        start = table.size if start is None else start
        if start < 0 or start + count - 1 > np.iinfo(field.dtype.numpy).max:
            raise InvalidArgumentError(
                f"{count:,} OOV buckets from the id {start:,} do not fit in {field.dtype}",
                Reason.BAD_VALUE,
            )
        if (taken := table.least_value_from(start)) is not None and taken < start + count:
            raise InvalidArgumentError(
                f"OOV buckets from the id {start:,} would give unknown keys the id {taken:,}, "
                "which a key in the table has; give OovBuckets a start past its largest id",
                Reason.BAD_VALUE,
            )
        self._start, self._count, self._keys = np.uint64(start), np.uint64(count), keys

    def text_bytes(self, span: slice) -> int:
        return 0

    def fill(self, values: Array, missing: Indices, span: slice) -> Array:
        assert not isinstance(values, Strings)
        keys = take_rows(self._keys[span], missing)
        # FarmHash has no batch call, so each missing key costs one call into C.
        spellings: list[Any] = (
            keys.to_bytes() if isinstance(keys, Strings) else keys.astype("S20").tolist()
        )
        hashes = np.fromiter(map(farmhash.fingerprint64, spellings), np.uint64, len(missing))
        values[missing] = hashes % self._count + self._start
        return values
