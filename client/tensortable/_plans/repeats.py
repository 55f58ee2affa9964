"""A read that is made again with other keys of the same dtype and shape, as ready-made bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortable._plans.reads import Read
from tensortable._plans.target import Reach
from tensortable_core.arrays import Numbers, Shape
from tensortable_core.limits import MIB
from tensortable_core.wire.repeats import start_of, start_of_answer

# Up to here an answer is one part, and past it, copying is all that counts.
_MAX_BYTES = MIB + MIB // 2


@dataclass(slots=True)
class Repeat:
    reach: Reach
    request_start: bytes
    answer_start: bytes
    answer_bytes: int
    dtype: np.dtype[Any]
    shape: Shape

    @staticmethod
    def of(reach: Reach, read: Read, keys: Numbers) -> Repeat | None:
        """None unless the keys went as they were, and the answer is one small array of numbers."""
        *_, (last, *_) = read.request.arrays.values()
        is_small = 0 < read.count * max(reach.spec.row_bytes, keys.itemsize) <= _MAX_BYTES
        if not (last is keys and is_small and reach.spec.is_plain_numbers):
            return None
        ((name, (field,)),) = read.columns.items()
        dtype, flat = field.dtype.numpy, (read.count, *field.shape)
        answer_start = start_of_answer(read.method.response, name, dtype, flat)
        answer_bytes = len(answer_start) + math.prod(flat) * dtype.itemsize
        request_start = start_of(read.request, read.method.path)
        return Repeat(
            reach, request_start, answer_start, answer_bytes, dtype, read.shape + field.shape
        )

    def rows_in(self, frame: bytes) -> Numbers | None:
        """None if it is not the usual answer."""
        if len(frame) != self.answer_bytes or not frame.startswith(self.answer_start):
            return None
        return np.ndarray(self.shape, self.dtype, frame, len(self.answer_start)).copy()
