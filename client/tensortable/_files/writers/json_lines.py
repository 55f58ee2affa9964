"""Writes JSON Lines, with an object for each row."""

import json
from typing import Any, BinaryIO

import numpy as np

from tensortable._files.json_documents import MAX_BRACKETS, MAX_COMMAS
from tensortable._files.text import MAX_LINE_BYTES
from tensortable._files.writers.contents import Contents, cannot_hold
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.strings import Strings


def write(contents: Contents, file: BinaryIO, format: str) -> None:
    contents.refuse("JSON Lines", "bytes", lambda column: column.dtype is DType.BYTES)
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


def _items(array: Array, column: Field) -> Any:
    if isinstance(array, Strings):
        return array.to_objects().tolist()
    if column.dtype.is_float:
        array = array.astype(np.float64)
        if not np.isfinite(array).all():
            raise cannot_hold("JSON Lines", "NaN or infinity", column)
    return array.tolist()
