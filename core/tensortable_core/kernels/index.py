"""A hash index: from keys to 64-bit tags, and from tags to row numbers, a whole batch at a time.

Stored indexes, shards and initial rows rely on the tags, so their arithmetic can never change.

The index is open addressing with linear probing, at most half full. A round of a probe handles only
the tags that are still unresolved. Removal closes its gaps, so there are no tombstones for churn
to pile up.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensortable_core.arrays import Indices, Mask, Numbers
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.words import FEW_WORDS, PaddedWords

Tags: TypeAlias = NDArray[np.uint64]

# Long jobs go in blocks of this many keys, to keep their temporaries small and in cache.
BLOCK = 1 << 14
_SLOT_BYTES = 16
_MIN_SLOTS = 8
# A round has a large fixed cost, so up to this many tags each look at the widest window of slots.
_FEW_TAGS = 192
_WIDTHS = _NARROW, _WIDE = 4, 16
# These are arrays, because numpy would turn a scalar into one at each use.
_FIRST = np.array(0xBF58476D1CE4E5B9, np.uint64)
_SECOND = np.array(0x94D049BB133111EB, np.uint64)
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)
_HALF, _LOWEST_BIT = np.array(32, np.uint64), np.array(1, np.uint64)
_ZERO, _ONE = np.array(0), np.array(1)
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


def _mix(values: Tags) -> Tags:
    """Scrambles in place. Each step can be undone, so distinct values stay distinct."""
    values *= _FIRST
    values ^= values >> _HALF
    values *= _SECOND
    return values


def hash_integers(keys: Numbers, seed: np.uint64 | Tags) -> Tags:
    """Hashes integer keys one to one, so that equal tags mean equal keys."""
    return _mix((keys.view(_UINT64) if keys.itemsize == 8 else keys.astype(_UINT64)) ^ seed)


def hash_words(strings: PaddedWords, seed: np.uint64) -> Tags:
    """Hashes string keys. Strings with equal tags may differ, and must still be compared."""
    sums = strings.lengths.astype(_UINT64)
    for positions, first, _, words, kept in strings.bands:
        stop = first + len(words)
        terms = words ^ (_kept_salts if stop <= FEW_WORDS else _salts)(int(seed), first, stop)
        # Folded once before and once after, or differences in two words' top bytes could cancel.
        terms ^= terms >> _HALF
        _mix(terms)
        terms ^= terms >> _HALF
        # A word that is all padding does not count, except for the one word of an empty string.
        if len(terms) > 1:
            later = terms[1:]
            later *= kept[1:] & _LOWEST_BIT
        total = np.add.reduce(terms) if len(terms) > 1 else terms[0]
        if positions is None:
            sums += total
        else:
            sums[positions] += total
    return _mix(sums)


def _salts(seed: int, first: int, stop: int) -> Tags:
    """A column of what the words at these places are combined with."""
    return np.arange(first, stop, dtype=_UINT64)[:, None] * _GOLDEN + np.uint64(seed)


_kept_salts = lru_cache(maxsize=1024)(_salts)


def _slots_for(entries: int) -> int:
    return max(1 << (2 * entries - 1).bit_length(), _MIN_SLOTS)


# Reads a window of slots from each slot number, which belongs to the tag at the given position.
_Windows: TypeAlias = Callable[[Indices, int, Indices | None], Indices]


class Index:
    """A hash table of slots. Each has a tag and a mark, which is row + 1, or 0 if it is empty."""

    def __init__(self, slots: Indices) -> None:
        self.slots = slots
        self._mask = len(slots) - 1
        self._shift = np.array(64 - self._mask.bit_length(), np.uint64)
        # Item i is all the slots of the window that starts at slot i, so one copy fetches them.
        self._overlapping: dict[int, Numbers] = {
            width: np.ndarray(
                len(slots) - width + 1, f"V{width * _SLOT_BYTES}", slots, 0, _SLOT_BYTES
            )
            for width in _WIDTHS
            if width <= len(slots)
        }

    @staticmethod
    def with_room_for(entries: int, zeros: Callable[..., Buffer] = Buffer.zeros) -> Index:
        return Index(zeros(np.int64, (2,), _slots_for(entries)).array)

    @staticmethod
    def bytes_for(entries: int) -> int:
        return _slots_for(entries) * _SLOT_BYTES

    @property
    def room(self) -> int:
        return len(self.slots) // 2

    def resized(self, entries: int) -> Index:
        """A copy with room for `entries`. This one stays readable meanwhile."""
        resized = Index.with_room_for(entries)
        # Otherwise the first step that adds keys would fault in every page, with readers shut out.
        resized.slots[:: mmap.PAGESIZE // _SLOT_BYTES] = 0
        for start in range(0, len(self.slots), BLOCK):
            block = self.slots[start : start + BLOCK]
            resized._place(block.take(block[:, 1].nonzero()[0], axis=0))
        return resized

    def find(
        self, tags: Tags, confirm: Callable[[Indices | None, Indices], Mask] | None
    ) -> Indices:
        """The row of each tag, or -1.

        Where equal tags may be different keys, `confirm(positions, rows)` says which of those keys
        are the ones in those rows. None for the positions means all of them.
        """
        rows = _any_row_with(tags, (tags >> self._shift).view(_INT64), self.windows)
        if confirm and len(among := (confirm(None, rows) < (rows >= _ZERO)).nonzero()[0]):
            rows[among] = self._walk(tags[among], lambda at, found: confirm(among[at], found))[1]
        return rows

    def add(self, tags: Tags, rows: Indices) -> None:
        """Adds keys that are distinct and absent, and for which there is room."""
        entries = np.empty((len(tags), 2), np.int64)
        entries[:, 0] = tags.view(np.int64)
        entries[:, 1] = rows + 1
        for start in range(0, len(entries), BLOCK):
            self._place(entries[start : start + BLOCK])

    def remove(self, tags: Tags, rows: Indices) -> None:
        """Removes distinct entries that are present."""
        gaps, _ = self._walk(tags, lambda at, found: found == rows[at])
        self.slots[gaps] = 0
        # An entry behind a gap can no longer be reached: lift out the rest of each run, and put
        # those entries back.
        lifted = []
        while len(gaps):
            gaps = (gaps + 1) & self._mask
            entries = self.slots.take(gaps, axis=0)
            taken = entries[:, 1].nonzero()[0]
            gaps = gaps.take(taken)
            lifted.append(entries.take(taken, axis=0))
            self.slots[gaps] = 0
        if lifted:
            self._place(np.concatenate(lifted))

    def _home(self, tags: Tags) -> Indices:
        return (tags >> self._shift).view(np.int64)

    def windows(self, at: Indices, width: int, positions: Indices | None = None) -> Indices:
        """The `width` slots from each of `at`, as tag, mark, tag, mark and so on."""
        if width == 1:
            return self.slots.take(at, 0, None, "wrap").ravel()
        try:
            found: Indices = self._overlapping[width][at].view(_INT64)
        except LookupError:
            # A window goes past the last slot. It wraps, but must not show any slot twice.
            windows = self.slots.take(at[:, None] + np.arange(width), 0, None, "wrap")
            windows[:, len(self.slots) :] = 0
            return windows.ravel()
        return found

    def _walk(
        self, tags: Tags, is_it: Callable[[Indices, Indices], Mask]
    ) -> tuple[Indices, Indices]:
        """Probes slot by slot until `is_it(positions, rows)` accepts, and gives slots and rows."""
        at, wanted = self._home(tags), tags.view(np.int64)
        rows = np.full(len(tags), -1)
        pending = np.arange(len(tags))
        while len(pending):
            entries = self.slots.take(at.take(pending), axis=0)
            found = entries[:, 1] - 1
            goes_on = found >= 0
            candidates = (goes_on & (entries[:, 0] == wanted.take(pending))).nonzero()[0]
            ends = candidates[is_it(pending.take(candidates), found.take(candidates))]
            rows[pending.take(ends)] = found.take(ends)
            goes_on[ends] = False
            pending = pending[goes_on]
            at[pending] = (at.take(pending) + 1) & self._mask
        return at, rows

    def _place(self, entries: Indices) -> None:
        """Stores entries, each in the first empty slot from its home on."""
        flat = self.slots.reshape(-1)
        tags, marks = entries[:, 0].copy(), entries[:, 1].copy()
        at = self._home(tags.view(np.uint64)) * 2 + 1
        while len(at):
            # Several entries may write their mark to one empty slot. The one that stays has won it.
            seen = flat.take(at)
            flat[at] = np.where(seen == 0, marks, seen)
            is_winner = flat.take(at) == marks
            won, lost = is_winner.nonzero()[0], (~is_winner).nonzero()[0]
            flat[at.take(won) - 1] = tags.take(won)
            tags, marks = tags.take(lost), marks.take(lost)
            at = (at.take(lost) + 2) & (len(flat) - 1)


def find_in_each(indexes: Sequence[Index], tags: Tags, counts: Sequence[int]) -> Indices:
    """As Index.find, for a run of the tags in each index, where equal tags are equal keys.

    A small probe is mostly the fixed cost of numpy's calls, and this pays it once for all.
    """
    bounds = np.cumsum([0, *counts])

    def windows(at: Indices, width: int, positions: Indices | None) -> Indices:
        cuts = (bounds if positions is None else positions.searchsorted(bounds)).tolist()
        runs = zip(indexes, cuts, cuts[1:], strict=False)
        return np.concatenate([index.windows(at[a:b], width) for index, a, b in runs if a < b])

    shifts = np.array([index._shift for index in indexes]).repeat(counts)
    return _any_row_with(tags, (tags >> shifts).view(_INT64), windows)


def _any_row_with(tags: Tags, at: Indices, windows: _Windows) -> Indices:
    """For each tag, a row that has it, or -1. It is written to make few calls of numpy.

    If the index has one tag twice, a tag may get another's row, which confirming then corrects.
    """
    wanted, width = tags.view(_INT64), _WIDE if len(at) <= _FEW_TAGS else 1
    rows, pending = _look(windows(at, width, None), wanted, width)
    positions = pending
    while len(pending):
        at, wanted = at.take(pending) + width, wanted.take(pending)
        width = _WIDE if len(at) <= _FEW_TAGS else _NARROW
        rows[positions], pending = _look(windows(at, width, positions), wanted, width)
        positions = positions.take(pending)
    return rows


def _look(slots: Indices, wanted: Indices, width: int) -> tuple[Indices, Indices]:
    """Makes one round of a probe, over a window of slots for each tag.

    It gives each tag's row, and the positions that are still unresolved, whose rows mean nothing.
    """
    marks = slots[1::2]
    if width == 1:
        rows = marks - _ONE
        return rows, ((slots[::2] != wanted) & (rows >= _ZERO)).nonzero()[0]
    # A match is a match wherever in the window it lies, so the order does not matter.
    is_match = slots[::2] == wanted.repeat(width)
    found = marks[matches := is_match.nonzero()[0]]
    # The tag 0 matches empty slots too.
    if len(real := found.nonzero()[0]) < len(found):
        matches, found = matches.take(real), found.take(real)
    if len(found) == len(wanted):
        return found - _ONE, real[:0]
    rows = np.zeros(len(wanted), _INT64)
    rows[matches >> width.bit_length() - 1] = found
    rows -= _ONE
    is_match |= marks == _ZERO
    # Read as integers, a window's flags say at once whether any is set.
    ends = is_match.view(np.uint32) if width == _NARROW else is_match.view(_UINT64)
    return rows, np.logical_not(ends if width == _NARROW else ends[::2] | ends[1::2]).nonzero()[0]
