"""Strings as runs of 8-byte words, the form in which numpy can hash, compare and move them.

Each string is padded with zeros to whole words (one, if it is empty). One long string never pads
the others to its length.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortable_core.arrays import Array, Indices, Mask, Shape, concatenate, flatten
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings

# Entry n keeps a word's first n bytes.
_KEEP_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_IS_KEPT = (_KEEP_BYTES & np.uint64(0x0101010101010101)).astype(np.uint64)
_NO_WORDS, _PADDING = np.zeros(0, np.uint64), np.zeros(8, np.uint8)
# These are arrays, because numpy would turn a scalar into one at each use.
_ONE, _THREE, _SEVEN = map(np.array, (1, 3, 7))
_UINT64 = np.dtype(np.uint64)
# What follows from the height of a band is remembered, for bands that end within this many words.
FEW_WORDS = 64


def word_counts(lengths: Indices) -> Indices:
    counts: Indices = np.maximum((lengths + _SEVEN) >> _THREE, _ONE)
    return counts


@dataclass(slots=True)
class Words:
    """Strings packed into 8-byte words.

    String i has lengths[i] bytes, in the words from words[starts[i]].
    """

    words: NDArray[np.uint64]
    lengths: Indices
    starts: Indices
    # For each word, the position of its string, and its place in that string.
    owners: Indices
    places: Indices

    @staticmethod
    def _laid_out(lengths: Indices) -> Words:
        """Works out where strings of these lengths go, and leaves `words` to the caller."""
        counts = word_counts(lengths)
        ends = counts.cumsum()
        total = ends.item(-1) if len(ends) else 0
        starts = ends - counts
        # Not repeat(), which holds the GIL however long it takes.
        owners = np.zeros(total, np.int64)
        owners[starts[1:]] = _ONE
        owners.cumsum(out=owners)
        places = np.arange(total)
        places -= starts.take(owners, mode="clip")
        return Words(_NO_WORDS, lengths, starts, owners, places)

    @staticmethod
    def pack(strings: Strings) -> Words:
        packed = Words._laid_out(strings.lengths)
        padded = np.concatenate([strings.data, _PADDING])
        word_at_byte: NDArray[np.uint64] = np.ndarray(len(padded) - 7, np.uint64, padded, 0, (1,))
        at = strings.offsets.take(packed.owners, mode="clip")
        at += packed.places << _THREE
        # Not take(): it would first copy this overlapping view, at eight times the data's size.
        words = packed.words = word_at_byte[at]
        words &= _KEEP_BYTES.take(strings.offsets[1:].take(packed.owners) - at, mode="clip")
        return packed

    @staticmethod
    def gather(heap: NDArray[np.uint64], starts: Indices, lengths: Indices) -> Words:
        """The strings that begin at `starts` in a heap of words."""
        packed = Words._laid_out(lengths)
        at = starts.take(packed.owners, mode="clip")
        at += packed.places
        packed.words = heap.take(at, mode="clip")
        return packed

    def take(self, positions: Indices) -> Words:
        return Words.gather(self.words, self.starts.take(positions), self.lengths.take(positions))

    def unpack(self, dtype: DType, shape: Shape) -> Strings:
        bytes_left = self.lengths.take(self.owners, mode="clip") - (self.places << _THREE)
        is_kept = _IS_KEPT.take(bytes_left, mode="clip").view(np.bool_)
        data = self.words.view(np.uint8)[is_kept]
        return Strings.from_lengths(dtype, data, self.lengths).reshape(shape)


class PaddedWords:
    """Strings laid out for hashing and comparing, as matrices with a column for each string.

    Whole rows are much faster to work through than ragged runs. The first matrix is as tall as
    typical strings need. The rest of the longer ones, which are the minority, is laid out likewise.
    """

    def __init__(self, strings: Strings) -> None:
        at, positions, first, nbytes = strings.offsets[:-1], None, 0, len(strings.data)
        self.lengths = lengths = strings.offsets[1:] - at
        self.bands: list[Band] = []
        while len(lengths):
            longest = lengths.item(lengths.argmax())
            height = max(min(longest + 7, 2 * nbytes // len(lengths) + 8) >> 3, 1)
            if positions is None:
                padded = b"".join((strings.data.data, bytes(longest + 8)))
            stop = first + height
            run, places, byte_places = (_kept_layout if stop <= FEW_WORDS else _layout)(first, stop)
            # One item holds all the words of a string, as numpy is slow to fetch an unaligned one.
            runs = np.ndarray(len(padded) - 8 * height + 1, run, padded, 0, 1)
            # Not take(): it would first copy this overlapping view, at many times the data's size.
            words = np.ndarray((height, len(at)), _UINT64, runs[at], 0, (8, 8 * height)).copy()
            kept = _KEEP_BYTES.take(lengths - byte_places, None, None, "clip")
            words &= kept
            self.bands.append(Band(positions, first, places, words, kept))
            first = stop
            if longest <= 8 * height:
                break
            longer = (lengths > 8 * height).nonzero()[0]
            positions = longer if positions is None else positions.take(longer)
            at, lengths = at.take(longer) + 8 * height, lengths.take(longer) - 8 * height
            nbytes = int(lengths.sum())

    def equal_in(self, heap: NDArray[np.uint64], starts: Indices, lengths: Indices) -> Mask:
        """Whether each string equals the one at its entry of `starts` in a heap of words."""
        equal: Mask = self.lengths == lengths
        for positions, _, places, words, kept in self.bands:
            at = starts.copy() if positions is None else starts.take(positions)
            theirs = heap.take(at + places, None, None, "clip")
            theirs &= kept
            if (differs := theirs != words).item(differs.argmax()):
                unequal = np.logical_or.reduce(differs).nonzero()[0]
                equal[unequal if positions is None else positions.take(unequal)] = False
        return equal


def _layout(first: int, stop: int) -> tuple[np.dtype[Any], Indices, Indices]:
    """For a band of these words: the dtype of a run of them, and as columns their places.

    The places count words from the start of a string, and then bytes from the start of the band.
    """
    places = np.arange(first, stop)[:, None]
    return np.dtype((np.void, 8 * (stop - first))), places, 8 * (places - first)


_kept_layout = lru_cache(maxsize=256)(_layout)


class Band(NamedTuple):
    """A run of the words of some strings, which are all of them if `positions` is None."""

    positions: Indices | None
    # The place of the first row's words in their strings, and that of each row's.
    first: int
    places: Indices
    words: NDArray[np.uint64]
    # The bits of each word that belong to its string. The others are padding.
    kept: NDArray[np.uint64]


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
        equal = PaddedWords(left).equal_in(theirs.words, theirs.starts, theirs.lengths)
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
