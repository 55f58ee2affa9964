"""Arrays from the wire to ordinary numpy arrays: writable, aligned, and the caller's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensortable._arrays.extras import require_pyarrow
from tensortable._arrays.typed_outputs import NO_DEFAULT, NumpyReader, numpy_form
from tensortable_core.arrays import Array, Numbers, concatenate
from tensortable_core.dtypes import DType
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.fields import Field
from tensortable_core.packing import unpack_keys
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

MASK = (Field("", DType.BOOL),)


def to_numpy(array: Array) -> Numbers:
    return array.to_objects() if isinstance(array, Strings) else array.copy()


@lru_cache(maxsize=256)
def _record_dtype(fields: tuple[Field, ...]) -> np.dtype[Any]:
    # Aligned, so that a field's view can go straight to torch.from_numpy.
    return np.dtype([(field.name, *numpy_form(field.value_type)) for field in fields], align=True)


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
            dtype, shape = (
                numpy_form(first.type) if first.type else (first.dtype.numpy, first.shape)
            )
            return np.empty((count, *shape), dtype)
        except (MemoryError, ValueError):
            raise ResourceExhaustedError(
                f"an answer of {count:,} rows does not fit in this process's memory",
                Reason.OUT_OF_MEMORY,
            ) from None

    def add(self, arrays: Sequence[Array]) -> None:
        """Appends rows, given as an array for each field. Packed ones come converted."""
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

    def result(self) -> Numbers:
        return self._rows if self.count == len(self._rows) else self._rows[: self.count].copy()


def _key_fields(spec: Spec) -> tuple[Field, ...]:
    return (Field.packed("", spec.key_type),) if spec.key_type else (spec.key_field,)


def keys_as_numpy(spec: Spec, keys: Array) -> Numbers:
    """Flat, stored keys as `export` gives them."""
    rows = Rows(_key_fields(spec), len(keys))
    rows.add([_unpacked_keys(spec, keys)])
    return rows.result()


def _unpacked_keys(spec: Spec, keys: Array) -> Array:
    if not (spec.key_type and isinstance(keys, Strings)):
        return keys
    reader = NumpyReader(spec.key_field, "use export_arrow")
    return reader.read(unpack_keys(spec.key_type, keys), NO_DEFAULT, (len(keys),))


def _unpacked(
    spec: Spec, parts: Iterable[Sequence[Array]], advice: str = "use export_arrow"
) -> Iterator[Sequence[Array]]:
    """The parts of a scan, with any composite keys and packed fields converted."""
    for part in parts:
        arrays, shape = list(part), (len(part[0]),)
        for number, field in enumerate(spec.stored_fields):
            array, reader = part[number], NumpyReader(field, advice)
            if field.type:
                arrays[number] = reader.read(field.unpacked(array), NO_DEFAULT, shape)
            elif not number:
                arrays[number] = _unpacked_keys(spec, array)
        yield arrays


def exported_as_arrow(spec: Spec, parts: Iterable[Sequence[Array]]) -> Any:
    """Joins the parts of a table's scan into an Arrow table of its keys and fields."""
    require_pyarrow("export_arrow")
    from tensortable._arrays.arrow_outputs import table_of

    copies = [[field.zeros((0,)) for field in (spec.key_field, *spec.fields)]]
    copies += ([array.copy() for array in part] for part in parts)
    keys, *arrays = map(concatenate, zip(*copies, strict=True))
    return table_of(spec, spec.fields, arrays, keys=keys)


def exported(
    spec: Spec, parts: Iterable[Sequence[Array]], expected: int, advice: str = "use export_arrow"
) -> list[Numbers]:
    """Joins the parts of a scan into any keys, and the values."""
    keys = Rows(_key_fields(spec), expected) if spec.kind is Kind.TABLE else None
    values = Rows(spec.fields, expected)
    for part in _unpacked(spec, parts, advice):
        if keys:
            keys.add(part[:1])
        values.add(part[1:] if keys else part)
    return [rows.result() for rows in (keys, values) if rows]


def in_batches(
    spec: Spec, parts: Iterable[Sequence[Array]], size: int, batch_rows: int
) -> Iterator[tuple[Numbers, Numbers]]:
    """Regroups the parts of a table's scan into (keys, values) of `batch_rows`, or the rest."""
    keys = values = None
    for part in _unpacked(spec, parts):
        start = 0
        while start < len(part[0]):
            keys = keys or Rows(_key_fields(spec), min(batch_rows, size))
            values = values or Rows(spec.fields, min(batch_rows, size))
            span = slice(start, min(start + batch_rows - keys.count, len(part[0])))
            keys.add([part[0][span]])
            values.add([array[span] for array in part[1:]])
            start = span.stop
            if keys.count == batch_rows:
                yield keys.result(), values.result()
                keys = values = None
    if keys and values:
        yield keys.result(), values.result()
