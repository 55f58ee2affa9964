"""A batch of keys, hashed once and then used for everything."""

from __future__ import annotations

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask
from tensortable_core.kernels.columns import Column, StringColumn
from tensortable_core.kernels.index import Index, hash_integers, hash_words
from tensortable_core.kernels.words import Words
from tensortable_core.strings import Strings


class KeyBatch:
    """Flat keys with their tags, and for strings, the words that confirm a match."""

    def __init__(self, keys: Array, seed: np.uint64) -> None:
        self._words: Words | None = None
        if isinstance(keys, Strings):
            self._words = Words.pack(keys)
            self.tags = hash_words(self._words, seed)
        else:
            self.tags = hash_integers(keys, seed)

    def rows_in(self, index: Index, stored: Column) -> Indices:
        """The row of each key, or -1."""
        words = self._words
        if words is None:
            return index.find(self.tags, None)

        def confirm(positions: Indices | None, rows: Indices) -> Mask:
            assert isinstance(stored, StringColumn)
            return stored.holds(rows, words if positions is None else words.take(positions))

        return index.find(self.tags, confirm)

    def last_occurrences(self) -> Indices | None:
        """For each key, the position of its last occurrence. None if no key is repeated."""
        ordered = np.sort(self.tags)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(repeated):
            return None
        last = np.arange(len(self.tags))
        nearest = repeated.take(repeated.searchsorted(self.tags), mode="clip")
        unresolved = (nearest == self.tags).nonzero()[0]
        unresolved = unresolved.take(self.tags.take(unresolved).argsort(kind="stable"))
        while len(unresolved):
            tags = self.tags.take(unresolved)
            candidates = unresolved.take(tags.searchsorted(tags, "right") - 1)
            last[unresolved] = candidates
            if self._words is None:
                break
            # Strings that only share a tag with their candidate go round again among themselves.
            others = self._words.starts.take(candidates), self._words.lengths.take(candidates)
            unresolved = unresolved[
                ~self._words.take(unresolved).equal_in(self._words.words, *others)
            ]
        return last

    def distinct(self) -> Indices | None:
        """The positions of the last occurrences, in order. None if no key is repeated."""
        last = self.last_occurrences()
        return None if last is None else (last == np.arange(len(last))).nonzero()[0]
