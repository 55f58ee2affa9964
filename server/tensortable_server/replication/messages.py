"""What the arbiter holds for a shard, and what its replicas say to each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from tensortable_server.storage.timeline import Timeline

# A resource's uid, and a shard's number.
ShardId: TypeAlias = tuple[str, int]

# An epoch's high bits count the restores of the arbiter, so that no epoch is ever used twice.
_RESTORES_SHIFT = 32
# The epochs of a shard that has no followers are random, and all but surely above this.
_MAX_EPOCH = 1 << 44


def show(shard: ShardId) -> str:
    return f"shard {shard[1]} of {shard[0]}"


def restores_before(epoch: int) -> int:
    return epoch >> _RESTORES_SHIFT


@dataclass(frozen=True)
class ReplicaSet:
    """A shard's record at the arbiter. It changes only by compare-and-swap on `revision`."""

    primary: str
    followers: tuple[str, ...]
    in_sync: tuple[str, ...]
    epoch: int
    revision: int
    # The copies that a write needs, counting the primary's.
    min_copies: int = 1
    # The follower to which the primary should hand over, once that one is in sync.
    successor: str = ""
    # How often the arbiter has been restored from a snapshot.
    restores: int = 0
    # The nodes that have not reported since then, any of which may have the latest history.
    awaited: tuple[str, ...] = ()

    @property
    def holders(self) -> tuple[str, ...]:
        return self.primary, *self.followers

    @property
    def is_outdated(self) -> bool:
        """Whether it is from before a restore, and so may name replicas that lack writes."""
        is_earlier = self.epoch > 0 and restores_before(self.epoch) != self.restores
        return is_earlier or bool(self.awaited)

    def with_copy_on(self, node: str) -> ReplicaSet:
        """The set after a restore, once this node has reported that it has the shard."""
        if node == self.primary:
            return self
        followers = self.followers if node in self.followers else (*self.followers, node)
        # Without an epoch, the primary would serve without asking the others.
        return replace(self, followers=followers, epoch=max(self.epoch, 1))

    def led_by(self, primary: str, in_sync: Sequence[str]) -> ReplicaSet:
        """The set of the next epoch."""
        return replace(
            self,
            primary=primary,
            followers=tuple(it for it in (*self.followers, self.primary) if it != primary),
            in_sync=tuple(it for it in in_sync if it != primary),
            epoch=max(self.epoch, self.restores << _RESTORES_SHIFT) + 1,
            awaited=(),
        )


class Mark(NamedTuple):
    """A place in a history. One primary writes each epoch, so equal marks mean equal histories."""

    position: int
    epoch: int


NO_MARK = Mark(0, 0)


def tip(timeline: Timeline) -> Mark:
    return Mark(timeline.position, timeline.epoch)


def recency(timeline: Timeline) -> tuple[int, int]:
    """Orders a shard's histories. The greatest has every write that any other acknowledged."""
    return timeline.epoch if timeline.epoch < _MAX_EPOCH else 0, timeline.position


def last_shared(one: Timeline, other: Timeline) -> int | None:
    """The last position that is known to be the same in both histories."""
    ends = {min(one.position, other.position)}
    ends.update(first - 1 for first, _ in (*one.epochs, *other.epochs))
    shared = (at for at in ends if (epoch := one.epoch_at(at)) and epoch == other.epoch_at(at))
    return max(shared, default=None)


@dataclass(frozen=True)
class Records:
    """The next records, in the log's own form."""

    bodies: Sequence[Any]
    nbytes: int


@dataclass(frozen=True)
class Snapshot:
    """Whole contents in the log's own form, which take the place of a follower's."""

    timeline: Timeline
    contents: Any = field(repr=False)
    nbytes: int


@dataclass(frozen=True)
class Cut:
    """Drops the records after a position, none of which was acknowledged."""

    position: int
    nbytes = 0


@dataclass(frozen=True)
class Release:
    """Says that the primary has stopped serving, so that its successor need not wait."""

    nbytes = 0


Entry: TypeAlias = Records | Snapshot | Cut | Release


@dataclass(frozen=True)
class Request:
    """A primary's request to one follower. With no entry, it only asks for the history."""

    shard: ShardId
    # With 0, the request changes nothing.
    epoch: int = 0
    wants_lease: bool = False
    # The follower takes the entry only if its history ends here, so a repeat does no harm.
    after: Mark = NO_MARK
    entry: Entry | None = None


class Reply(NamedTuple):
    """A follower's state after a request."""

    # The latest that it knows.
    epoch: int
    timeline: Timeline
    # Whether it has an undamaged replica that takes writes.
    is_sound: bool


class Beat(NamedTuple):
    """One shard's part of a heartbeat."""

    shard: ShardId
    epoch: int
    wants_lease: bool
