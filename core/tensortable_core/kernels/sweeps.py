"""Runs a search. Sweeps share the rows among them, and each keeps the best that it has seen."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from tensortable_core import limits
from tensortable_core.arrays import (
    Array,
    Indices,
    Mask,
    Numbers,
    concatenate,
)
from tensortable_core.kernels.columns import typical_row_bytes
from tensortable_core.kernels.matches import (
    Matches,
    Ranking,
    best_of,
    check_key_bytes,
    key_bytes,
    ranking_of,
    sortable,
)
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.scores import Estimates, Scorer, power_of_two
from tensortable_core.kernels.search import Search
from tensortable_core.limits import MIB
from tensortable_core.spec import Spec

# A block's rows and estimates stay in cache between the passes over them.
_BLOCK_BYTES = 2 * MIB
_BLOCK_SCORES = 1 << 18
# A write waits for a step. Where there are none, longer steps spare hand-offs between threads.
_STEP_SECONDS = 0.004
_STATIC_STEP_SECONDS = 0.008
# Ranking fewer candidates than this costs no less.
_FEW_CANDIDATES = 512
# The candidates are ranked once their rows would fill this many blocks.
_WAITING_BLOCKS = 3
# While candidates are ranked: the bytes for each, and the temporaries as a number of blocks.
_PAIR_BYTES = 96
_BLOCK_COPIES = 12
# Bounds on the norms in each block of static contents, which spare later searches a pass.
_known_squares: WeakKeyDictionary[RowContents, dict[tuple[int, int], float]] = WeakKeyDictionary()


def sweeps_of(search: Search, contents: RowContents, first: int, count: int) -> list[Sweep]:
    """Up to `count` sweeps that share the rows, for the group that starts at this query."""
    block, end = _block_rows(search, contents), contents.end
    share = block * max(math.ceil(end / (block * count)), 1)
    bounds = [*range(0, max(end, 1), share), end]
    return [Sweep(search, contents, first, *rows) for rows in pairwise(bounds)]


def run_search(search: Search, contents: RowContents, between_steps: Callable[[], None]) -> Ranking:
    """Runs a whole search on this thread, for contents that nobody is writing."""
    results = Results(search)
    for first in search.groups():
        (sweep,) = sweeps = sweeps_of(search, contents, first, 1)
        while not sweep.is_done:
            between_steps()
            if sweep.must_rank:
                sweep.rank()
            else:
                sweep.step()
        results.add(sweeps)
    return results.ranking()


def working_bytes(search: Search, contents: RowContents, sweeps: int) -> int:
    """Roughly the most memory that a search takes, which is when all the rows tie."""
    block, kept = min(_block_rows(search, contents), contents.end), min(search.k, contents.end)
    sweep = search.group_size * ((block + 3 * kept) * _PAIR_BYTES + 8 * search.spec.row_bytes)
    sweep += _BLOCK_COPIES * block * _row_bytes(contents)
    results = len(search.queries) * (kept * (_PAIR_BYTES + 4 * _key_bytes(contents)) + 32)
    exclusions = len(search.excluded) * _PAIR_BYTES + 4 * search.excluded.nbytes
    return sweeps * sweep + results + exclusions


class Results:
    """Collects the best matches of one group after another."""

    def __init__(self, search: Search) -> None:
        self._search, self._groups, self._key_bytes = search, [_no_matches(search.spec)], 0

    def add(self, sweeps: list[Sweep]) -> None:
        parts = [sweep.best for sweep in sweeps]
        self._groups.append(parts[0] if len(parts) == 1 else best_of(parts, self._search.k))
        self._key_bytes += key_bytes(self._groups[-1])
        check_key_bytes(self._key_bytes)

    def ranking(self) -> Ranking:
        return ranking_of(self._groups, len(self._search.queries))


class Sweep:
    """Goes through a range of row numbers for one group of queries.

    No write may be applied during a step(), which is short. Only that reads the contents, and it
    copies the keys and rows of the candidates, so rank() needs no lock.
    """

    def __init__(
        self, search: Search, contents: RowContents, first: int, start: int, stop: int
    ) -> None:
        self._search, self._contents, self._first = search, contents, first
        self._start, self._stop, self._block_rows = start, stop, _block_rows(search, contents)
        queries = search.queries[first : first + search.group_size]
        self._scorer, self._count = Scorer(search.spec, queries, search.metric), len(queries)
        # A row whose score is below its query's floor is not among the best. All rows tie for a
        # query of zeros, whose candidates are therefore chosen by their keys.
        self._floors = np.where(self._scorer.is_zero, np.inf, -np.inf)
        self._zeros = self._scorer.is_zero.nonzero()[0]
        # Among this many rows, a query has k that it does not exclude.
        self._depths = np.full(self._count, search.k)
        self._exclusions = search.exclusions
        if self._exclusions:
            self._depths += self._exclusions.counts[first : first + self._count]
        # For each step: the candidates' queries and places, and the keys and rows at those places.
        self._candidates: list[tuple[Indices, Indices, Array, Numbers]] = []
        self._pairs = self._rows = 0
        self._most_pairs = max(2 * self._count * search.k, _FEW_CANDIDATES)
        self.best = _no_matches(search.spec)

    @property
    def is_done(self) -> bool:
        return self._start >= self._stop and not self._pairs

    @property
    def must_rank(self) -> bool:
        is_full = (
            self._pairs >= self._most_pairs or self._rows >= _WAITING_BLOCKS * self._block_rows
        )
        return is_full or self._start >= self._stop

    def step(self) -> None:
        """Finds the candidates in the next blocks."""
        seconds = _STEP_SECONDS if self._search.spec.mutable else _STATIC_STEP_SECONDS
        deadline = time.monotonic() + seconds
        found: list[Indices] = []
        with np.errstate(all="ignore"):
            while not (self.must_rank or (found and time.monotonic() > deadline)):
                start, self._start = self._start, min(self._start + self._block_rows, self._stop)
                found.append(self._candidates_in(start, self._start) + start * self._count)
                self._pairs += len(found[-1])
                self._rows += min(len(found[-1]), self._block_rows)
        rows, queries = np.divmod(np.concatenate(found), self._count)
        if len(rows):
            is_first = np.diff(rows, prepend=-1) != 0
            rows, places = rows[is_first], is_first.cumsum() - 1
            stored = self._stored_rows().take(rows, axis=0)
            self._candidates.append((queries, places, self._keys_of(rows), stored))

    def _stored_rows(self) -> Numbers:
        # No view is kept, as it would stop the column from growing in place.
        return self._contents.columns[-1].buffers[0].array

    def _keys_of(self, rows: Indices) -> Array:
        # An embedding has no column of keys, unless it is a live mirror's.
        if len(self._contents.columns) == 1:
            return rows
        column = self._contents.columns[0]
        if column.heap_bytes > limits.ATOMIC_BYTES:
            check_key_bytes(int(column.lengths(rows).sum()))
        return column.take(rows)

    def _candidates_in(self, start: int, stop: int) -> Indices:
        """The flat positions, in a block's estimates, of the pairs that may be among the best."""
        known = {} if self._search.spec.mutable else _known_squares.setdefault(self._contents, {})
        estimates = self._scorer.estimate(self._stored_rows()[start:stop], known, (start, stop))
        is_candidate = self._reach_floors(estimates)
        count = np.count_nonzero(is_candidate)
        if not (count or len(estimates.unsure) or len(self._zeros)):
            return np.zeros(0, np.int64)
        is_live = self._are_live(start, stop)
        is_live[estimates.broken] = False
        if count > self._most_pairs:
            self._raise_floors(estimates, is_live, is_candidate.sum(axis=0))
            is_candidate = self._reach_floors(estimates)
        is_candidate[estimates.unsure] = True
        if len(self._zeros):
            rows, depth = is_live.nonzero()[0], int(self._depths.take(self._zeros).max())
            if depth < len(rows):
                rows = rows.take(sortable(self._keys_of(rows + start)).argpartition(depth)[:depth])
            is_candidate[rows[:, None], self._zeros] = True
        positions: Indices = is_candidate.reshape(-1).nonzero()[0]
        return positions[is_live.take(positions // self._count)]

    def _are_live(self, start: int, stop: int) -> Mask:
        contents = self._contents
        if contents.size == contents.end and not contents.progress.settings.is_timed:
            return np.ones(stop - start, np.bool_)
        is_live = np.zeros(stop - start, np.bool_)
        is_live[contents.live_rows(start, stop, contents.horizon) - start] = True
        return is_live

    def _reach_floors(self, estimates: Estimates) -> Mask:
        scores = estimates.scores
        floors = (self._floors - estimates.errors).astype(scores.dtype)
        if self._count == 1:
            return np.asarray(scores >= floors[0])
        # numpy compares long runs several times as fast as it does one row after another.
        run = math.gcd(len(scores), 128)
        floors = floors[None].repeat(run, axis=0).reshape(-1)
        return (scores.reshape(-1, len(floors)) >= floors).reshape(scores.shape)

    def _raise_floors(self, estimates: Estimates, is_live: Mask, counts: Indices) -> None:
        """Raises the floors of the queries that have many candidates, from this block alone."""
        queries = (counts > self._depths).nonzero()[0]
        scores = np.where(is_live, estimates.scores.T[queries], -np.inf)
        scores.sort(axis=1)
        least = scores[np.arange(len(queries)), -self._depths.take(queries)]
        self._raise_to(self._scorer.rounded(least - estimates.errors[queries], queries), queries)

    def _raise_to(self, scores: Numbers, queries: Indices) -> None:
        floors = self._scorer.floors(scores, queries)
        self._floors[queries] = np.maximum(self._floors[queries], floors)

    def rank(self) -> None:
        """Scores the candidates exactly, and merges them into the best."""
        queries, places, keys, stored = self._take_candidates()
        if self._exclusions:
            is_allowed = self._exclusions.allows(keys, places, queries + self._first)
            queries, places = queries[is_allowed], places[is_allowed]
        with np.errstate(all="ignore"):
            scores = self._scorer.exact(stored, places, queries)
            # Only float64 rows near their limit can give a NaN.
            kept = (scores == scores).nonzero()[0]
            found = Matches(queries[kept] + self._first, scores[kept], places[kept], keys)
            self.best = best = best_of([self.best, found], self._search.k)
            counts = np.bincount(best.queries - self._first, minlength=self._count)
            full = (counts == self._search.k).nonzero()[0]
            self._raise_to(best.scores.take(counts.cumsum().take(full) - 1), full)

    def _take_candidates(self) -> tuple[Indices, Indices, Array, Numbers]:
        queries, places, keys, stored = zip(*self._candidates, strict=True)
        self._candidates, self._pairs, self._rows = [], 0, 0
        starts = np.cumsum([0, *map(len, keys[:-1])])
        joined = np.concatenate([each + start for each, start in zip(places, starts, strict=True)])
        return np.concatenate(queries), joined, concatenate(keys), np.concatenate(stored)


def _no_matches(spec: Spec) -> Matches:
    nowhere, scores = np.zeros(0, np.int64), np.zeros(0, spec.working_dtype.numpy)
    return Matches(nowhere, scores, nowhere, spec.key_field.zeros((0,)))


def _block_rows(search: Search, contents: RowContents) -> int:
    """A power of two, so that a block is whole tiles."""
    return power_of_two(
        min(_BLOCK_BYTES // _row_bytes(contents), _BLOCK_SCORES // search.group_size)
    )


def _key_bytes(contents: RowContents) -> int:
    """The bytes of a typical key."""
    return typical_row_bytes(contents.columns[:-1], contents.size)


def _row_bytes(contents: RowContents) -> int:
    """The bytes of a row as it is scored, or of its key if that is typically larger."""
    spec = contents.spec
    return max(spec.fields[0].width * spec.working_dtype.numpy.itemsize, _key_bytes(contents), 64)
