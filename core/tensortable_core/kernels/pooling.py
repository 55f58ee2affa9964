"""The read that pools: it finds the rows of each bag of keys, and combines them into one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum
from itertools import pairwise
from operator import sub

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers, dtype_of, first_decrease, flatten
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.columns import Readable
from tensortable_core.kernels.initial_rows import ColumnWithInitialRows
from tensortable_core.kernels.matrix import checked_ids, checked_integers
from tensortable_core.kernels.reads import (
    CACHE_BLOCK_BYTES,
    Cursor,
    Piece,
    Read,
    check_floats,
    check_max_norm,
    clip_norms,
    missing_key,
)
from tensortable_core.kernels.rows import KEY_COST, RowContents
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

# A rectangle's fixed cost is about that of this many bags that are combined one by one.
_BAGS_PER_RECTANGLE = 4
# More bags than this are grouped without counting their lengths.
_MANY_BAGS = 256


class Combiner(Enum):
    """How a bag's rows become one. Its value is its number in rows.proto."""

    SUM = 0
    MEAN = 1
    SQRTN = 2
    MAX = 3


class Pool(Read):
    """One row for each bag of a table's keys or an embedding's ids."""

    def __init__(
        self,
        spec: Spec,
        *,
        combiner: Combiner,
        max_norm: float | None,
        padding_id: int | None,
        skip_missing: bool,
    ) -> None:
        check_max_norm(max_norm)
        check_floats(spec, "pool")
        if spec.kind is Kind.TABLE and padding_id is not None:
            raise _bad("padding_id is for embeddings; a table can skip missing keys")
        if spec.kind is Kind.EMBEDDING and skip_missing:
            raise _bad("skipping missing keys is for tables; an embedding has padding_id")
        self.spec, self.fields = spec, spec.fields
        self.combiner, self.max_norm = combiner, max_norm
        self.padding_id, self.skip_missing = padding_id, skip_missing

    def open(self, contents: RowContents, keys: Array, *bags: Array | None) -> Cursor:
        return _BagCursor(self, contents, keys, *bags)


