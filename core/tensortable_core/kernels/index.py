"""A hash index: from keys to 64-bit tags, and from tags to row numbers, a whole batch at a time.

Stored indexes, shards and initial rows rely on the tags, so their arithmetic can never change.

The index is open addressing with linear probing, at most half full. A round of a probe handles only
the tags that are still unresolved. Removal closes its gaps, so there are no tombstones for churn
to pile up.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensortable_core.arrays import Indices, Mask, Numbers
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.words import Words

Tags: TypeAlias = NDArray[np.uint64]

# Long jobs go in blocks of this many keys, to keep their temporaries small and in cache.
BLOCK = 1 << 14
_SLOT_BYTES = 16
_MIN_SLOTS = 8
# A round has a fixed cost of about this many slots, so the fewer the tags, the further each looks.
_SLOTS_PER_ROUND = 2048
_STEPS = np.arange(16)[:, None]
# These are arrays, because numpy would turn a scalar into one at each use.
_FIRST = np.array(0xBF58476D1CE4E5B9, np.uint64)
_SECOND = np.array(0x94D049BB133111EB, np.uint64)
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)
_HALF = np.array(32, np.uint64)
_ONE = np.array(1)


def _mix(values: Tags) -> Tags:
    """Scrambles in place. Each step can be undone, so distinct values stay distinct."""
    values *= _FIRST
    values ^= values >> _HALF
    values *= _SECOND
    return values


def hash_integers(keys: Numbers, seed: np.uint64 | Tags) -> Tags:
    """Hashes integer keys one to one, so that equal tags mean equal keys."""
    return _mix((keys.view(np.uint64) if keys.itemsize == 8 else keys.astype(np.uint64)) ^ seed)


def hash_words(strings: Words, seed: np.uint64) -> Tags:
    """Hashes string keys. Strings with equal tags may differ, and must still be compared."""
    terms = strings.places.view(np.uint64) * _GOLDEN
    terms += seed
    terms ^= strings.words
    # Folded once before and once after, or differences in two words' top bytes could cancel.
    terms ^= terms >> _HALF
    _mix(terms)
    terms ^= terms >> _HALF
    if len(terms) > len(strings.lengths):
        terms = np.add.reduceat(terms, strings.starts)
    terms += strings.lengths.view(np.uint64)
    return _mix(terms)


def _slots_for(entries: int) -> int:
    return max(1 << (2 * entries - 1).bit_length(), _MIN_SLOTS)


# Reads slots by number. Each column of numbers belongs to one of the tags at the given positions.
_SlotsAt: TypeAlias = Callable[[Indices, Indices | None], Indices]


class Index:
    """A hash table of slots. Each has a tag and a mark, which is row + 1, or 0 if it is empty."""

    def __init__(self, slots: Indices) -> None:
        self.slots = slots
        self._mask = len(slots) - 1
        self._shift = np.array(64 - self._mask.bit_length(), np.uint64)

    @staticmethod
    def with_room_for(entries: int) -> Index:
        return Index(Buffer.zeros(np.int64, (2,), _slots_for(entries)).array)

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
        rows = _any_row_with(tags, self._home(tags), self._slots_at)
        if confirm is not None and (mistaken := ~confirm(None, rows) & (rows >= 0)).any():
            among = mistaken.nonzero()[0]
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

    def _slots_at(self, at: Indices, positions: Indices | None) -> Indices:
        return self.slots.take(at, axis=0, mode="wrap")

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

    def slots_at(at: Indices, positions: Indices | None) -> Indices:
        cuts = (bounds if positions is None else positions.searchsorted(bounds)).tolist()
        runs = [
            index.slots.take(at[..., start:stop], axis=0, mode="wrap")
            for index, start, stop in zip(indexes, cuts, cuts[1:], strict=False)
            if start < stop
        ]
        return np.concatenate(runs, axis=-2)

    shifts = np.array([index._shift for index in indexes]).repeat(counts)
    return _any_row_with(tags, (tags >> shifts).view(np.int64), slots_at)


def _any_row_with(tags: Tags, at: Indices, slots_at: _SlotsAt) -> Indices:
    """For each tag, a row that has it, or -1. It is written to make few calls of numpy."""
    wanted = tags.view(np.int64)
    marks, pending, width = _look(at, wanted, slots_at, None)
    positions = pending
    while len(pending):
        at, wanted = at.take(pending) + width, wanted.take(pending)
        marks[positions], pending, width = _look(at, wanted, slots_at, positions)
        positions = positions.take(pending)
    marks -= _ONE
    return marks


def _look(
    at: Indices, wanted: Indices, slots_at: _SlotsAt, positions: Indices | None
) -> tuple[Indices, Indices, int]:
    """Makes one round of a probe, over a window of slots from each of `at`.

    It gives each tag's mark or 0, the positions that are still unresolved, and the window's width.
    """
    if len(at) > _SLOTS_PER_ROUND // 8:
        width = 1 if len(at) > _SLOTS_PER_ROUND // 2 else _SLOTS_PER_ROUND // len(at)
    else:
        width = len(_STEPS) if len(at) <= _SLOTS_PER_ROUND // 32 else 8
    entries = slots_at(at if width == 1 else at + _STEPS[:width], positions)
    seen, is_match = entries[..., 1], entries[..., 0] == wanted
    if width == 1:
        marks = is_match.astype(np.int64)
        marks *= seen
        return marks, (marks != seen).nonzero()[0], width
    # A match is a match wherever in the window it lies, so the order does not matter.
    marks = np.maximum.reduce(seen, where=is_match, initial=0)
    if len(marks.nonzero()[0]) == len(marks):
        return marks, marks[:0], width
    return marks, ((marks == 0) & (np.minimum.reduce(seen) != 0)).nonzero()[0], width
