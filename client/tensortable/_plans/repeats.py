"""A read that is made again with other keys of the same dtype, as ready-made bytes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensortable._plans.reads import Read
from tensortable._plans.target import Reach, Target
from tensortable_core.arrays import Numbers, Shape
from tensortable_core.limits import MAX_RANK, MIB
from tensortable_core.wire import methods
from tensortable_core.wire.codec import encode, tag_of
from tensortable_core.wire.frames import start_of_frame
from tensortable_core.wire.repeats import start_of_answer, start_of_array, start_of_step, without

# Up to here an answer is one part, and past it, copying is all that counts.
_MAX_BYTES = MIB + MIB // 2
_MAX_REMEMBERED = 256


def variant_of(default: Any) -> Hashable:
    """For a find. A float goes as text, or -0.0 would pass for 0.0."""
    if type(default) is int:
        return default
    return repr(default) if default is None or type(default) is float else None


@dataclass(slots=True)
class Repeat:
    """For keys of one shape."""

    reach: Reach
    # Each is followed by the numbers: alone in a frame, as a step of a batch, and in the answer.
    request_start: bytes
    step_start: bytes
    answer_start: bytes
    answer_bytes: int
    dtype: np.dtype[Any]
    shape: Shape

    def rows_in(self, frame: bytes) -> Numbers | None:
        """None if it is not the usual answer."""
        if len(frame) != self.answer_bytes or not frame.startswith(self.answer_start):
            return None
        return np.ndarray(self.shape, self.dtype, frame, len(self.answer_start)).copy()


@dataclass(slots=True)
class _Pattern:
    """For keys of any shape."""

    method: methods.Method[Any, Any]
    # The request up to its keys.
    opening: bytes
    keys_tag: int
    answer_tag: int
    by_shape: dict[Shape, Repeat | None] = field(default_factory=dict)

    @staticmethod
    def of(reach: Reach, read: Read, keys: Numbers) -> _Pattern | None:
        """None unless the keys went as they were, and the answer is one array of numbers."""
        *_, (keys_field, (last, *_)) = read.request.arrays.items()
        is_unchanged = keys.dtype.kind in "iu" and last.dtype == keys.dtype
        if not (is_unchanged and reach.spec.is_plain_numbers):
            return None
        opening = b"".join(encode(without(read.request, keys_field)))
        method, (answer_field,) = read.method, read.columns
        tags = tag_of(method.request, keys_field), tag_of(method.response, answer_field)
        return _Pattern(method, opening, *tags)

    def repeat(self, reach: Reach, keys: Numbers) -> Repeat | None:
        nbytes = keys.size * max(reach.spec.row_bytes, keys.itemsize)
        if not 0 < nbytes <= _MAX_BYTES or keys.ndim > MAX_RANK:
            return None
        method, (column,) = self.method, reach.spec.fields
        start = self.opening + start_of_array(self.keys_tag, keys.dtype, keys.shape)
        size, dtype, flat = len(start) + keys.nbytes, column.dtype.numpy, (keys.size, *column.shape)
        answer_start = start_of_answer(self.answer_tag, dtype, flat)
        return Repeat(
            reach,
            start_of_frame(size, last=True, method=method.path) + start,
            start_of_step(methods.STEP_FIELDS[method], size) + start,
            answer_start,
            len(answer_start) + math.prod(flat) * dtype.itemsize,
            dtype,
            keys.shape + column.shape,
        )


class Repeats:
    """One handle's. Reads of equal variants, if not None, differ in their keys alone."""

    def __init__(self) -> None:
        self._patterns: dict[tuple[Hashable, object], tuple[Reach, _Pattern | None]] = {}

    def __reduce__(self) -> tuple[type[Repeats], tuple[()]]:
        return Repeats, ()

    def find(self, target: Target, variant: Hashable, keys: Any) -> Repeat | None:
        if type(keys) is not np.ndarray or not (known := self._patterns.get((variant, keys.dtype))):
            return None
        reach, pattern = known
        if pattern is None or target.is_closed:
            return None
        # Each `size` or `info` gives the target a new one, which mostly leads the same way.
        if reach is not target.reach and reach.read_ref != target.reach.read_ref:
            return None
        if (repeat := pattern.by_shape.get(keys.shape)) is None:
            if len(pattern.by_shape) >= _MAX_REMEMBERED:
                pattern.by_shape = {}
            repeat = pattern.by_shape[keys.shape] = pattern.repeat(reach, keys)
        return repeat

    def learn(self, reach: Reach, variant: Hashable, keys: Any, read: Read) -> None:
        # No keys go as any dtype, so they show nothing.
        if variant is None or type(keys) is not np.ndarray or not keys.size:
            return
        known = self._patterns.get((variant, keys.dtype))
        if known is None or known[0] is not reach:
            if len(self._patterns) >= _MAX_REMEMBERED:
                self._patterns = {}
            self._patterns[variant, keys.dtype] = reach, _Pattern.of(reach, read, keys)
