""".npy and safetensors. Their libraries write only what is whole in memory, so these stream."""

import io
import json
import math
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, BinaryIO, TypeAlias

import numpy as np

from tensortable._disks import temporary_file
from tensortable._files import checksums
from tensortable._files.layout import Layout
from tensortable._files.safetensors import DTYPES
from tensortable._files.tensor_checkpoints import text_name
from tensortable._files.writers.contents import Contents
from tensortable_core.arrays import Shape, raw_bytes
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings

# numpy refuses to load a header of 10,000 bytes.
_MAX_NPY_HEADER = 9_900
_PACKED = "a type with nulls"
_Tensor: TypeAlias = tuple[DType, Shape]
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
    # Other programs would not know the two tensors that hold a checkpoint's strings.
    if not contents.layout.progress:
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
    layout, columns = contents.layout, contents.layout.columns
    tensors: dict[str, _Tensor] = {}
    # The widest first, which keeps every tensor aligned.
    for column in sorted(columns, key=lambda column: -column.dtype.numpy.itemsize):
        dtype = DType.INT64 if column.dtype.is_string else column.dtype
        tensors[column.name] = dtype, (contents.rows, *column.shape)
    with ExitStack() as stack:
        # The size of a column's text is known only at the end, so the text goes last.
        texts = {
            column.name: stack.enter_context(temporary_file())
            for column in columns
            if column.dtype.is_string
        }

        def header_with(size_of: Callable[[IO[bytes]], int]) -> tuple[bytes, dict[str, int]]:
            more = {text_name(n, layout): (DType.UINT8, (size_of(it),)) for n, it in texts.items()}
            return _header(layout, tensors | more)

        header, starts = header_with(lambda text: 10**18)
        file.write(start := len(header).to_bytes(8, "little") + header)
        for arrays in contents.parts:
            for column, array in zip(columns, arrays, strict=True):
                if isinstance(array, Strings):
                    texts[column.name].write(raw_bytes(array.data))
                numbers = array.lengths if isinstance(array, Strings) else array
                if len(columns) > 1:
                    file.seek(len(start) + starts[column.name])
                file.write(raw_bytes(numbers))
                starts[column.name] += numbers.nbytes
        if texts:
            file.seek(8)
            file.write(header_with(lambda text: text.tell())[0].ljust(len(header)))
        if len(columns) > 1 or texts:
            file.seek(0, io.SEEK_END)
        for text in texts.values():
            text.seek(0)
            shutil.copyfileobj(text, file)
    if layout.progress:
        checksums.fill_in(file)


def _header(layout: Layout, tensors: dict[str, _Tensor]) -> tuple[bytes, dict[str, int]]:
    """The header for these tensors, laid end to end, and where each starts."""
    header: dict[str, object] = {_SAFETENSORS_METADATA: layout.to_metadata()}
    starts, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        starts[name], end = end, end + math.prod(shape) * dtype.numpy.itemsize
        offsets = (starts[name], end)
        header[name] = {"dtype": _SAFETENSORS_NAMES[dtype], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    return text + b" " * (-len(text) % 8), starts