class _BagCursor(Cursor):
    """The cursor of a Pool."""

    def __init__(
        self,
        pool: Pool,
        contents: RowContents,
        keys: Array,
        offsets: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        spec, self._pool = pool.spec, pool
        self._is_member: Mask | None = None
        if spec.kind is Kind.TABLE:
            spec.check_keys(keys)
        else:
            ids = checked_ids(keys, contents.size, pool.padding_id)
            if pool.padding_id is not None:
                self._is_member = ids.ravel() != pool.padding_id
        self._offsets = checked_offsets(keys, offsets)
        self._weights = None if weights is None else _checked_weights(keys, weights)
        self._contents = contents
        self._key_shape, self._keys = keys.shape, flatten(keys)
        self._skip_missing = pool.skip_missing
        self.count = len(keys) if self._offsets is None else len(self._offsets) - 1
        self.shape = (self.count,)
        self.row_bytes = self.least_row_bytes = max(spec.row_bytes, 8)
        self.row_cost = (self.row_bytes + KEY_COST) * (1 + keys.size // (self.count or 1))
        self._has_initial_rows = bool(spec.initializer) and not pool.skip_missing
        if spec.kind is Kind.TABLE and not (pool.skip_missing or self._has_initial_rows):
            self.required_keys = self._keys

    def piece(self, start: int, max_bytes: int) -> Piece:
        stop = self._stop(start, max_bytes)
        if self._offsets is None:
            offsets = np.arange(start, stop + 1) * self._key_shape[1]
        else:
            offsets = self._offsets[start : stop + 1]
        span = slice(offsets.item(0), offsets.item(-1))
        if span.start:
            offsets = offsets - span.start
        rows = self._contents.locate(self._keys[span])
        weights = None if self._weights is None else self._weights[span]
        spec, stored = self._contents.spec, self._contents.values[0]
        hits, misses = len(rows), 0
        # An embedding has a row for each id that is not padding.
        if spec.kind is Kind.TABLE or self._is_member is not None:
            is_member = rows >= 0 if self._is_member is None else self._is_member[span]
            hits = int(np.count_nonzero(is_member))
        floats = _DequantizedColumn(spec, stored) if spec.quantization else stored
        column: Readable | ColumnWithInitialRows = floats
        if hits < len(rows) and self._has_initial_rows:
            misses, rows = len(rows) - hits, np.where(is_member, rows, ~np.arange(len(rows)))
            column = ColumnWithInitialRows(spec, floats, self._keys[span])
        elif hits < len(rows):
            if self._is_member is None:
                misses = len(rows) - hits
                if not self._skip_missing:
                    position = span.start + int(is_member.argmin())
                    raise missing_key(
                        self._pool.spec, self._keys, self._key_shape, position, 'use missing="skip"'
                    )
            members = is_member.nonzero()[0]
            offsets, rows = members.searchsorted(offsets), rows.take(members)
            weights = None if weights is None else weights.take(members)
        pooling = Pooling(column, self._pool.combiner, self._pool.max_norm)
        return Piece([pooling.pool(rows, offsets, weights)], stop, hits, misses)


class _DequantizedColumn:
    """A view of a quantised column as float32."""

    heap_bytes = garbage_bytes = 0

    def __init__(self, spec: Spec, stored: Readable) -> None:
        self._spec, self._stored, self.field = spec, stored, spec.fields[0]

    def take(self, rows: Indices) -> Numbers:
        return self._spec.dequantized(self._stored.take(rows))

    def lengths(self, rows: Indices) -> Indices:
        return self._stored.lengths(rows)


def checked_offsets(keys: Array, given: Array | None) -> Indices | None:
    """The bags' bounds as int64, or None for 2-D keys with a bag to a row."""
    if given is None:
        if keys.ndim != 2:
            raise _bad(f"without offsets, keys must be 2-D, a bag to a row; got {keys.shape}")
        return None
    offsets = checked_integers(given, "offsets")
    if keys.ndim != 1:
        raise _bad(f"with offsets, keys must be 1-D; got {keys.shape}")
    if offsets.ndim != 1 or not offsets.size:
        raise _bad(f"offsets must be 1-D, with one more entry than bags; got {offsets.shape}")
    if offsets.item(0) != 0 or offsets.item(-1) != len(keys):
        raise _bad(
            f"offsets must start at 0 and end at the number of keys, {len(keys)}; "
            f"they go from {offsets[0]} to {offsets[-1]}"
        )
    # The copy is aligned, which numpy compares much faster.
    offsets = offsets.copy()
    if len(offsets) > 2 and (at := first_decrease(offsets)) is not None:
        raise _bad(
            f"offsets must never decrease; {offsets[at + 1]} at position {at + 1} follows "
            f"{offsets[at]}"
        )
    return offsets.astype(np.int64, copy=False)


def _checked_weights(keys: Array, weights: Array) -> Numbers:
    if isinstance(weights, Strings) or not dtype_of(weights).is_float:
        raise InvalidArgumentError(
            f"weights must be floats; got {dtype_of(weights)}", Reason.BAD_DTYPE
        )
    if weights.shape != keys.shape:
        raise InvalidArgumentError(
            f"weights must have the keys' shape, {keys.shape}; got {weights.shape}",
            Reason.BAD_SHAPE,
        )
    return weights.reshape(-1)


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_ARGUMENT)


def _rectangles(
    offsets: Indices, rows: Indices, weights: Numbers | None, block_rows: int
) -> Iterator[tuple[slice | Indices, Indices, Numbers | None]]:
    """Yields blocks of bags of equal length, with their rows and weights as a line for each bag.

    Reducing a 2-D array along an axis is twice as fast as add.reduceat.
    """
    if not len(rows):
        return
    count, length = len(offsets) - 1, offsets.item(1)
    if count * length == len(rows) and (offsets[1:] - offsets[:-1] == length).all():
        step, lines = max(block_rows // length, 1), rows.reshape(count, length)
        for start in range(0, count, step):
            bags = slice(start, start + step)
            yield bags, lines[bags], None if weights is None else weights.reshape(count, -1)[bags]
        return
    order = (lengths := offsets[1:] - offsets[:-1]).argsort(kind="stable")
    lengths, starts = lengths.take(order), offsets.take(order)[:, None]
    changes = (lengths[1:] != lengths[:-1]).nonzero()[0]
    for before, last in pairwise([-1, *changes.tolist(), count - 1]):
        length = lengths.item(last)
        step, places = max(block_rows // max(length, 1), 1), np.arange(length)
        for start in range(before + 1, last + 1 if length else 0, step):
            block = slice(start, min(start + step, last + 1))
            at = starts[block] + places
            yield order[block], rows.take(at), None if weights is None else weights.take(at)


def _are_worth_grouping(offsets: Indices) -> bool:
    """Whether enough bags share each length to repay the fixed cost of a rectangle."""
    if (count := len(offsets) - 1) <= _BAGS_PER_RECTANGLE:
        return False
    # If the first bag has the mean length, they most likely all do.
    if count > _MANY_BAGS or count * offsets.item(1) == offsets.item(-1):
        return True
    bounds = offsets.tolist()
    return count > _BAGS_PER_RECTANGLE * len(set(map(sub, bounds[1:], bounds)))


class Pooling:
    """Combines bags of a column's rows. A bag's result never depends on the other bags."""

    def __init__(
        self, column: Readable | ColumnWithInitialRows, combiner: Combiner, max_norm: float | None
    ) -> None:
        self._column, self._field, self._max_norm = column, column.field, max_norm
        self._merge = np.maximum if combiner is Combiner.MAX else np.add
        self._is_mean = combiner is Combiner.MEAN
        self._is_divided = self._is_mean or combiner is Combiner.SQRTN
        self._block_rows = CACHE_BLOCK_BYTES // max(column.field.row_bytes, 8) or 1

    def pool(self, rows: Indices, offsets: Indices, weights: Numbers | None) -> Numbers:
        """One row for each bag rows[offsets[i]:offsets[i + 1]]. The bags take up all `rows`."""
        field, count = self._field, len(offsets) - 1
        working = np.float64 if field.dtype is DType.FLOAT64 else np.float32
        pooled = np.zeros((count, field.width), working)
        with np.errstate(all="ignore"):
            weights = None if weights is None else weights.astype(working, copy=False)
            if _are_worth_grouping(offsets):
                for bags, lines, own in _rectangles(offsets, rows, weights, self._block_rows):
                    pooled[bags] = self._side_by_side(lines, own)
            else:
                self._one_by_one(rows, offsets.tolist(), weights, pooled)
            return pooled.astype(field.dtype.numpy, copy=False).reshape(count, *field.shape)

    def _one_by_one(
        self, rows: Indices, bounds: list[int], weights: Numbers | None, pooled: Numbers
    ) -> None:
        """Fills `pooled` a bag at a time. The rows are still taken a block at a time."""
        reduce, first, end = self._merge.reduce, 0, 0
        for bag, (start, stop) in enumerate(pairwise(bounds)):
            if start == stop:
                continue
            total, own = pooled[bag], None if weights is None else weights[start:stop]
            if stop - start > self._block_rows:
                lines = rows[None, start:stop], None if own is None else own[None]
                total[:] = self._side_by_side(*lines)
                continue
            if stop > end:
                # Smaller blocks reuse their memory while it is still in cache.
                limit = max(stop, start + self._block_rows // 4)
                first, end = start, bounds[bisect_right(bounds, limit) - 1]
                block = slice(first, end)
                values = self._take(rows[block], None if weights is None else weights[block])
            reduce(values[start - first : stop - first], 0, None, total)
            if self._is_divided:
                self._divide(total, stop - start, own)

    def _side_by_side(self, rows: Indices, weights: Numbers | None) -> Numbers:
        """Combines each line of `rows`, however long, a block of members at a time."""
        # With the bags side by side, each step of the reduction is one long run of memory. Scalars
        # are left as they are, which keeps numpy's pairwise sum.
        axis = 0 if self._field.width > 1 else 1
        total: Numbers | None = None
        for start in range(0, rows.shape[1], self._block_rows):
            members = slice(start, start + self._block_rows)
            own = None if weights is None else weights[:, members].swapaxes(axis, 1)
            part = self._merge.reduce(self._take(rows[:, members].swapaxes(axis, 1), own), axis)
            total = part if total is None else self._merge(total, part, out=total)
        assert total is not None
        if self._is_divided:
            self._divide(total, rows.shape[1], weights)
        return total

    def _take(self, rows: Indices, weights: Numbers | None) -> Numbers:
        """A clipped and weighted vector for each of `rows`, which may have any shape."""
        values = self._column.take(rows.ravel())
        assert isinstance(values, np.ndarray)
        if values.itemsize < 4:
            values = values.astype(np.float32)
        if self._max_norm is not None:
            clip_norms(values, self._max_norm)
        values = values.reshape(*rows.shape, self._field.width)
        if weights is not None:
            values *= weights[..., None]
        return values

    def _divide(self, total: Numbers, length: int, weights: Numbers | None) -> None:
        """Divides, in place, the sum of one bag or those of several bags of one length."""
        if weights is None:
            total /= length if self._is_mean else length**0.5
            return
        wide = weights.astype(np.float64)
        divisors = wide.sum(axis=-1) if self._is_mean else np.sqrt((wide * wide).sum(axis=-1))
        total /= divisors[..., None]
        total[divisors == 0] = 0
