"""Arithmetic on float rows: clipping to a norm, and combining bags."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial

import numpy as np

from tensortable_core.arrays import Indices, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.columns import NumberColumn
from tensortable_core.limits import KIB

# Rows are gathered and reduced this much at a time, while they are still in cache.
_BLOCK_BYTES = 512 * KIB


class Combiner(Enum):
    """Its value is its number in rows.proto."""

    SUM = 0
    MEAN = 1
    SQRTN = 2
    MAX = 3


def check_max_norm(max_norm: float | None) -> None:
    if max_norm is not None and not max_norm >= 0:
        raise InvalidArgumentError(f"max_norm must be 0 or more; got {max_norm}", Reason.BAD_VALUE)


def clip_norms(rows: Numbers, max_norm: float) -> None:
    """Scales down, in place, each row whose L2 norm is over `max_norm`. Others keep their bits."""
    if not rows.size:
        return
    flat = rows.reshape(len(rows), -1)
    step = max(_BLOCK_BYTES // (8 * flat.shape[1]), 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(flat), step):
            wide = flat[start : start + step].astype(np.float64)
            norms = np.sqrt(np.einsum("ij,ij->i", wide, wide))
            # Squares of float64 can overflow or vanish, which the slower hypot avoids.
            extreme = ~((norms > 1e-150) & (norms < 1e150))
            norms[extreme] = np.hypot.reduce(wide[extreme], axis=1, initial=0)
            over = (norms > max_norm).nonzero()[0]
            flat[start + over] = wide[over] / norms[over, None] * max_norm


def _rectangles(
    offsets: Indices, lengths: Indices, block_rows: int
) -> Iterator[tuple[slice | Indices, Callable[[Numbers], Numbers]]]:
    """Blocks of bags of one length, and what picks their members, a bag to a line.

    A rectangle reduces twice as fast as add.reduceat.
    """
    if len(lengths) and (length := int(lengths[0])) and (lengths == length).all():
        step = max(block_rows // length, 1)
        for start in range(0, len(lengths), step):
            bags = slice(start, start + step)
            yield bags, partial(_lines, length, bags)
        return
    order = lengths.argsort(kind="stable")
    for alike in np.split(order, np.diff(lengths.take(order)).nonzero()[0] + 1):
        length = int(lengths[alike[0]]) if len(alike) else 0
        step = max(block_rows // max(length, 1), 1)
        for start in range(0, len(alike) if length else 0, step):
            block = alike[start : start + step]
            yield block, partial(np.take, indices=offsets.take(block)[:, None] + np.arange(length))


def _lines(length: int, bags: slice, members: Numbers) -> Numbers:
    return members.reshape(-1, length)[bags]


@dataclass(frozen=True)
class Pooling:
    """Combines bags of a column's rows."""

    column: NumberColumn
    combiner: Combiner
    max_norm: float | None

    def pool(self, rows: Indices, offsets: Indices, weights: Numbers | None) -> Numbers:
        """One row for each bag rows[offsets[i]:offsets[i + 1]]. The bags take up all `rows`."""
        field = self.column.field
        working = np.float64 if field.dtype is DType.FLOAT64 else np.float32
        lengths = offsets[1:] - offsets[:-1]
        pooled = np.zeros((len(lengths), field.width), working)
        block_rows = max(_BLOCK_BYTES // max(field.row_bytes, 8), 1)
        with np.errstate(all="ignore"):
            weights = None if weights is None else weights.astype(working, copy=False)
            for bags, members in _rectangles(offsets, lengths, block_rows):
                block_weights = None if weights is None else members(weights)
                pooled[bags] = self._combine(members(rows), block_weights, block_rows)
            return pooled.astype(field.dtype.numpy, copy=False).reshape(len(lengths), *field.shape)

    def _combine(self, rows: Indices, weights: Numbers | None, block_rows: int) -> Numbers:
        """Combines each line of `rows`, however long, `block_rows` members at a time."""
        length = rows.shape[1]
        total = self._reduce(rows, weights, slice(0, block_rows))
        merge = np.maximum if self.combiner is Combiner.MAX else np.add
        for start in range(block_rows, length, block_rows):
            merge(total, self._reduce(rows, weights, slice(start, start + block_rows)), out=total)
        if self.combiner in (Combiner.SUM, Combiner.MAX):
            return total
        is_mean = self.combiner is Combiner.MEAN
        if weights is None:
            total /= length if is_mean else length**0.5
            return total
        wide = weights.astype(np.float64)
        divisors = wide.sum(axis=1) if is_mean else np.sqrt((wide * wide).sum(axis=1))
        total /= divisors[:, None]
        total[divisors == 0] = 0
        return total

    def _reduce(self, rows: Indices, weights: Numbers | None, members: slice) -> Numbers:
        # With the bags side by side, each step of the reduction is one long run of memory. Scalars
        # are left as they are, which keeps numpy's pairwise sum.
        axis = 0 if self.column.field.width > 1 else 1
        rows = rows[:, members].swapaxes(axis, 1)
        values = self.column.take(rows.reshape(-1))
        if values.itemsize < 4:
            values = values.astype(np.float32)
        if self.max_norm is not None:
            clip_norms(values, self.max_norm)
        values = values.reshape(*rows.shape, self.column.field.width)
        if weights is not None:
            values *= weights[:, members, None].swapaxes(axis, 1)
        reduced: Numbers = values.max(axis) if self.combiner is Combiner.MAX else values.sum(axis)
        return reduced
