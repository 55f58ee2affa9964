"""Reads the arrays in a file, and the .npy and .npz formats. Nothing is mapped or unpickled.

Mapped pages would count as resident memory.
"""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from tensortable._arrays.inputs import to_natural
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.dtypes import DType, parse_dtype
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.kernels.matrix import matrix_spec
from tensortable_core.limits import KIB, MAX_ROW_BYTES, MIB, PART_BYTES, format_bytes

_PART_BYTES = 3 * PART_BYTES
_PIECE_BYTES = 32 * MIB
_BAND_BYTES = 128 * MIB
_MOST_LISTED = 20
_FIELDS = "named fields"
# This is room for the names of a record's fields. numpy's own limit is 10,000 bytes.
_MAX_HEADER_BYTES = 256 * KIB
_MORE_FOLLOWS = "more follows the array that its header describes; save one to a file"


@dataclass(frozen=True)
class Tensor:
    """An array in a file."""

    # A str says what it is instead, where no table can hold it.
    dtype: DType | str
    shape: Shape
    item_bytes: int
    # Reads from the start, with the given number of rows in each part.
    parts: Callable[[int], Iterator[Array]]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.item_bytes


def chosen_matrix(origin: Origin, tensors: Mapping[str, Tensor], options: Options) -> Rows:
    """Reads the tensor that is chosen, or the only one, as an embedding."""
    options.allow_only(origin, "a matrix", *(() if "" in tensors else ("tensor",)))
    name = _choose(origin, tensors, options.tensor)
    stored, place = tensors[name], f"tensor {quoted(name)}" if name else None
    if isinstance(stored.dtype, str):
        raise origin.error(f"a matrix cannot hold {stored.dtype}", place)
    try:
        spec = matrix_spec(stored.dtype, stored.shape, mutable=options.mutable)
    except InvalidArgumentError as error:
        raise origin.error(str(error), place) from None
    step = max(_PART_BYTES // stored.row_bytes if stored.row_bytes else stored.shape[0], 1)
    return Rows(spec, lambda: ([part] for part in stored.parts(step)), may_be_empty=True)


def read_by_rows(
    origin: Origin, file: BinaryIO, dtype: np.dtype[Any], shape: Shape, step: int
) -> Iterator[Array]:
    """Yields `step` rows at a time of an array in C order, from the file's position."""
    count, *row_shape = shape
    for start in range(0, count or 1, step):
        part_shape = (min(step, count - start), *row_shape)
        size, pieces = math.prod(part_shape) * dtype.itemsize, []
        # A compressed file may claim rows that it lacks, so memory is taken as the bytes arrive.
        for done in range(0, size or 1, _PIECE_BYTES):
            pieces.append(np.empty(min(size - done, _PIECE_BYTES), np.uint8))
            _fill(origin, file, pieces[-1])
        data = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        yield _native(origin, np.ndarray(part_shape, dtype, data))


def _read_by_columns(
    origin: Origin, file: BinaryIO, dtype: np.dtype[Any], shape: Shape, step: int
) -> Iterator[Array]:
    """Does as `read_by_rows` does, for an array in Fortran order that is not empty."""
    first_byte, count, width = file.tell(), shape[0], math.prod(shape[1:])
    band_rows = min(max(_BAND_BYTES // (step * width * dtype.itemsize), 1) * step, count)
    band = np.empty((width, band_rows), dtype)
    for start in range(0, count, band_rows):
        columns = band[:, : count - start]
        if band_rows == count:
            _fill(origin, file, band)
        else:
            for number, column in enumerate(columns):
                file.seek(first_byte + (number * count + start) * dtype.itemsize)
                _fill(origin, file, column)
        for row in range(0, columns.shape[1], step):
            part = columns[:, row : row + step].reshape((*shape[:0:-1], -1))
            yield _native(origin, part.T.copy())


def _fill(origin: Origin, file: Any, array: Numbers) -> None:
    if array.nbytes and file.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
        raise origin.error("it is cut short: it ends before all the rows that its header promises")


def _native(origin: Origin, part: Numbers) -> Array:
    part = part if part.dtype.isnative else part.astype(part.dtype.newbyteorder("="))
    try:
        return to_natural(part, "matrix") if part.dtype.kind in "SU" else part
    except ValueError as error:
        raise origin.error(str(error)) from None


def _choose(origin: Origin, tensors: Mapping[str, Tensor], wanted: str | None) -> str:
    if not tensors:
        raise origin.error("it holds no tensor")
    if wanted is None and len(tensors) == 1:
        return next(iter(tensors))
    if wanted is not None and wanted in tensors:
        return wanted

    def rank(name: str) -> tuple[bool, bool, int]:
        shape = tensors[name].shape
        return (wanted or "") not in name, len(shape) < 2, -shape[0] if shape else 0

    names = sorted(tensors, key=rank)
    listed = ", ".join(
        f"{quoted(name, 200)} ({tensors[name].dtype}, {list(tensors[name].shape)})"
        for name in names[:_MOST_LISTED]
    )
    if len(names) > _MOST_LISTED:
        listed += f" and {len(names) - _MOST_LISTED:,} more"
    problem = f"it has {len(names):,} tensors; choose one with {origin.option('tensor')}:"
    if wanted is not None:
        problem = f"it has no tensor {quoted(wanted, 200)}; it has"
    elif all(len(stored.shape) < 2 for stored in tensors.values()):
        problem = "none of its tensors has two or more dimensions:"
    raise origin.error(f"{problem} {listed}")


def npy_tensors(source: Source) -> dict[str, Tensor]:
    """Returns the file's one array, under the name ""."""
    with source.open() as file:
        shape, is_fortran, dtype = read_header(source, file)
    by_columns = is_fortran and len(shape) > 1 and math.prod(shape) * dtype.itemsize > 0
    read = _read_by_columns if by_columns else read_by_rows

    def parts(step: int) -> Iterator[Array]:
        with source.open(seekable=by_columns) as file:
            read_header(source, file)
            yield from read(source, file, dtype, shape, step)
            # Reading to the end is also what checks a zip's or gzip's checksum.
            if file.read(1):
                raise source.error(_MORE_FOLLOWS)

    return {"": Tensor(table_dtype(dtype, shape[1:]), shape, dtype.itemsize, parts)}


def is_structured(tensors: Mapping[str, Tensor]) -> bool:
    return "" in tensors and tensors[""].dtype == _FIELDS


def npz_tensors(source: Source) -> dict[str, Tensor]:
    """Returns the arrays by name, or refuses a zip that is no .npz."""
    members = source.members()
    if any(name.endswith("data.pkl") for name in members):
        advice = "nothing is ever unpickled; save it as safetensors"
        raise source.error(f"it is a PyTorch checkpoint, and {advice}")
    if any(name.startswith("xl/") or name == "mimetype" for name in members):
        raise source.error("it is a spreadsheet; save it as CSV")
    arrays = {name[:-4]: member for name, member in members.items() if name.endswith(".npy")}
    if members and not arrays:
        raise source.error(f"it is a zip of several files, {quoted([*members], 300)}; unpack one")
    return {name: npy_tensors(member)[""] for name, member in arrays.items()}


def read_header(source: Source, file: Any) -> tuple[Shape, bool, np.dtype[Any]]:
    """Returns the shape, whether the order is Fortran's, and the dtype."""
    start = file.read(8)
    length = int.from_bytes(file.read(2 if start[6:7] == b"\1" else 4), "little")
    if not start.startswith((b"\x93NUMPY\1", b"\x93NUMPY\2", b"\x93NUMPY\3")):
        raise source.error(f"it has no valid .npy header: it starts with {quoted(start)}")
    if length > _MAX_HEADER_BYTES:
        raise source.error(f"its .npy header is longer than {format_bytes(_MAX_HEADER_BYTES)}")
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
        raise source.error(f"it has no valid .npy header: {quoted(str(error), 200)}") from None
    if source.size is not None and not dtype.hasobject:
        needed, found = math.prod(shape) * dtype.itemsize, source.size - file.tell()
        if found != needed:
            short = f"it is cut short: {shape} of {dtype} takes {needed:,} bytes, not {found:,}"
            raise source.error(short if found < needed else _MORE_FOLLOWS)
    return shape, is_fortran, dtype


def table_dtype(dtype: np.dtype[Any], row_shape: Shape) -> DType | str:
    """Returns our dtype for numpy's, or words for one that no table can hold."""
    if dtype.hasobject:
        return "pickled objects, which are never loaded"
    if dtype.kind == "V":
        return _FIELDS if dtype.names else "raw bytes; for bfloat16, use safetensors"
    if dtype.kind in "SU" and not 0 < dtype.itemsize * (math.prod(row_shape) or 1) <= MAX_ROW_BYTES:
        return f"strings of {dtype.itemsize:,} bytes"
    try:
        return parse_dtype(dtype, "the dtype")
    except InvalidArgumentError:
        return quoted(str(dtype))
