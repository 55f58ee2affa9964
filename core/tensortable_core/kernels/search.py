"""The exact search for each query's best rows, which a server, a shard and a mirror all run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensortable_core import limits
from tensortable_core.arrays import (
    Array,
    Indices,
    Numbers,
    flatten,
    show_position,
)
from tensortable_core.errors import InvalidArgumentError, Reason, ResourceExhaustedError
from tensortable_core.fields import check_dtype
from tensortable_core.kernels.exclusions import Exclusions
from tensortable_core.kernels.matrix import checked_integers
from tensortable_core.kernels.pooling import checked_offsets
from tensortable_core.kernels.scores import Metric
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

_GROUP_QUERIES = 64
# The most matches that a group keeps, and the most elements that its queries have.
_GROUP_MATCHES = 1 << 16
_GROUP_ELEMENTS = 1 << 18
# Up to this many queries take about as long as reading the rows does.
_FREE_QUERIES = 8


@dataclass(frozen=True)
class Search:
    """One call's queries and options, checked against a specification."""

    spec: Spec
    # A row for each query.
    queries: Numbers
    k: int
    metric: Metric
    # As Exclusions takes them.
    excluded: Array
    offsets: Indices | None

    @staticmethod
    def checked(
        spec: Spec,
        queries: Array,
        k: int,
        metric: Metric,
        exclude: Array | None,
        offsets: Array | None,
    ) -> Search:
        """It takes one query or a matrix of them."""
        check_searchable(spec)
        matrix = _checked_queries(spec, queries)
        if not 1 <= k <= limits.MAX_TOP_K:
            raise InvalidArgumentError(
                f"k must be from 1 to {limits.MAX_TOP_K:,}; got {k:,}", Reason.BAD_ARGUMENT
            )
        if exclude is None:
            exclude = spec.key_field.zeros((0,))
        for count, most, what in (
            (len(matrix) * k, limits.MAX_SEARCH_RESULTS, "asks for at most {:,} results"),
            (exclude.size, limits.MAX_EXCLUDED_KEYS, "excludes at most {:,} keys"),
        ):
            if count > most:
                raise ResourceExhaustedError(
                    f"one top_k {what.format(most)}, not {count:,}; use smaller batches",
                    Reason.OVER_LIMIT,
                )
        if spec.kind is Kind.TABLE:
            spec.check_keys(exclude)
        else:
            exclude = checked_integers(exclude, "the excluded ids").astype(np.int64, copy=False)
        bounds = None if offsets is None else checked_offsets(exclude, offsets)
        if bounds is not None and len(bounds) - 1 != len(matrix):
            raise InvalidArgumentError(
                f"exclude must have one list of keys for each of the {len(matrix):,} queries; "
                f"got {len(bounds) - 1:,}",
                Reason.BAD_SHAPE,
            )
        return Search(spec, matrix, k, metric, flatten(exclude), bounds)

    @cached_property
    def exclusions(self) -> Exclusions | None:
        if not len(self.excluded):
            return None
        return Exclusions(self.excluded, self.offsets, len(self.queries))

    @cached_property
    def group_size(self) -> int:
        most = min(_GROUP_MATCHES // self.k, _GROUP_ELEMENTS // self.queries.shape[1])
        return max(min(len(self.queries), _GROUP_QUERIES, most), 1)

    def groups(self) -> range:
        """The queries go through the rows a group at a time. These are the first of each."""
        return range(0, len(self.queries), self.group_size)

    def group_cost(self, rows: int) -> int:
        """Roughly the bytes that one group's sweeps work through."""
        return rows * max(self.spec.row_bytes, 64) * max(self.group_size // _FREE_QUERIES, 1)


def check_searchable(spec: Spec) -> None:
    if not spec.is_plain_floats:
        problem, reason = "rows of floats", Reason.BAD_DTYPE
    elif len(shape := spec.fields[0].shape) != 1 or not 1 <= shape[0] <= limits.MAX_VECTOR_WIDTH:
        problem, reason = f"vectors of 1 to {limits.MAX_VECTOR_WIDTH:,} floats", Reason.BAD_SHAPE
    else:
        return
    raise InvalidArgumentError(f"top_k needs {problem}; this is a {spec}", reason)


def _checked_queries(spec: Spec, queries: Array) -> Numbers:
    check_dtype(queries, spec.working_dtype, "queries")
    assert not isinstance(queries, Strings)
    (width,) = spec.fields[0].shape
    if queries.ndim not in (1, 2) or queries.shape[-1] != width:
        raise InvalidArgumentError(
            f"queries must have the shape ({width},) or (n, {width}); got {queries.shape}",
            Reason.BAD_SHAPE,
        )
    if not (is_finite := np.isfinite(queries)).all():
        at = int(is_finite.argmin())
        raise InvalidArgumentError(
            f"queries must be finite; got {queries.flat[at]} at {show_position(queries.shape, at)}",
            Reason.BAD_VALUE,
        )
    return queries.reshape(-1, width)
