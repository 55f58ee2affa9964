"""Scored keys, and the one order in which the best of them are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortable_core.arrays import Array, Indices, Numbers, concatenate
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import ATOMIC_BYTES, KIB, format_bytes
from tensortable_core.strings import Strings

_COMPARED_BYTES = 256 * KIB


class Ranking(NamedTuple):
    """The answer of a search. Query i has the keys and scores from offsets[i] to offsets[i + 1]."""

    keys: Array
    scores: Numbers
    offsets: Indices

    def matches(self) -> Matches:
        queries = np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))
        return Matches(queries, self.scores, np.arange(len(queries)), self.keys)


class Matches(NamedTuple):
    """Pairs of a query's number and a key, with their scores."""

    queries: Indices
    scores: Numbers
    # The place of each pair's key in `keys`, so that many queries share one copy of a long key.
    places: Indices
    keys: Array


def best_of(parts: Sequence[Matches], k: int) -> Matches:
    """Each query's best k, sorted by query, by falling score, and then by key.

    A key that comes twice, as it can when it is removed and inserted again, keeps its best score.
    """
    keys = concatenate([part.keys for part in parts])
    starts = np.cumsum([0, *(len(part.keys) for part in parts[:-1])])
    places = np.concatenate([it.places + start for it, start in zip(parts, starts, strict=True)])
    queries = np.concatenate([part.queries for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    distinct, ranks = np.unique(sortable(keys), return_inverse=True)
    place_of_rank = np.empty(len(distinct), np.int64)
    place_of_rank[ranks] = np.arange(len(keys))
    ranks = ranks.take(places)
    order = _order_of(queries, scores, ranks, len(distinct))
    if len(distinct) < len(keys):
        pairs = (queries * len(distinct) + ranks).take(order)
        order = order.take(np.sort(np.unique(pairs, return_index=True)[1]))
    ordered = queries.take(order)
    order = order[np.arange(len(order)) - ordered.searchsorted(ordered) < k]
    kept, places = np.unique(ranks.take(order), return_inverse=True)
    keys = take_rows(keys, place_of_rank.take(kept))
    check_key_bytes(keys.data.size if isinstance(keys, Strings) else 0)
    return Matches(queries.take(order), scores.take(order), places, keys)


def _order_of(queries: Indices, scores: Numbers, ranks: Indices, rank_count: int) -> Indices:
    """What lexsort would give, in a quarter of the time."""
    levels, lower = np.unique(-scores, return_inverse=True)
    order = (pairs := queries * len(levels) + lower).argsort()
    ties = (np.diff(pairs.take(order), prepend=-1) != 0).cumsum()
    # Only ties are out of order by now, and a stable sort is quick on what is nearly sorted.
    by_key: Indices = order.take((ties * rank_count + ranks.take(order)).argsort(kind="stable"))
    return by_key


def ranking_of(parts: Sequence[Matches], count: int) -> Ranking:
    """The answer for `count` queries, from the best matches of one run of them after another."""
    check_key_bytes(sum(map(key_bytes, parts)))
    keys = concatenate([take_rows(part.keys, part.places) for part in parts])
    offsets = np.concatenate([part.queries for part in parts]).searchsorted(np.arange(count + 1))
    return Ranking(keys, np.concatenate([part.scores for part in parts]), offsets)


def key_bytes(matches: Matches) -> int:
    """The bytes of text that the matches put in an answer."""
    keys = matches.keys
    return int(keys.lengths.take(matches.places).sum()) if isinstance(keys, Strings) else 0


def check_key_bytes(nbytes: int) -> None:
    if nbytes > ATOMIC_BYTES:
        raise ResourceExhaustedError(
            f"the best keys take over {format_bytes(ATOMIC_BYTES)}; lower k, or the batch size",
            Reason.ANSWER_TOO_LARGE,
        )


def sortable(keys: Array) -> Numbers:
    """Integers that compare as the flat keys do. Strings compare by their bytes."""
    if not isinstance(keys, Strings):
        return keys
    count, lengths = len(keys), keys.lengths
    ranks, left, done = np.zeros(count, np.int64), lengths.nonzero()[0], 0
    # Each round compares the next bytes of the keys that are still tied, so a long key pads none.
    while len(left):
        own = lengths.take(left)[:, None]
        step = min(int(own.max()) - done, max(_COMPARED_BYTES // len(left), 8))
        at = np.arange(done, done + step)
        data = keys.data.take(keys.offsets.take(left)[:, None] + at, mode="clip") * (at < own)
        later = np.zeros(count, np.int64)
        later[left] = 1 + np.unique(data.view(f"S{step}")[:, 0], return_inverse=True)[1]
        _, ranks, ties = np.unique(
            ranks * (count + 1) + later, return_inverse=True, return_counts=True
        )
        done += step
        left = ((lengths > done) & (ties.take(ranks) > 1)).nonzero()[0]
    # Keys that are tied by now differ only in their trailing NULs.
    numbers: Numbers = ranks * (int(lengths.max(initial=0)) + 1) + lengths
    return numbers
