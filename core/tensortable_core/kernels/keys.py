"""A batch of keys, hashed once and then used for everything."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask
from tensortable_core.kernels.columns import Column, StringColumn
from tensortable_core.kernels.index import Index, hash_integers, hash_words
from tensortable_core.kernels.words import PaddedWords, Words, take_rows
from tensortable_core.strings import Strings


class KeyBatch:
    """Flat keys with their tags, and for strings, the words that confirm a match."""

    def __init__(self, keys: Array, seed: np.uint64) -> None:
        self._keys: Any = keys
        self._words: PaddedWords | None = None
        if isinstance(keys, Strings):
            self._words = PaddedWords(keys)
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
            if positions is None:
                return stored.holds(rows, words)
            some: Any = take_rows(self._keys, positions)
            return stored.holds(rows, PaddedWords(some))

        return index.find(self.tags, confirm)

    def last_occurrences(self) -> Indices | None:
        """For each key, the position of its last occurrence. None if no key is repeated."""
        ordered = self.tags.copy()
        ordered.sort()
        if not len((ordered[1:] == ordered[:-1]).nonzero()[0]):
            return None
        last, unresolved = np.arange(len(ordered)), self.tags.argsort()
        packed = Words.pack(self._keys) if self._words else None
        while len(unresolved):
            is_first = np.ones(len(ordered), np.bool_)
            is_first[1:] = ordered[1:] != ordered[:-1]
            latest = np.maximum.reduceat(unresolved, is_first.nonzero()[0])
            last[unresolved] = latest.take(is_first.cumsum() - 1)
            if not (self._words and packed):
                break
            # Strings that only share a tag with their candidate go round again among themselves.
            others = packed.starts.take(last), packed.lengths.take(last)
            unresolved = unresolved[~self._words.equal_in(packed.words, *others).take(unresolved)]
            ordered = self.tags.take(unresolved)
        return last

    def distinct(self) -> Indices | None:
        """The positions of the last occurrences, in order. None if no key is repeated."""
        last = self.last_occurrences()
        return None if last is None else (last == np.arange(len(last))).nonzero()[0]
