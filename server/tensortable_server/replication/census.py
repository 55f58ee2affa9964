"""What the replicas say they have, which decides who leads after a restart or a restore.

It also shows a restore that the arbiter cannot, as when a copy of its files was put back.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tensortable_server.replication.messages import ReplicaSet, Reply, recency

# A silent replica may have used epochs that a restored set lacks, so this many are left out.
# An accepted loss leaves out more, as it must outrank a replica that has itself left some out.
_SKIPPED_EPOCHS, _SKIPPED_AT_A_LOSS = 1 << 10, 1 << 18


class Census:
    """The answers of those replicas of a set that gave one."""

    def __init__(self, replicas: ReplicaSet, replies: Mapping[str, Reply]) -> None:
        self._replicas, self._replies = replicas, replies
        self._members = {replicas.primary, *replicas.in_sync}
        unanswered = (node for node in replicas.holders if node not in replies)
        self.silent = [*dict.fromkeys((*unanswered, *replicas.awaited))]
        # The recency of each sound replica.
        self.sound = {node: recency(it.timeline) for node, it in replies.items() if it.is_sound}
        self._epoch = max([replicas.epoch, *(epoch for epoch, _ in self.sound.values())])

    @property
    def is_outdated(self) -> bool:
        """Whether the set is from before a restore, which the arbiter may not have counted."""
        return self._replicas.is_outdated or self._epoch > self._replicas.epoch

    @property
    def lacking(self) -> list[str]:
        """The members that gave no sound history. Theirs may have been the latest."""
        return sorted(self._members - self.sound.keys())

    @property
    def is_complete(self) -> bool:
        return not (self.silent or self.lacking)

    @property
    def latest(self) -> str:
        return max(self.sound, key=self.sound.__getitem__)

    @property
    def is_lost(self) -> bool:
        """Whether each member says that it has nothing of the shard."""
        replies = map(self._replies.get, self._members)
        return all(it and not it.is_sound and not it.timeline.position for it in replies)

    def clears(self, node: str) -> bool:
        """Whether no write that this member lacks can have been acknowledged."""
        if self.is_outdated or node not in self.sound:
            return False
        no_later = {other for other, it in self.sound.items() if it <= self.sound[node]}
        if self._members & self.sound.keys() - no_later:
            return False
        # Only a member can have taken over, and it needed enough copies for each write.
        unknown = len(self._replicas.holders) - len(no_later)
        return self._members.isdisjoint(self.silent) or unknown < self._replicas.min_copies

    def led_by(self, member: str) -> ReplicaSet:
        """The set that a member claims, once it is cleared."""
        return self._skipping(_SKIPPED_EPOCHS).led_by(member, self._replicas.in_sync)

    def led_by_latest(self) -> ReplicaSet:
        """The set in which the latest history leads alone."""
        return self._skipping(_SKIPPED_AT_A_LOSS).led_by(self.latest, ())

    def _skipping(self, epochs: int) -> ReplicaSet:
        return replace(self._replicas, epoch=self._epoch + (epochs if self.silent else 0))
