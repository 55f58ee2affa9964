""".npy and safetensors. Their libraries write only what is whole in memory, so these stream."""

import io
import json
import shutil
from typing import IO, BinaryIO

import numpy as np

from tensortable._disks import temporary_file
from tensortable._files import checksums
from tensortable._files.safetensors import DTYPES
from tensortable._files.writers.contents import Contents
from tensortable_core.arrays import raw_bytes
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.spec import Kind

# numpy refuses to load a header of 10,000 bytes.
_MAX_NPY_HEADER = 9_900
_PACKED = "a type with nulls"
_SAFETENSORS_METADATA = "__metadata__"
_SAFETENSORS_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def write_npy(contents: Contents, file: BinaryIO, format: str) -> None:
    """Writes a matrix as it is, and a table as a structured array with the key first."""
    contents.refuse(".npy", _PACKED, lambda column: column.type)
    contents.refuse(".npy", "strings", lambda column: column.dtype.is_string)
    contents.refuse(".npy", "bfloat16", lambda column: column.dtype is DType.BFLOAT16)
    contents.refuse(".npy", "a name beyond Latin-1", lambda column: max(column.name) > "\xff")
    columns = contents.layout.columns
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
        rows = np.asarray(arrays[0])
        if not is_matrix:
            rows = np.empty(len(rows), record)
            for column, array in zip(columns, arrays, strict=True):
                rows[column.name] = array
        file.write(raw_bytes(rows))


def write_safetensors(contents: Contents, file: BinaryIO, format: str) -> None:
    """Writes a tensor for each column."""
    contents.refuse(format, _PACKED, lambda column: column.type)
    contents.refuse(format, "strings", lambda column: column.dtype.is_string)
    contents.refuse(format, "that name", lambda column: column.name == _SAFETENSORS_METADATA)
    is_one_pass = len(contents.layout.columns) == 1 and not contents.layout.progress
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
            file.write(raw_bytes(np.asarray(array)))
            starts[column.name] += array.nbytes
    if len(columns) > 1:
        file.seek(0, io.SEEK_END)
    if contents.layout.progress:
        checksums.fill_in(file)
