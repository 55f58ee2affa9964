"""A resource's place in its history, its waiting readers, and its records if it has no journal."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence

from tensortable_server.storage.records import Body, memory_of
from tensortable_server.storage.timeline import Timeline

# What Python takes for each record beyond its bytes.
_RECORD_OVERHEAD = 400
# The turns of the loop from a commit to its last reply: one wakes the group's other calls, and two
# leave `work.uncancellable`. A wrong count costs only time.
_REPLY_TURNS = 3


class Rings:
    """The memory that a server has for the latest records of resources that are not stored."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self.feeds: set[Feed] = set()

    def trim(self) -> None:
        """Takes from the feed that holds most, so that a busy one never empties a quiet one."""
        while self.nbytes > self.limit:
            largest = max(self.feeds, key=lambda feed: feed.ring_bytes)
            largest.drop_oldest(min(self.nbytes - self.limit, self.limit // 64 + 1))


class Feed:
    """Counts a resource's committed changes. It changes only on the loop, just after they apply."""

    def __init__(self) -> None:
        self.timeline = Timeline.new()
        # The epoch of all that this process commits.
        self.epoch = self.timeline.epoch
        # Set once a reader has come.
        self.rings: Rings | None = None
        self.ring_bytes = 0
        # The bytes of journaled records that the ring is still to take, for readers that keep up.
        self.tail_room = 0
        # How often a reader's cursor has been answered with a reset.
        self.resets = 0
        # By time.monotonic().
        self.swept_at = 0.0
        # Encoded records by their positions, which have no gaps, and the memory of each.
        self._ring: dict[int, tuple[Body, int]] = {}
        self._oldest = 0
        self._waiters: set[asyncio.Future[None]] = set()

    def advance(self, records: int, bodies: Sequence[Body], room: float = math.inf) -> None:
        """Counts records that have been applied, and keeps any bodies that fit in `room`."""
        first = self.timeline.position + 1
        self.timeline = self.timeline.advanced(records, self.epoch)
        sizes = [memory_of(body) + _RECORD_OVERHEAD for body in bodies]
        if self.rings and 0 < (nbytes := sum(sizes)) <= room:
            if first != self._oldest + len(self._ring):
                self.clear()
                self._oldest = first
            self._ring.update(enumerate(zip(bodies, sizes, strict=True), first))
            self._count(nbytes)
            self.tail_room -= nbytes
            self.rings.trim()
        if self._waiters:
            self.wake()

    def restart(self, timeline: Timeline) -> None:
        """Takes the timeline from Timeline.replaced(), once the new contents are in place."""
        self.timeline = timeline
        self.clear()
        self.wake()

    def in_ring(self, after: int, until: int, max_bytes: int) -> list[Body]:
        """The bodies from the position after `after`, if the ring has that one."""
        bodies: list[Body] = []
        while after < until and (kept := self._ring.get(after := after + 1)):
            if (max_bytes := max_bytes - kept[1]) < 0 and bodies:
                break
            bodies.append(kept[0])
        return bodies

    def drop_oldest(self, nbytes: int) -> None:
        freed = 0
        while freed < nbytes and self._ring:
            freed += self._ring.pop(self._oldest)[1]
            self._oldest += 1
        self._count(-freed)

    def clear(self) -> None:
        self._ring = {}
        self._count(-self.ring_bytes)

    def _count(self, nbytes: int) -> None:
        if rings := self.rings:
            self.ring_bytes += nbytes
            rings.nbytes += nbytes
            (rings.feeds.add if self.ring_bytes else rings.feeds.discard)(self)

    async def wait(self, seconds: float) -> None:
        """Returns at the next wake(), or after the seconds. A write's own reply is sent first."""
        loop = asyncio.get_running_loop()
        self._waiters.add(woken := loop.create_future())
        timer = loop.call_later(seconds, _finish, woken)
        try:
            await woken
        finally:
            timer.cancel()
            self._waiters.discard(woken)
        for _ in range(_REPLY_TURNS):
            await asyncio.sleep(0)

    def wake(self) -> None:
        """Has the readers look again, as the contents, the specification or a name has changed."""
        while self._waiters:
            _finish(self._waiters.pop())


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
