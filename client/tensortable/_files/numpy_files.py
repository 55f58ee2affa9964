""".npy and .npz. numpy reads the headers, and nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, BinaryIO, TypeAlias, cast

import numpy as np

from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._files.tensors import Stored, chosen_matrix, read_by_columns, read_by_rows
from tensortable_core.arrays import Array, Shape
from tensortable_core.dtypes import DType, parse_dtype
from tensortable_core.errors import InvalidArgumentError, TensorTableError, quoted
from tensortable_core.limits import MAX_ROW_BYTES

# Opens an .npy file at its start. The argument says whether it will seek.
_Opener: TypeAlias = Callable[[bool], AbstractContextManager[BinaryIO]]


def read_npy(source: Source, options: Options) -> Rows:
    stored = _stored(source, lambda seeks: source.open(seekable=seeks), source.size)
    return chosen_matrix(source, {"": stored}, options)


def read_npz(source: Source, options: Options) -> Rows:
    return chosen_matrix(source, npz_tensors(source), options)


def npz_tensors(source: Source) -> dict[str, Stored]:
    with _archive(source) as archive:
        members = archive.infolist()
        if any(member.filename.endswith("data.pkl") for member in members):
            raise source.error(
                "it is a PyTorch checkpoint, and nothing is ever unpickled; save it as safetensors"
            )
        tensors = {}
        for member in members:
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                if name in tensors:
                    raise source.error(f"it has two arrays named {quoted(name)}")
                origin = Origin(f"{source.label}, tensor {quoted(name)}")
                with archive.open(member) as file:
                    header = _header(origin, file, member.file_size)
                tensors[name] = _described(origin, partial(_member, source, member), *header)
    if members and not tensors:
        raise source.error("it is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    return tensors


def _stored(origin: Origin, opener: _Opener, size: int | None) -> Stored:
    with opener(False) as file:
        return _described(origin, opener, *_header(origin, file, size))


def _described(
    origin: Origin, opener: _Opener, shape: Shape, is_fortran: bool, dtype: np.dtype[Any]
) -> Stored:
    by_columns = is_fortran and len(shape) > 1 and math.prod(shape) * dtype.itemsize > 0

    def parts() -> Iterator[Array]:
        with opener(by_columns) as file:
            _header(origin, file, None)
            yield from (read_by_columns if by_columns else read_by_rows)(origin, file, dtype, shape)
            # Reading to the end is also what checks a zip's or gzip's checksum.
            if file.read(1):
                raise _more_follows(origin)

    return Stored(_table_dtype(dtype, shape), shape, parts)


def _header(origin: Origin, file: Any, size: int | None) -> tuple[Shape, bool, np.dtype[Any]]:
    npy: Any = np.lib.format
    try:
        major, _ = npy.read_magic(file)
        if major not in (1, 2, 3):
            raise ValueError(f"its version is {major}")
        with warnings.catch_warnings(action="ignore"):
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        if dtype.shape or any(type(length) is not int or length < 0 for length in shape):
            raise ValueError(f"its shape is {shape} of {dtype}")
    except (TensorTableError, zipfile.BadZipFile, zlib.error):
        raise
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


def _table_dtype(dtype: np.dtype[Any], shape: Shape) -> DType | str:
    if dtype.hasobject:
        return "pickled objects, which are never loaded"
    if dtype.kind == "V" and not dtype.names:
        return f"raw {dtype.itemsize}-byte elements; for bfloat16, use safetensors"
    if dtype.kind in "SU" and not 0 < dtype.itemsize <= MAX_ROW_BYTES // (
        math.prod(shape[1:]) or 1
    ):
        return f"strings of {dtype.itemsize:,} bytes"
    try:
        return parse_dtype(dtype, "the dtype")
    except InvalidArgumentError:
        return quoted(str(dtype))


@contextlib.contextmanager
def _archive(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        with source.open(seekable=True) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError) as error:
        problem = f"it is cut short, damaged or not an .npz: {quoted(str(error), 200)}"
        raise source.error(problem) from None


@contextlib.contextmanager
def _member(source: Source, member: zipfile.ZipInfo, seeks: bool) -> Iterator[BinaryIO]:
    with _archive(source) as archive, archive.open(member) as opened:
        file = cast("BinaryIO", opened)
        if not seeks:
            yield file
            return
        # A zip member seeks by reading from its start again.
        with Source.of_stream(file, source.label) as copy, copy.open() as unpacked:
            yield unpacked
