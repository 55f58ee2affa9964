"""`top_k`: its arguments as a search, and its answer as arrays with a row for each query."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensortable._arguments import checked_choice, checked_integer
from tensortable._arrays.inputs import to_array, to_integers
from tensortable._arrays.keys import to_table_keys
from tensortable._arrays.outputs import keys_as_numpy
from tensortable._arrays.sources import as_numpy, is_array, named_columns
from tensortable._operations.target import Resolved
from tensortable._session import Context
from tensortable_core.arrays import Array, Indices, Numbers, concatenate, flatten
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.kernels.matches import Ranking
from tensortable_core.kernels.scores import Metric
from tensortable_core.kernels.search import Search, check_searchable
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.searches import ranking_from_packet, search_to_packet

_METRICS = [metric.name.lower() for metric in Metric]


class TopK(NamedTuple):
    """The arguments of a top_k, as the user gave them."""

    queries: Any
    k: Any
    metric: Any
    exclude: Any

    def answer(
        self, spec: Spec, run: Callable[[Search], Ranking], *, strict: bool
    ) -> tuple[Numbers, Numbers]:
        """Checks the arguments, has the search run, and gives the keys and the scores."""
        check_searchable(spec)
        queries = to_array(self.queries, spec.working_dtype, "queries", strict=strict)
        metric = Metric[checked_choice(self.metric, "metric", _METRICS).upper()]
        try:
            excluded = _excluded(self.exclude, spec, strict)
        except InvalidArgumentError as error:
            raise error.about("exclude") from None
        search = Search.checked(spec, queries, checked_integer(self.k, "k"), metric, *excluded)
        keys, scores = _padded(spec, run(search))
        return (keys[0], scores[0]) if queries.ndim == 1 else (keys, scores)


def top_k(context: Context, resolved: Resolved, given: TopK) -> tuple[Numbers, Numbers]:
    def ask(search: Search) -> Ranking:
        request = search_to_packet(search, resolved.read_ref)
        return ranking_from_packet(context.ask(methods.TOP_K, request))

    return given.answer(resolved.spec, ask, strict=context.strict)


def _excluded(given: Any, spec: Spec, strict: bool) -> tuple[Array | None, Indices | None]:
    """The flat keys, and their offsets if each query has its own."""

    def converted(keys: Any) -> Array:
        if isinstance(keys, Collection) and not isinstance(keys, str | bytes | Mapping):
            keys = keys if is_array(keys) or isinstance(keys, list | tuple) else list(keys)
        if spec.kind is Kind.TABLE:
            return to_table_keys(keys, spec, strict=strict)
        return to_integers(keys, "ids").astype(np.int64, copy=False)

    if given is None:
        return None, None
    if (lists := _lists_in(given, spec)) is not None:
        parts = [flatten(converted(each)) for each in lists]
        return concatenate(parts), np.cumsum([0, *map(len, parts)])
    keys = converted(given)
    return flatten(keys), np.arange(len(keys) + 1) * keys.shape[1] if keys.ndim == 2 else None


def _lists_in(given: Any, spec: Spec) -> Collection[Any] | None:
    """The items of a sequence that has a collection of keys for each query, or else None."""
    if is_array(given) and named_columns(given, with_index=bool(spec.key_type)) is None:
        array = as_numpy(given, "keys")
        given = array if array.dtype == object and array.ndim == 1 else ()
    # A composite key's columns may come as a tuple, and each such key is a tuple.
    elif not isinstance(given, list if spec.key_type else list | tuple):
        return None
    first = next(iter(given), None)
    if isinstance(first, str | bytes | bytearray) or (spec.key_type and isinstance(first, tuple)):
        return None
    return given if isinstance(first, Collection) and getattr(first, "ndim", None) != 0 else None


def _padded(spec: Spec, ranking: Ranking) -> tuple[Numbers, Numbers]:
    """A row for each query, as long as the longest. The others end in -inf, and in -1 or ""."""
    found, counts = keys_as_numpy(spec, ranking.keys), np.diff(ranking.offsets)
    is_filled = np.arange(counts.max(initial=0)) < counts[:, None]
    keys = np.zeros(is_filled.shape, found.dtype)
    for column, own in [(keys[it], found[it]) for it in keys.dtype.names or ()] or [(keys, found)]:
        if column.dtype.kind in "iu":
            column[...] = np.array(-1).astype(column.dtype)
        elif column.dtype == object and len(own):
            column[...] = own[0][:0]
    scores = np.full(is_filled.shape, -np.inf, ranking.scores.dtype)
    keys[is_filled], scores[is_filled] = found, ranking.scores
    return keys, scores
