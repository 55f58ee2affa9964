"""Stochastic rounding of float32 results to 16 bits, so that small steps are not lost.

A result's random bits come from the seed, the write's number, the element's place in its row and
the result itself. The key is left out, because a shard of an embedding does not know its rows' ids.
"""

from __future__ import annotations

import numpy as np

from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType
from tensortable_core.kernels.initial_rows import random_words

# The passes go in blocks that stay in the cache with their temporaries.
_BLOCK_ELEMENTS = 1 << 15
# How many of a float32's last bits each dtype lacks, and its largest number.
_FORMATS = {DType.FLOAT16: (13, 65504.0), DType.BFLOAT16: (16, 255 * 2.0**120)}
_LEAST_NORMAL_FLOAT16 = 2.0**-14
_LEAST_FLOAT16 = 2.0**-24


def rounded_stochastically(rows: Numbers, dtype: DType, seeds: tuple[int, ...]) -> Numbers:
    """Rounds each float32 up or down, with the chances that make the expected result exact."""
    result = np.empty(rows.shape, dtype.numpy)
    if not rows.size:
        return result
    given, rounded = rows.reshape(len(rows), -1), result.reshape(len(rows), -1)
    salts = random_words(seeds, given.shape[1]).astype(np.uint32)
    count = max(_BLOCK_ELEMENTS // len(salts), 1)
    for start in range(0, len(rows), count):
        block = given[start : start + count]
        rounded[start : start + count] = _to_a_neighbour(block, dtype, _draws(block, salts))
    return result


def _draws(values: Numbers, salts: Numbers) -> Numbers:
    """32 random bits for each value. The scrambling is one to one, so they are uniform."""
    bits: Numbers = values.view(np.uint32) ^ salts
    bits *= np.uint32(0x9E3779B1)
    bits ^= bits >> np.uint32(16)
    bits *= np.uint32(0x85EBCA6B)
    return bits


def _to_a_neighbour(values: Numbers, dtype: DType, draws: Numbers) -> Numbers:
    """For each value, one of the two nearest numbers that the dtype has, still as a float32."""
    (dropped, largest), sizes = _FORMATS[dtype], np.abs(values)
    # Random bits added to those that are dropped carry over with just the right chance.
    bits = draws >> np.uint32(32 - dropped)
    bits += values.view(np.uint32)
    bits &= np.uint32((1 << 32) - (1 << dropped))
    result: Numbers = bits.view(np.float32)
    if dtype is DType.FLOAT16 and len(tiny := np.flatnonzero(sizes < _LEAST_NORMAL_FLOAT16)):
        # Its subnormals are evenly spaced, so they drop more bits.
        units = np.floor(sizes.take(tiny) / _LEAST_FLOAT16 + draws.take(tiny) * 2.0**-32)
        result.put(tiny, np.copysign(units * _LEAST_FLOAT16, values.take(tiny)))
    if not sizes.max() <= largest:
        # These are left to round to the nearest, so whether one overflows is not up to chance.
        result = np.where(sizes <= largest, result, values)
    return result
