"""A hash index from tags to row numbers, worked a whole batch at a time.

It is open addressing with linear probing, at most half full. Each round of a probe handles only
the tags that are still unresolved. Removal closes its gaps, so there are no tombstones for churn
to pile up.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensortable_core.arrays import Indices, Mask
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.hashing import Tags

# Long jobs go in blocks of this many keys, to keep their temporaries small and in cache.
BLOCK = 1 << 16
_SLOT_BYTES = 16
_MIN_SLOTS = 8
# A round costs about the same up to this many slots, so the last few tags look further ahead.
_SLOTS_PER_ROUND = 768
_STEPS = np.arange(1, 17)


def _slots_for(entries: int) -> int:
    return max(1 << (2 * entries - 1).bit_length(), _MIN_SLOTS)


class Index:
    """Each slot is (tag, row + 1), so that fresh zeroed memory is an empty index."""

    def __init__(self, slots: Indices) -> None:
        self.slots = slots
        self._mask = len(slots) - 1
        self._shift = np.uint64(64 - self._mask.bit_length())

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
        return self._search(tags, confirm)[1]

    def add(self, tags: Tags, rows: Indices) -> None:
        """Adds keys that are distinct and absent, and for which there is room."""
        entries = np.empty((len(tags), 2), np.int64)
        entries[:, 0] = tags.view(np.int64)
        entries[:, 1] = rows + 1
        for start in range(0, len(entries), BLOCK):
            self._place(entries[start : start + BLOCK])

    def remove(self, tags: Tags, rows: Indices) -> None:
        """Removes distinct entries that are present."""
        gaps, _ = self._search(tags, lambda at, found: found == (rows if at is None else rows[at]))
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

    def _search(
        self, tags: Tags, confirm: Callable[[Indices | None, Indices], Mask] | None
    ) -> tuple[Indices, Indices]:
        """The slot at which each search ended, and the row there."""
        at = self._home(tags)
        rows = self._probe(tags.view(np.int64), at)
        if confirm is None:
            return at, rows
        mistaken = (~confirm(None, rows) & (rows >= 0)).nonzero()[0]
        while len(mistaken):
            onward = (at[mistaken] + 1) & self._mask
            found = self._probe(tags.view(np.int64)[mistaken], onward)
            at[mistaken], rows[mistaken] = onward, found
            mistaken = mistaken[~confirm(mistaken, found) & (found >= 0)]
        return at, rows

    def _probe(self, tags: Indices, at: Indices) -> Indices:
        """Moves `at` on to the first slot that has the tag or is empty, and gives its row."""
        entries = self.slots.take(at, axis=0)
        rows = entries[:, 1] - 1
        pending = ((entries[:, 0] != tags) & (rows >= 0)).nonzero()[0]
        while len(pending):
            width = min(_SLOTS_PER_ROUND // len(pending), len(_STEPS))
            wanted = tags.take(pending)
            if width < 3:
                onward = (at.take(pending) + 1) & self._mask
            else:
                window = (at.take(pending)[:, None] + _STEPS[:width]) & self._mask
                entries = self.slots.take(window, axis=0)
                ends = (entries[..., 0] == wanted[:, None]) | (entries[..., 1] == 0)
                ends[:, -1] = True
                onward = (window[:, 0] + ends.argmax(axis=1)) & self._mask
            entries = self.slots.take(onward, axis=0)
            found = entries[:, 1] - 1
            at[pending], rows[pending] = onward, found
            pending = pending.take(((entries[:, 0] != wanted) & (found >= 0)).nonzero()[0])
        return rows

    def _place(self, entries: Indices) -> None:
        flat = self.slots.reshape(-1)
        tags, marks = entries[:, 0].copy(), entries[:, 1].copy()
        at = self._home(tags.view(np.uint64)) * 2 + 1
        while len(at):
            # All who see an empty slot write their row there, and whoever reads its own back won.
            seen = flat.take(at)
            flat[at] = np.where(seen == 0, marks, seen)
            is_winner = flat.take(at) == marks
            won, lost = is_winner.nonzero()[0], (~is_winner).nonzero()[0]
            flat[at.take(won) - 1] = tags.take(won)
            tags, marks = tags.take(lost), marks.take(lost)
            at = (at.take(lost) + 2) & (len(flat) - 1)
