"""Where a resource is in its history, and from where a reader of its feed may go on."""

from __future__ import annotations

import secrets
from typing import NamedTuple

_MAX_EPOCHS = 64


def new_epoch() -> int:
    return secrets.randbits(64) or 1


class Timeline(NamedTuple):
    """Each record, and each replacement of the contents, takes the next position.

    Each run of a server writes under its own random epoch. So if a crash or a restored backup
    makes a position come again, it comes under another epoch.
    """

    position: int
    # The first position of each epoch, and the epoch, oldest first. No reader is before the first.
    epochs: tuple[tuple[int, int], ...]
    # Whether a cursor has been given out. Only then are records complete and kept for readers.
    is_followed: bool = False

    @staticmethod
    def new() -> Timeline:
        return Timeline(0, ((0, new_epoch()),))

    def epoch_at(self, position: int) -> int | None:
        """The epoch of a position, or None if no reader may go on from there."""
        if position > self.position or (position < self.position and not self.is_followed):
            return None
        return next((epoch for first, epoch in reversed(self.epochs) if first <= position), None)

    @property
    def epoch(self) -> int:
        return self.epochs[-1][1]

    def advanced(self, records: int, epoch: int) -> Timeline:
        epochs = self.epochs
        if epoch != epochs[-1][1]:
            epochs = (*epochs[1 - _MAX_EPOCHS :], (self.position + 1, epoch))
        return Timeline(self.position + records, epochs, self.is_followed)

    def replaced(self, epoch: int) -> Timeline:
        """After a change that has no record, which no reader can get past without a reset."""
        return Timeline(self.position + 1, ((self.position + 1, epoch),), self.is_followed)

    def cut(self, position: int) -> Timeline:
        """Without the records after a position, which must have an epoch."""
        epochs = tuple(each for each in self.epochs if each[0] <= position)
        return Timeline(position, epochs, self.is_followed)

    def followed(self) -> Timeline:
        """After the first cursor is given out. The records before it are of no use to readers."""
        if self.is_followed:
            return self
        return Timeline(self.position, ((self.position, self.epoch),), is_followed=True)
