"""Writes JSON Lines, with an object for each row."""

import json
from typing import Any, BinaryIO

import numpy as np

from tensortable._arrays.extras import require_pyarrow
from tensortable._files.json_documents import MAX_BRACKETS, MAX_COMMAS
from tensortable._files.text import MAX_LINE_BYTES
from tensortable._files.writers.contents import Contents, cannot_hold
from tensortable_core.arrays import Array
from tensortable_core.column_types import Plain, types_within
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray


def write(contents: Contents, file: BinaryIO, format: str) -> None:
    contents.refuse("JSON Lines", "bytes", _has_bytes)
    columns = contents.layout.columns
    names = [column.name for column in columns]
    encode = json.JSONEncoder(separators=(",", ":")).encode
    for arrays in contents.parts:
        rows = zip(*map(_items, arrays, columns), strict=True)
        lines = [encode(dict(zip(names, row, strict=True))) + "\n" for row in rows]
        if any(len(line) > MAX_BRACKETS and not _is_readable(line) for line in lines):
            raise cannot_hold("JSON Lines", "such a long row", columns[-1])
        file.write("".join(lines).encode())


def _is_readable(line: str) -> bool:
    is_simple = line.count("[") + line.count("{") <= MAX_BRACKETS and line.count(",") <= MAX_COMMAS
    return is_simple and len(line) <= MAX_LINE_BYTES


def _has_bytes(column: Field) -> bool:
    return Plain(DType.BYTES) in types_within(column.value_type)


def _check_finite(values: TypedArray, column: Field) -> None:
    is_float = isinstance(values.type, Plain) and values.type.dtype.is_float
    if is_float and not np.isfinite(values.values).all():
        raise cannot_hold("JSON Lines", "NaN or infinity", column)
    for child in values.children:
        _check_finite(child, column)


def _items(array: Array, column: Field) -> Any:
    _check_finite(values := column.unpacked(array), column)
    if column.type:
        require_pyarrow("writing nulls as JSON Lines")
        from tensortable._arrays.arrow_outputs import to_python

        return to_python(values)
    if isinstance(array, Strings):
        return array.to_objects().tolist()
    return (array.astype(np.float64) if column.dtype.is_float else array).tolist()
