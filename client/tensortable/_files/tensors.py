"""Reads arrays that lie in a file. They are not mapped, as mapped pages count as resident."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from tensortable._arrays.inputs import to_natural
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.kernels.matrix import matrix_spec
from tensortable_core.limits import MIB, PART_BYTES

_PART_BYTES = 3 * PART_BYTES
_PIECE_BYTES = 32 * MIB
_BAND_BYTES = 128 * MIB
_MOST_LISTED = 20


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


def read_by_columns(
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
    if wanted is not None:
        raise origin.error(f"it has no tensor {quoted(wanted, 200)}; it has {listed}")
    if all(len(stored.shape) < 2 for stored in tensors.values()):
        raise origin.error(f"none of its tensors has two or more dimensions: {listed}")
    raise origin.error(
        f"it has {len(names):,} tensors; choose one with {origin.option('tensor')}: {listed}"
    )
