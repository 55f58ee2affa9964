"""The keys that a search leaves out."""

from __future__ import annotations

import secrets

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, dtype_of
from tensortable_core.fields import Field
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.index import Index
from tensortable_core.kernels.keys import KeyBatch


class Exclusions:
    """Flat keys for all the queries or, with offsets, keys[offsets[i]:offsets[i + 1]] for query i.

    They are matched as keys and not as row numbers, which a write can change during a search.
    """

    def __init__(self, keys: Array, offsets: Indices | None, queries: int) -> None:
        self._seed, self._size = np.uint64(secrets.randbits(64)), len(keys)
        builder = ColumnsBuilder([Field("", dtype_of(keys))], Workspace())
        builder.append([keys])
        (self._keys,) = builder.finish()
        # A key is known by the position of its last occurrence.
        batch, positions = KeyBatch(keys, self._seed), np.arange(len(keys))
        last = batch.last_occurrences()
        last = positions if last is None else last
        distinct = (last == positions).nonzero()[0]
        self._index = Index.with_room_for(len(distinct))
        self._index.add(batch.tags.take(distinct), distinct)
        # The most rows that each query leaves out.
        self.counts = np.full(queries, len(distinct)) if offsets is None else np.diff(offsets)
        self._pairs: Indices | None = None
        if offsets is not None:
            self._pairs = np.sort(np.arange(queries).repeat(self.counts) * self._size + last)

    def allows(self, keys: Array, places: Indices, queries: Indices) -> Mask:
        """Whether each of the queries may have the key at its place among `keys`."""
        known = KeyBatch(keys, self._seed).rows_in(self._index, self._keys).take(places)
        if self._pairs is None:
            return known < 0
        pairs = queries * self._size + known
        found = self._pairs.take(self._pairs.searchsorted(pairs), mode="clip")
        return np.asarray((known < 0) | (found != pairs))
