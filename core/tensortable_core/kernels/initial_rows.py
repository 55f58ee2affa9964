"""Initial rows. Models rely on the rows that were never stored, so this can never change.

It uses only operations that every processor rounds alike, which log and cos are not.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Indices, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.initializers import Normal, Uniform
from tensortable_core.kernels.columns import Readable
from tensortable_core.kernels.index import Tags
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import take_rows
from tensortable_core.spec import Spec

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_ELEMENTS = 1 << 14
_QUANTILES = 1 << 14


def is_random(spec: Spec) -> bool:
    return isinstance(spec.initializer, Normal | Uniform)


def initial_rows(spec: Spec, keys: Array) -> Numbers:
    """Makes the initial row of each flat key, which is zeros unless the initializer is random."""
    field, initializer = spec.fields[0], spec.initializer
    rows = np.zeros((len(keys), field.width), field.dtype.numpy)
    if isinstance(initializer, Normal | Uniform) and rows.size:
        seed = _scrambled(np.array([initializer.seed], np.uint64) + _GOLDEN)[0]
        tags = KeyBatch(keys, seed).tags
        height = max(_BLOCK_ELEMENTS // field.width, 1)
        for left in range(0, field.width, _BLOCK_ELEMENTS):
            right = min(left + _BLOCK_ELEMENTS, field.width)
            counters = np.arange(left + 1, right + 1, dtype=np.uint64) * _GOLDEN + seed
            for top in range(0, len(rows), height):
                bits = _scrambled(tags[top : top + height, None] + counters)
                values = _drawn(initializer, bits, field.dtype)
                rows[top : top + height, left:right] = values.astype(spec.working_dtype.numpy)
    return rows.reshape(len(keys), *field.shape)


def random_words(seeds: tuple[int, ...], count: int) -> Tags:
    """Random 64-bit words that depend only on the seeds, each of which fits in 64 bits."""
    state = np.zeros(1, np.uint64)
    for seed in seeds:
        state = _scrambled(state + np.uint64(seed) + _GOLDEN)
    return _scrambled(np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN + state)


def _scrambled(bits: Tags) -> Tags:
    """SplitMix64's output function, in place."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def _drawn(initializer: Normal | Uniform, bits: Tags, dtype: DType) -> Numbers:
    """Turns random bits into values of the initializer's distribution."""
    values: Numbers = (bits >> np.uint64(11)).view(np.int64) * 2.0**-53
    if isinstance(initializer, Uniform):
        values *= initializer.high - initializer.low
        values += initializer.low
        return values.clip(*_inner_bounds(initializer, dtype), out=values)
    quantiles, slopes = _normal_quantiles()
    values *= _QUANTILES
    below = values.astype(np.int64)
    values -= below
    values *= slopes.take(below)
    values += quantiles.take(below)
    values *= initializer.std
    return values


def _inner_bounds(uniform: Uniform, dtype: DType) -> tuple[float, float]:
    """The least and the most that the dtype has in the range, so that rounding stays inside."""
    number: Any = dtype.numpy.type
    least, most = number(uniform.low), number(uniform.high)
    if float(least) < uniform.low:
        least = np.nextafter(least, number(np.inf))
    if float(most) >= uniform.high:
        most = np.nextafter(most, number(-np.inf))
    return float(least), float(most)


@cache
def _normal_quantiles() -> tuple[Numbers, Numbers]:
    from statistics import NormalDist

    chances = (np.arange(_QUANTILES + 1) + 0.5) / (_QUANTILES + 1)
    exact = np.array(list(map(NormalDist().inv_cdf, chances.tolist())))
    # Rounded, so that the last bit of a platform's log() does not show.
    quantiles = np.rint(exact * 2.0**20) * 2.0**-20
    return quantiles, np.diff(quantiles)


class ColumnWithInitialRows:
    """A view for reading, in which row ~i is the initial row of keys[i]."""

    def __init__(self, spec: Spec, column: Readable, keys: Array) -> None:
        self.field = column.field
        self._spec, self._column, self._keys = spec, column, keys

    def take(self, rows: Indices) -> Numbers:
        values, missing = self._column.take(rows), (rows < 0).nonzero()[0]
        assert isinstance(values, np.ndarray)
        if len(missing):
            # Taking strings costs all that they are taken from, so only the part in use.
            positions = ~rows.take(missing)
            first, last = int(positions.min()), int(positions.max())
            keys = take_rows(self._keys[first : last + 1], positions - first)
            values[missing] = initial_rows(self._spec, keys)
        return values
