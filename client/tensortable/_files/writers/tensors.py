""".npy and safetensors. Their libraries write only what is whole in memory, so these stream."""

from __future__ import annotations

import io
import json
import shutil
from typing import IO, BinaryIO

import numpy as np

from tensortable._disks import temporary_file
from tensortable._files import checksums
from tensortable._files.safetensors import DTYPES
from tensortable._files.writers.contents import Contents, cannot_hold
from tensortable_core.arrays import Array, Numbers, raw_bytes
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings

# numpy refuses to load a header of 10,000 bytes.
_MAX_NPY_HEADER = 9_900
_SAFETENSORS_METADATA = "__metadata__"
_SAFETENSORS_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def write_npy(contents: Contents, file: BinaryIO) -> None:
    """A matrix as it is, and a table as a structured array with the key first."""
    columns = contents.layout.columns
    _refuse_text(".npy", columns)
    for column in columns:
        if column.dtype is DType.BFLOAT16:
            raise cannot_hold(".npy", "bfloat16", column, "safetensors or Parquet")
        if max(map(ord, column.name)) > 0xFF:
            raise cannot_hold(".npy", "a name beyond Latin-1", column)
    is_matrix = contents.layout.spec.kind is Kind.EMBEDDING
    record = np.dtype([(column.name, column.dtype.numpy, column.shape) for column in columns])
    dtype, shape = (columns[0].dtype.numpy, columns[0].shape) if is_matrix else (record, ())
    header = {
        "descr": np.lib.format.dtype_to_descr(dtype),
        "fortran_order": False,
        "shape": (contents.rows, *shape),
    }
    if len(repr(header)) > _MAX_NPY_HEADER:
        message = f".npy cannot hold the names of {len(columns):,} columns; save it as Parquet"
        raise InvalidArgumentError(message, Reason.BAD_ARGUMENT)
    np.lib.format.write_array_header_1_0(file, header)
    for arrays in contents.parts:
        rows = _numbers(arrays[0])
        if not is_matrix:
            rows = np.empty(len(rows), record)
            for column, array in zip(columns, arrays, strict=True):
                rows[column.name] = array
        file.write(raw_bytes(rows))


def write_safetensors(contents: Contents, file: BinaryIO) -> None:
    """A tensor for each column."""
    columns = contents.layout.columns
    _refuse_text("safetensors", columns)
    for column in columns:
        if column.name == _SAFETENSORS_METADATA:
            raise cannot_hold("safetensors", "that name", column)
    is_one_pass = len(columns) == 1 and not contents.layout.progress
    if is_one_pass or isinstance(file, io.BufferedRandom):
        _write_tensors(contents, file)
        return
    # Rows come with all their columns, and the file has one column after another.
    with temporary_file() as staged:
        _write_tensors(contents, staged)
        staged.seek(0)
        shutil.copyfileobj(staged, file)


def _write_tensors(contents: Contents, file: IO[bytes]) -> None:
    """Writes the header, and then each part's columns at their places in the file."""
    columns = contents.layout.columns
    header: dict[str, object] = {_SAFETENSORS_METADATA: contents.layout.to_metadata()}
    starts, end = {}, 0
    # The widest first, which keeps every tensor aligned.
    for column in sorted(columns, key=lambda column: -column.dtype.numpy.itemsize):
        start, end = end, end + contents.rows * column.row_bytes
        starts[column.name] = start
        header[column.name] = {
            "dtype": _SAFETENSORS_NAMES[column.dtype],
            "shape": (contents.rows, *column.shape),
            "data_offsets": (start, end),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for arrays in contents.parts:
        for column, array in zip(columns, arrays, strict=True):
            if len(columns) > 1:
                file.seek(8 + len(text) + starts[column.name])
            file.write(raw_bytes(_numbers(array)))
            starts[column.name] += array.nbytes
    if len(columns) > 1:
        file.seek(0, io.SEEK_END)
    if contents.layout.progress:
        checksums.fill_in(file)


def _refuse_text(format: str, columns: tuple[Field, ...]) -> None:
    for column in columns:
        if column.dtype.is_string:
            raise cannot_hold(format, "strings", column)


def _numbers(array: Array) -> Numbers:
    assert not isinstance(array, Strings)
    return array
