"""Strings as runs of 8-byte words, the form in which numpy can hash, compare and move them.

Each string is padded with zeros to whole words (one, if it is empty), never to another's length.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensortable_core.arrays import Array, Indices, Mask, Shape, concatenate, flatten
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings

# Entry n keeps a word's first n bytes.
_KEEP_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_IS_KEPT = (_KEEP_BYTES & np.uint64(0x0101010101010101)).astype(np.uint64)


def word_counts(lengths: Indices) -> Indices:
    counts: Indices = np.maximum((lengths + 7) >> 3, 1)
    return counts


@dataclass(slots=True)
class Words:
    """Strings packed into 8-byte words.

    String i has lengths[i] bytes, in the counts[i] words from words[starts[i]].
    """

    words: NDArray[np.uint64]
    lengths: Indices
    counts: Indices
    starts: Indices
    # For each word, its place in its string.
    places: Indices

    @staticmethod
    def _laid_out(lengths: Indices) -> Words:
        """Works out where strings of these lengths go, and leaves `words` to the caller."""
        counts = word_counts(lengths)
        starts = counts.cumsum()
        total = int(starts[-1]) if len(starts) else 0
        starts -= counts
        places = np.arange(total) - starts.repeat(counts)
        return Words(np.empty(0, np.uint64), lengths, counts, starts, places)

    @staticmethod
    def pack(strings: Strings) -> Words:
        packed = Words._laid_out(strings.lengths)
        padded = np.zeros(strings.data.size + 8, np.uint8)
        padded[:-8] = strings.data
        word_at_byte: NDArray[np.uint64] = np.ndarray(len(padded) - 7, np.uint64, padded, 0, (1,))
        # Not take(): it would first copy this overlapping view, at eight times the data's size.
        words = word_at_byte[strings.offsets[:-1].repeat(packed.counts) + (packed.places << 3)]
        words &= _KEEP_BYTES.take(packed._bytes_from_each_word(), mode="clip")
        packed.words = words
        return packed

    @staticmethod
    def gather(heap: NDArray[np.uint64], starts: Indices, lengths: Indices) -> Words:
        """The strings that begin at `starts` in a heap of words."""
        packed = Words._laid_out(lengths)
        packed.words = heap.take(starts.repeat(packed.counts) + packed.places, mode="clip")
        return packed

    def _bytes_from_each_word(self) -> Indices:
        return self.lengths.repeat(self.counts) - (self.places << 3)

    def take(self, positions: Indices) -> Words:
        return Words.gather(self.words, self.starts.take(positions), self.lengths.take(positions))

    def unpack(self, dtype: DType, shape: Shape) -> Strings:
        is_kept = _IS_KEPT.take(self._bytes_from_each_word(), mode="clip").view(np.bool_)
        data = self.words.view(np.uint8)[is_kept]
        return Strings.from_lengths(dtype, data, self.lengths).reshape(shape)

    def equal_in(self, heap: NDArray[np.uint64], starts: Indices, lengths: Indices) -> Mask:
        """Whether each string equals the one at its entry of `starts` in a heap of words."""
        equal: Mask = self.lengths == lengths
        theirs = heap.take(starts.repeat(self.counts) + self.places, mode="clip")
        differing = (theirs != self.words).nonzero()[0]
        equal[self.starts.searchsorted(differing, "right") - 1] = False
        return equal


def elements_of(rows: Indices, width: int) -> Indices:
    """The flat positions of all the elements in these rows."""
    if width == 1:
        return rows
    return (rows[:, None] * width + np.arange(width)).reshape(-1)


def take_rows(array: Array, rows: Indices) -> Array:
    if not isinstance(array, Strings):
        return array.take(rows, axis=0)
    elements = elements_of(rows, array.size // max(len(array), 1))
    return Words.pack(array).take(elements).unpack(array.dtype, (len(rows), *array.shape[1:]))


def rows_equal(left: Array, right: Array) -> Mask:
    """Whether each pair of rows has the same bits, so a NaN equals itself and -0.0 is not 0.0."""
    if not left.size:
        return np.ones(len(left), np.bool_)
    if isinstance(left, Strings) or isinstance(right, Strings):
        assert isinstance(left, Strings)
        assert isinstance(right, Strings)
        theirs = Words.pack(right)
        equal = Words.pack(left).equal_in(theirs.words, theirs.starts, theirs.lengths)
    else:
        bits = f"u{left.itemsize}"
        equal = left.view(bits) == right.view(bits)
    return np.asarray(equal.reshape(len(left), -1).all(axis=1))


def fill_rows(values: Strings, rows: Indices, filler: Strings) -> Strings:
    """The values, with `filler` in these rows. It is a scalar, one row, or a row for each."""
    both = concatenate([flatten(values), flatten(filler)])
    assert isinstance(both, Strings)
    sources = np.arange(values.size)
    gaps = elements_of(rows, values.size // len(values))
    # The remainder repeats a scalar or one row.
    sources[gaps] = values.size + np.arange(len(gaps)) % max(filler.size, 1)
    return Words.pack(both).take(sources).unpack(values.dtype, values.shape)
