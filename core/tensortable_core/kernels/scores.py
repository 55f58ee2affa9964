"""The scores of rows for queries: quick estimates whose errors are bounded, and exact ones.

A matrix product's last bits depend on its shape and on the processor. So it only says which rows
may be among the best, and their scores are then computed in a way that is the same everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tensortable_core.arrays import Indices, Numbers
from tensortable_core.quantization import Quantization
from tensortable_core.spec import Spec

# Up to these numbers of multiplications, OpenBLAS keeps a product on the calling thread. Its own
# threads would spin on every core, whatever else the process has to do.
_MATRIX_TILE = 1 << 18
_VECTOR_TILE = 1 << 13
_EXACT_BLOCK_ELEMENTS = 1 << 15
_NO_ROWS: Indices = np.zeros(0, np.int64)


class Metric(Enum):
    """How a row is scored. Its value is its number in rows.proto."""

    DOT = 0
    COSINE = 1


class Estimates(NamedTuple):
    """What a matrix product says of a block of rows."""

    # A row for each of the block's, and a column for each query.
    scores: Numbers
    # For each query, the most by which its estimates can be off.
    errors: Numbers
    # The rows that are too large or too small to estimate, and those that are not finite. Their
    # estimates are -inf.
    unsure: Indices = _NO_ROWS
    broken: Indices = _NO_ROWS


class Scorer:
    """Scores stored rows for a few finite queries. Call it with numpy's float warnings off.

    Each query is scaled so that no product with it overflows. Estimates are on that scale.
    """

    def __init__(self, spec: Spec, queries: Numbers, metric: Metric) -> None:
        self._spec, self._is_cosine = spec, metric is Metric.COSINE
        self.dtype, self._width = spec.working_dtype.numpy, queries.shape[1]
        self._limits: Any = np.finfo(self.dtype)
        self._queries, self._exponents = _scaled(queries)
        if self._is_cosine:
            self._queries, self._exponents = _unit(queries), np.zeros_like(self._exponents)
        self.is_zero = np.asarray(~queries.any(axis=1))
        self._columns = np.ascontiguousarray(self._queries.T, self.dtype)
        self._sums = self._queries.sum(axis=1).astype(self.dtype)
        # In any order, a sum of n products is off by at most about n * eps / 2 times the two norms.
        # The rest of this bound covers the roundings before and after the product.
        norms = np.sqrt((self._queries * self._queries).sum(axis=1))
        self._errors = (self._width + 8) * float(self._limits.eps) * norms
        # A smaller sum of squares may have lost digits to underflow.
        self._least_square = float(self._limits.tiny) / float(self._limits.eps) ** 2
        self._norm_rows = power_of_two(_VECTOR_TILE // self._width)
        side = power_of_two(math.isqrt(_MATRIX_TILE // self._width))
        self._tile_queries = count = min(len(queries), side)
        self._tile_rows = power_of_two(_MATRIX_TILE // (self._width * count))
        if count == 1:
            self._tile_rows = self._norm_rows

    def estimate(self, stored: Numbers, squares: dict[Any, float], block: Hashable) -> Estimates:
        """The estimates for a block of stored rows, which are not copied if they are float32.

        `squares` remembers a bound on the block's sums of squares.
        """
        quantization = self._spec.quantization
        if quantization in (Quantization.INT8, Quantization.INT4) and not self._is_cosine:
            assert quantization
            scales, biases = quantization.scales_and_biases(stored)
            peak = float(abs(biases).max()) + quantization.top_code * float(abs(scales).max())
            if (square := self._width * peak * peak) < float(self._limits.max):
                codes = quantization.codes(stored, self._spec.fields[0])
                scores = self._products(codes.astype(self.dtype))
                scores *= scales
                scores += biases * self._sums
                return Estimates(scores, self._errors_within(square))
        rows = self._floats(stored).astype(self.dtype, copy=False)
        scores = self._products(rows)
        if not self._is_cosine:
            if block not in squares:
                squares[block] = self._most_square(rows)
            if math.isfinite(squares[block]):
                return Estimates(scores, self._errors_within(squares[block]))
        return self._by_row(rows, scores)

    def _by_row(self, rows: Numbers, scores: Numbers) -> Estimates:
        """Finishes the estimates from each row's own norm."""
        squares = np.einsum("ij,ij->i", rows, rows)
        is_sure = np.isfinite(squares)
        if self._is_cosine:
            if len(small := (squares < self._least_square).nonzero()[0]):
                is_sure[small], squares[small] = ~rows[small].any(axis=1), 1
            scores *= (1 / np.sqrt(squares))[:, None]
            errors = self._errors
        else:
            errors = self._errors_within(float(squares.max(initial=0, where=is_sure)))
        if not len(others := (~is_sure).nonzero()[0]):
            return Estimates(scores, errors)
        scores[others] = -np.inf
        is_finite = np.isfinite(rows[others]).all(axis=1)
        return Estimates(scores, errors, others[is_finite], others[~is_finite])

    def _errors_within(self, square: float) -> Numbers:
        """The errors of dot products with rows whose sums of squares are at most this."""
        errors: Numbers = self._errors * math.sqrt(square + self._least_square)
        return errors

    def _floats(self, stored: Numbers) -> Numbers:
        return self._spec.dequantized(stored) if self._spec.quantization else stored

    def _products(self, rows: Numbers) -> Numbers:
        """Multiplies the rows by the queries, as stacks of tiles."""
        count, height = len(self._queries), self._tile_rows
        scores, whole = np.empty((len(rows), count), self.dtype), len(rows) - len(rows) % height
        tiles = rows[:whole].reshape(-1, height, self._width)
        tiled_scores = scores[:whole].reshape(-1, height, count)
        for first in range(0, count, self._tile_queries):
            span = slice(first, first + self._tile_queries)
            np.matmul(tiles, self._columns[:, span], out=tiled_scores[:, :, span])
            if whole < len(rows):
                scores[whole:, span] = rows[whole:] @ self._columns[:, span]
        return scores

    def _most_square(self, rows: Numbers) -> float:
        """A bound on each row's sum of squares. Those of whole tiles take a third of the time."""
        whole = len(rows) - len(rows) % self._norm_rows
        tiles, rest = rows[:whole].reshape(-1, 1, self._norm_rows * self._width), rows[whole:]
        return float((tiles @ tiles.swapaxes(1, 2)).max(initial=0) + np.vdot(rest, rest))

    def exact(self, stored: Numbers, rows: Indices, queries: Indices) -> Numbers:
        """The scores of pairs of a stored row and a query, by number. `rows` is sorted."""
        sums, step = np.empty(len(rows)), max(_EXACT_BLOCK_ELEMENTS // self._width, 1)
        for start in range(0, len(rows), step):
            span = rows[start : start + step]
            floats = self._floats(stored[span[0] : span[-1] + 1])
            wide = _unit(floats) if self._is_cosine else floats.astype(np.float64)
            products = wide.take(span - span[0], axis=0)
            products *= self._queries.take(queries[start : start + step], axis=0)
            sums[start : start + step] = _row_sums(products)
        return self.rounded(sums, queries)

    def rounded(self, scaled: Numbers, queries: Indices) -> Numbers:
        """The scores as callers get them, from numbers on the scale of these queries."""
        most = 1.0 if self._is_cosine else float(self._limits.max)
        scores = np.ldexp(scaled, self._exponents.take(queries)).clip(-most, most)
        # The sum turns -0.0 into 0.0.
        rounded: Numbers = scores.astype(self.dtype) + self.dtype.type(0)
        return rounded

    def floors(self, scores: Numbers, queries: Indices) -> Numbers:
        """On the scale of these queries, a number below all that round to these scores."""
        below = np.nextafter(scores, self.dtype.type(-np.inf)).astype(np.float64)
        floors: Numbers = np.ldexp(below, -self._exponents.take(queries))
        return floors


def power_of_two(most: int) -> int:
    """The largest one up to `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)


def _scaled(rows: Numbers) -> tuple[Numbers, Numbers]:
    """The rows as float64 that peak between 0.5 and 1, and the exponents that they have lost."""
    wide = rows.astype(np.float64)
    _, exponents = np.frexp(abs(wide).max(axis=1))
    return np.ldexp(wide, -exponents[:, None]), exponents


def _unit(rows: Numbers) -> Numbers:
    """The rows as float64 of norm 1. Rows of zeros stay so."""
    wide, _ = _scaled(rows)
    norms = np.sqrt(_row_sums(wide * wide))
    norms[norms == 0] = 1
    wide /= norms[:, None]
    return wide


def _row_sums(terms: Numbers) -> Numbers:
    """Sums each row by folding it in half, an order that numpy's own sums do not promise."""
    columns, width = terms.T.copy(), terms.shape[1]
    while half := width // 2:
        columns[:half] += columns[width - half : width]
        width -= half
    sums: Numbers = columns[0]
    return sums
