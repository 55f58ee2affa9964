"""The answer of a read that was given `out=`, which goes straight into the user's array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortable._arrays.sources import as_numpy, is_tensor
from tensortable_core.arrays import Numbers, Shape
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.reads import Read
from tensortable_core.parameters import bad_argument
from tensortable_core.wire.fields import malformed


class OutAnswer:
    """Checks `out` against a read, and then copies each part of the answer into it."""

    array_count = 1

    def __init__(
        self, read: Read, shape: Shape, count: int, out: Any, inputs: Sequence[Any]
    ) -> None:
        if not read.spec.is_plain_numbers:
            raise InvalidArgumentError(
                f"out needs rows of numbers; this is a {read.spec}", Reason.BAD_DTYPE
            )
        (field,) = read.fields
        array = _writable(out)
        if array.dtype != field.dtype.numpy:
            raise InvalidArgumentError(
                f"out must have the dtype {field.dtype}; got {array.dtype}", Reason.BAD_DTYPE
            )
        if array.shape != shape + field.shape:
            raise InvalidArgumentError(
                f"out must have the shape {shape + field.shape}; got {array.shape}",
                Reason.BAD_SHAPE,
            )
        self._rows = array.reshape(count, *field.shape)
        if array.size and not np.may_share_memory(self._rows, array):
            raise InvalidArgumentError(
                "out's rows must be evenly spaced in memory; give a contiguous array",
                Reason.BAD_ARGUMENT,
            )
        # A retry would send the keys again, after rows had overwritten them.
        if any(isinstance(each, np.ndarray) and np.shares_memory(each, array) for each in inputs):
            raise InvalidArgumentError(
                "out must not share memory with the call's other arrays", Reason.BAD_ARGUMENT
            )
        self._out, self._filled = out, 0

    def add(self, arrays: list[Any], *, is_new: bool = False) -> None:
        start, self._filled = self._filled, self._filled + len(arrays[0])
        if self._filled <= len(self._rows):
            self._rows[start : self._filled] = arrays[0]

    def result(self) -> list[Any]:
        if self._filled != len(self._rows):
            raise malformed(f"the answer does not have the {len(self._rows):,} rows asked for")
        return [self._out]


def _writable(out: Any) -> Numbers:
    """A numpy array of the same memory as `out`."""
    # Other libraries may give numpy a copy, and the rows would then be lost.
    if not (isinstance(out, np.ndarray) or is_tensor(out)):
        raise bad_argument("out", "a numpy array or a torch tensor", out)
    array = as_numpy(out, "out")
    if not array.flags.writeable or _may_overlap_itself(array):
        raise InvalidArgumentError(
            "out must be writable, and not broadcast or overlapping", Reason.BAD_ARGUMENT
        )
    if getattr(out, "requires_grad", False):
        raise InvalidArgumentError("out must not require a gradient", Reason.BAD_ARGUMENT)
    return array


def _may_overlap_itself(array: Numbers) -> bool:
    """Whether a step along some axis is shorter than all that the finer axes span."""
    if array.flags.c_contiguous:
        return False
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False
