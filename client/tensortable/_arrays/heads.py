"""The first few rows of a table, for a person to look at."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensortable._arrays.outputs import Rows, keys_as_numpy
from tensortable._arrays.typed_outputs import NO_DEFAULT, NumpyReader
from tensortable_core.arrays import Array, Numbers, concatenate
from tensortable_core.column_types import FixedList, List, Struct
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.spec import Spec
from tensortable_core.typed_arrays import TypedArray


def head_of(spec: Spec, parts: Iterable[Sequence[Array]], count: int) -> tuple[Numbers, Numbers]:
    """The keys and values that a scan starts with. A field with a null has Python's objects."""
    taken = [[field.zeros((0,)) for field in (spec.key_field, *spec.fields)]]
    for part in parts:
        taken.append([array[:count].copy() for array in part])
        if not (count := count - len(taken[-1][0])):
            break
    keys, *arrays = map(concatenate, zip(*taken, strict=True))
    fields, columns = zip(*map(_column, spec.fields, arrays), strict=True)
    values = Rows(fields, len(keys))
    values.add(columns)
    return keys_as_numpy(spec, keys), values.result()


def _column(field: Field, array: Array) -> tuple[Field, Array]:
    """The field that describes a column's numpy form, and that form."""
    if not field.type:
        return field, array
    typed, reader = field.unpacked(array), NumpyReader(field, "")
    if not typed.has_nulls:
        return field, reader.read(typed, NO_DEFAULT, (typed.count,))
    # Strings are the dtype that numpy holds as objects.
    return Field(field.name, DType.BYTES), np.fromiter(_objects(typed, reader), object, typed.count)


def _objects(array: TypedArray, reader: NumpyReader) -> list[Any]:
    """Each value as lists, dicts and scalars, with None for a null."""
    type_, children = array.type, [_objects(child, reader) for child in array.children]
    items: list[Any]
    if isinstance(type_, Struct):
        items = [dict(zip(type_.names, it, strict=True)) for it in zip(*children, strict=True)]
    elif isinstance(type_, FixedList):
        items = [children[0][n * type_.size : (n + 1) * type_.size] for n in range(array.count)]
    elif isinstance(type_, List):
        items = [children[0][start:stop] for start, stop in pairwise(array.offsets.tolist())]
        if type_.is_map:
            items = [dict(entry.values() for entry in entries) for entries in items]
    else:
        scalars = reader.read(array.with_valid(None), NO_DEFAULT, (array.count,))
        # Python's own times have no nanoseconds.
        items = list(scalars) if scalars.dtype.kind in "mM" else scalars.tolist()
    if array.valid is None:
        return items
    return [item if is_valid else None for item, is_valid in zip(items, array.valid, strict=True)]
