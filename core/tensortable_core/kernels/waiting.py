"""The counts of the keys that wait for admission, in a fixed number of buckets.

A bucket has the fingerprints and counts of its eight keys that were named last, so the counts never
fill up: a new key pushes an old one out. A key's bucket and fingerprint are the first bits of the
hash that picks its shard, so the counts can be split and joined for any number of shards.
Stored counts rely on all of this, so it can never change.

An *entry* is one key's bucket number, fingerprint and count, in 18, 24 and 8 bits of a uint64.
A *change* is a matrix of uint32, whose rows are a bucket's number and then its eight slots.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.changes import Edit, Steps
from tensortable_core.kernels.index import BLOCK
from tensortable_core.kernels.shard_hash import shard_tags, shards_of_tags

_BUCKETS, _SLOTS = 1 << 18, 8
_NBYTES = 4 * _BUCKETS * _SLOTS
_COUNT = 0xFF
_ENTRY = np.dtype("<u8")


class WaitingKeys:
    """A table's buckets. They take no memory until a key waits."""

    def __init__(self) -> None:
        # A slot is the last 32 bits of an entry, or 0. A bucket's latest key comes first.
        self._slots = Buffer.zeros(np.uint32, (_SLOTS,))
        # The size of to_bytes().
        self.live_bytes = 0

    @staticmethod
    def from_bytes(data: bytes, space: Workspace) -> WaitingKeys:
        """Takes what to_bytes() gave, for one table or for several shards in a row."""
        waiting, entries = WaitingKeys(), _parsed(data)
        if len(entries):
            space.reserve(_NBYTES)
            waiting._slots.resize(_BUCKETS)
            _fill(waiting._slots.array, _buckets_of(entries), entries)
            waiting.live_bytes = _ENTRY.itemsize * int(np.count_nonzero(waiting._slots.array))
        return waiting

    def to_bytes(self) -> bytes:
        """The entries, in the order of their slots."""
        places = np.flatnonzero(self._slots.array)
        return _serialized(places // _SLOTS << 32 | self._slots.array.take(places))

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def take(self, buckets: Indices) -> Numbers:
        """Copies the slots of these buckets."""
        if not self.nbytes:
            return np.zeros((len(buckets), _SLOTS), np.uint32)
        return self._slots.array.take(buckets, axis=0)

    def change_to(self, data: bytes) -> Numbers:
        """The change that replaces these counts with what to_bytes() gave elsewhere."""
        other, buckets = WaitingKeys.from_bytes(data, Workspace()), np.arange(_BUCKETS)
        buckets = buckets[(self.take(buckets) != other.take(buckets)).any(axis=1)]
        return np.column_stack([buckets.astype(np.uint32), other.take(buckets)])

    def extended(self, edit: Edit, change: Numbers) -> Edit:
        """The edit that also stores these buckets. Of a bucket that is repeated, the last wins."""
        last = len(change) - 1 - np.unique(change[::-1, 0], return_index=True)[1]

        def grow() -> None:
            edit.grow()
            self._slots.resize(_BUCKETS)

        def steps() -> Steps:
            for start in range(0, len(last), BLOCK):
                block = change.take(last[start : start + BLOCK], axis=0)
                buckets, slots = block[:, 0], block[:, 1:]
                gained = np.count_nonzero(slots) - np.count_nonzero(self.take(buckets))
                self._slots.array[buckets] = slots
                self.live_bytes += _ENTRY.itemsize * int(gained)
                yield

        overlaid = edit.overlaid_steps
        return replace(
            edit,
            steps=lambda: chain(edit.steps(), steps()),
            extra_bytes=edit.extra_bytes + _NBYTES - self.nbytes,
            grow=grow,
            overlaid_steps=overlaid and (lambda: chain(overlaid(), steps())),
        )


class PendingCounts:
    """Copies of the buckets of some keys, as the steps of a group have left them."""

    def __init__(self, waiting: WaitingKeys, keys: Array) -> None:
        # Each key's entry, with a count of 0.
        self._entries = (shard_tags(keys) >> np.uint64(22)).view(np.int64) << 8
        self._buckets = np.unique(_buckets_of(self._entries))
        self._slots = waiting.take(self._buckets)

    def count(self, keys: Indices, admit_after: int) -> tuple[Mask, Numbers]:
        """Counts one step for these keys, by position. Gives those it admits, and the change."""
        entries, repeats = np.unique(self._entries.take(keys), return_inverse=True)
        buckets, homes = np.unique(_buckets_of(entries), return_inverse=True)
        places = self._buckets.searchsorted(buckets)
        before = self._slots.take(places, axis=0)
        fingerprints = entries.astype(np.uint32)[:, None] >> 8
        known, slots = (before.take(homes, axis=0) >> 8 == fingerprints).nonzero()
        counts = np.ones(len(entries), np.int64)
        np.add.at(counts, known, before[homes.take(known), slots] & _COUNT)
        before[homes.take(known), slots] = 0
        is_admitted = counts >= admit_after
        # The keys that still wait go in front of the others in their buckets.
        others, after = np.flatnonzero(before), np.zeros_like(before)
        _fill(
            after,
            np.concatenate([homes[~is_admitted], others // _SLOTS]),
            np.concatenate([(entries | counts)[~is_admitted], before.take(others)]),
        )
        self._slots[places] = after
        return is_admitted.take(repeats), np.column_stack([buckets.astype(np.uint32), after])


def checked_change(change: Array) -> Numbers:
    """Checks a change that was journaled."""
    if not (isinstance(change, np.ndarray) and change.dtype == np.uint32):
        raise _bad_counts()
    if change.shape[1:] != (1 + _SLOTS,) or (change[:, 0] >= _BUCKETS).any():
        raise _bad_counts()
    return change


def counts_of_shard(data: bytes, shard: int, shards: int) -> bytes:
    """The part of to_bytes() that is about the keys of one shard."""
    entries = _parsed(data)
    owners = shards_of_tags(entries.view(np.uint64) << np.uint64(14), shards)
    return _serialized(entries[owners == shard])


def _serialized(entries: Indices) -> bytes:
    return entries.astype(_ENTRY).tobytes()


def _parsed(data: bytes) -> Indices:
    if len(data) % _ENTRY.itemsize:
        raise _bad_counts()
    entries = np.frombuffer(data, _ENTRY)
    if len(entries) and int(entries.max()) >> 32 >= _BUCKETS:
        raise _bad_counts()
    return entries.astype(np.int64)


def _bad_counts() -> InvalidArgumentError:
    return InvalidArgumentError(
        "the counts of the keys that wait for admission are malformed", Reason.BAD_VALUE
    )


def _buckets_of(entries: Indices) -> Indices:
    return entries >> 32


def _fill(slots: Numbers, homes: Indices, entries: Indices) -> None:
    """Puts the entries, in order, in the empty rows that `homes` gives, for as many as fit."""
    order = homes.argsort(kind="stable")
    homes, sizes = homes.take(order), np.bincount(homes, minlength=len(slots))
    ranks = np.arange(len(homes)) - (sizes.cumsum() - sizes).take(homes)
    fits = ranks < _SLOTS
    slots[homes[fits], ranks[fits]] = entries.take(order[fits]).astype(np.uint32)
