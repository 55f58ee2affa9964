"""Rows of floats in FBGEMM's row-wise layouts. Stored copies rely on them, so they never change."""

from __future__ import annotations

from enum import Enum

import numpy as np

from tensortable_core.arrays import Mask, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field

# Rows are expanded this many elements at a time, so that the temporaries stay in cache.
_BLOCK_ELEMENTS = 1 << 15
# FBGEMM adds this to a row's range, so that a constant row divides by no zero.
_INT8_EPSILON = np.float32(1e-8)


class Quantization(Enum):
    """How a static copy stores its rows. Its value is its number in resource.proto.

    A row of integers is its codes, then a scale and a bias. An element is code * scale + bias.
    """

    INT8 = 1
    INT4 = 2
    FLOAT16 = 3

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def top_code(self) -> int:
        return 255 if self is Quantization.INT8 else 15

    def stored_field(self, field: Field) -> Field:
        """The column that holds a field's rows."""
        if self is Quantization.FLOAT16:
            return Field("", DType.FLOAT16, field.shape)
        nbytes = field.width + 8 if self is Quantization.INT8 else (field.width + 1) // 2 + 4
        return Field("", DType.UINT8, (nbytes,))

    def quantize(self, rows: Numbers, field: Field) -> Numbers:
        """The stored form of rows of any floats. is_finite() says which of them it can hold."""
        with np.errstate(all="ignore"):
            if self is Quantization.FLOAT16:
                return rows.astype(np.float32, copy=False).astype(np.float16)
            flat = rows.reshape(len(rows), field.width).astype(np.float32, copy=False)
            return _to_int8(flat) if self is Quantization.INT8 else _to_int4(flat)

    def is_finite(self, stored: Numbers) -> Mask:
        """Whether each stored row stands for finite numbers, whatever its codes are."""
        if self is Quantization.FLOAT16:
            return np.asarray(np.isfinite(stored).all(axis=tuple(range(1, stored.ndim))))
        scales, biases = self.scales_and_biases(stored)
        with np.errstate(all="ignore"):
            tops = scales[:, 0].astype(np.float64) * self.top_code + biases[:, 0]
            return np.asarray(np.isfinite(tops.astype(np.float32)))

    def dequantize(self, stored: Numbers, field: Field) -> Numbers:
        """The float32 rows that stored ones stand for."""
        if self is Quantization.FLOAT16:
            return stored.astype(np.float32)
        rows = np.empty((len(stored), field.width), np.float32)
        # FBGEMM rounds once, in a fused multiply-add. These dtypes hold each product exactly.
        exact = np.float64 if self is Quantization.INT8 else np.float32
        step = max(_BLOCK_ELEMENTS // field.width, 1)
        for start in range(0, len(stored), step):
            block = stored[start : start + step]
            scales, biases = self.scales_and_biases(block)
            values: Numbers = self.codes(block, field).astype(exact)
            values *= scales.astype(exact, copy=False)
            values += biases.astype(exact, copy=False)
            rows[start : start + step] = values
        return rows.reshape(len(stored), *field.shape)

    def codes(self, stored: Numbers, field: Field) -> Numbers:
        """The codes of rows of integers, one to a byte."""
        if self is Quantization.INT8:
            return stored[:, : field.width]
        pairs = stored[:, :-4].astype("<u2")
        pairs |= pairs << 4
        pairs &= 0x0F0F
        return pairs.view(np.uint8)[:, : field.width]

    def scales_and_biases(self, stored: Numbers) -> tuple[Numbers, Numbers]:
        """Those of rows of integers, each as a float32 matrix of one column."""
        both = (
            stored[:, -8:].view("<f4") if self is Quantization.INT8 else stored[:, -4:].view("<f2")
        )
        return both[:, :1].astype(np.float32), both[:, 1:].astype(np.float32)


def _to_int8(rows: Numbers) -> Numbers:
    biases = rows.min(axis=1, keepdims=True)
    ranges = rows.max(axis=1, keepdims=True) - biases
    codes = np.rint((rows - biases) * (np.float32(255) / (ranges + _INT8_EPSILON)))
    ends = np.hstack([ranges / np.float32(255), biases]).astype("<f4")
    return np.hstack([codes.astype(np.uint8), ends.view(np.uint8)])


def _to_int4(rows: Numbers) -> Numbers:
    # The codes are chosen for the scale and the bias as float16 has rounded them.
    biases = rows.min(axis=1, keepdims=True).astype(np.float16).astype(np.float32)
    ranges = rows.max(axis=1, keepdims=True) - biases
    scales = (ranges / np.float32(15)).astype(np.float16).astype(np.float32)
    scales[scales == 0] = 1
    codes = np.rint((rows - biases) * (np.float32(1) / scales)).clip(0, 15).astype(np.uint8)
    pairs = codes[:, ::2].copy()
    pairs[:, : rows.shape[1] // 2] |= codes[:, 1::2] << 4
    return np.hstack([pairs, np.hstack([scales, biases]).astype("<f2").view(np.uint8)])
