"""Reads .npy and .npz. numpy parses the headers, and nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tensors import Tensor, read_by_columns, read_by_rows
from tensortable_core.arrays import Array, Shape
from tensortable_core.dtypes import DType, parse_dtype
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.limits import KIB, MAX_ROW_BYTES, format_bytes

# This is room for the names of a record's fields. numpy's own limit is 10,000 bytes.
_MAX_HEADER_BYTES = 256 * KIB
# Opens an .npy file at its start. The argument says whether the reader will seek.
_Opener: TypeAlias = Callable[[bool], contextlib.AbstractContextManager[Any]]


def npy_tensors(source: Source) -> dict[str, Tensor]:
    """Returns the file's one array, under the name ""."""
    return {"": _tensor(source, lambda seeks: source.open(seekable=seeks), source.size)}


def npz_tensors(source: Source) -> dict[str, Tensor]:
    """Returns the arrays by name, or refuses a zip that is no .npz."""
    with _unzipping(source):
        archive = zipfile.ZipFile(source.cleanup.enter_context(source.open(seekable=True)))
    names, tensors = archive.namelist(), {}
    if any(name.endswith("data.pkl") for name in names):
        raise source.error(
            "it is a PyTorch checkpoint, and nothing is ever unpickled; save it as safetensors"
        )
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) != member.filename:
            if name in tensors:
                raise source.error(f"it has two arrays named {quoted(name)}")
            origin = Origin(f"{source.label}, tensor {quoted(name)}")
            opener = partial(_open_member, source, archive, member)
            tensors[name] = _tensor(origin, opener, member.file_size)
    if any(name.startswith("xl/") or name == "mimetype" for name in names):
        raise source.error("it is a spreadsheet; save it as CSV")
    if names and not tensors:
        raise source.error(f"it is a zip of several files, {quoted(names[:8], 300)}; unpack one")
    return tensors


def _tensor(origin: Origin, opener: _Opener, size: int | None) -> Tensor:
    with opener(False) as file:
        shape, is_fortran, dtype = read_header(origin, file, size)
    by_columns = is_fortran and len(shape) > 1 and math.prod(shape) * dtype.itemsize > 0

    def parts(step: int) -> Iterator[Array]:
        with opener(by_columns) as file:
            found = None
            if by_columns:
                found = file.seek(0, io.SEEK_END)
                file.seek(0)
            read_header(origin, file, found)
            read = read_by_columns if by_columns else read_by_rows
            yield from read(origin, file, dtype, shape, step)
            # Reading to the end is also what checks a zip's or gzip's checksum.
            if file.read(1):
                raise _more_follows(origin)

    return Tensor(table_dtype(dtype, shape[1:]), shape, dtype.itemsize, parts)


def read_header(origin: Origin, file: Any, size: int | None) -> tuple[Shape, bool, np.dtype[Any]]:
    """Returns the shape, whether the order is Fortran's, and the dtype. `size` is the file's."""
    start = file.read(8)
    length = int.from_bytes(file.read(2 if start[6:7] == b"\1" else 4), "little")
    if not start.startswith((b"\x93NUMPY\1", b"\x93NUMPY\2", b"\x93NUMPY\3")):
        raise origin.error(f"it has no valid .npy header: it starts with {quoted(start)}")
    if length > _MAX_HEADER_BYTES:
        raise origin.error(f"its .npy header is longer than {format_bytes(_MAX_HEADER_BYTES)}")
    text = file.read(length)
    try:
        if start[6] == 3:
            # numpy's public function takes only the Latin-1 of version 2.
            text = text.decode().encode("ascii", "backslashreplace")
        header = io.BytesIO(len(text).to_bytes(4, "little") + text)
        with warnings.catch_warnings(action="ignore"):
            npy: Any = np.lib.format
            shape, is_fortran, dtype = npy.read_array_header_2_0(header, len(text))
        if dtype.shape or any(type(length) is not int or length < 0 for length in shape):
            raise ValueError(f"its shape is {shape} of {dtype}")
    except Exception as error:  # The header is Python source, whose parser has many errors.
        raise origin.error(f"it has no valid .npy header: {quoted(str(error), 200)}") from None
    if size is not None and not dtype.hasobject:
        needed, found = math.prod(shape) * dtype.itemsize, size - file.tell()
        if found < needed:
            raise origin.error(
                f"it is cut short: {shape} of {dtype} takes {needed:,} bytes, and it has {found:,}"
            )
        if found > needed:
            raise _more_follows(origin)
    return shape, is_fortran, dtype


def _more_follows(origin: Origin) -> Exception:
    return origin.error("more follows the array that its header describes; save one to a file")


def table_dtype(dtype: np.dtype[Any], row_shape: Shape) -> DType | str:
    """Returns our dtype for numpy's, or words for one that no table can hold."""
    if dtype.hasobject:
        return "pickled objects, which are never loaded"
    if dtype.kind == "V" and not dtype.names:
        return f"raw {dtype.itemsize}-byte elements; for bfloat16, use safetensors"
    if dtype.kind in "SU" and not 0 < dtype.itemsize * (math.prod(row_shape) or 1) <= MAX_ROW_BYTES:
        return f"strings of {dtype.itemsize:,} bytes"
    try:
        return parse_dtype(dtype, "the dtype")
    except InvalidArgumentError:
        return quoted(str(dtype))


@contextlib.contextmanager
def _unzipping(source: Source) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError) as error:
        problem = f"it is cut short, damaged or not an .npz: {quoted(str(error), 200)}"
        raise source.error(problem) from None


@contextlib.contextmanager
def _open_member(
    source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo, seeks: bool
) -> Iterator[Any]:
    with _unzipping(source), contextlib.ExitStack() as files:
        file: Any = files.enter_context(archive.open(member))
        if seeks:
            # A zip member seeks by reading from its start again, so it is copied.
            file = files.enter_context(
                files.enter_context(Source.of_stream(file, source.label)).open()
            )
        yield file
