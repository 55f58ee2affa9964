"""One epoch of a shard's primary: its lease, its commits, and the upkeep of its followers.

The **members** are the followers that could take over: those in the arbiter's in-sync set, and
those that a swap may have put there. A write needs each member's sync, and a read each one's lease.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_server.replication import timing
from tensortable_server.replication.interfaces import Log, Task, World, is_running
from tensortable_server.replication.messages import (
    NO_MARK,
    Cut,
    Entry,
    Mark,
    Records,
    Release,
    ReplicaSet,
    Reply,
    Request,
    ShardId,
    Snapshot,
    last_shared,
    show,
    tip,
)
from tensortable_server.storage.timeline import Timeline

_log = logging.getLogger(__name__)

# After this many failures in a row to catch a follower up, its place is offered to another node.
_ATTEMPTS = 5
_ATTEMPTS_TO_REACH = 30


@dataclass(eq=False)
class Follower:
    """What a primary knows of one follower."""

    node: str
    heard_at: float
    # When the latest request that it granted was sent.
    granted_at: float = -math.inf
    is_member: bool = False
    # Whether it is a member that the arbiter's set is not known to have.
    is_joining: bool = False
    # Whether it has had exactly the primary's history, and has been sent every write since.
    is_matched: bool = False
    # Since when a member has failed to take what it was sent.
    failing_since: float = math.inf
    position: int = 0
    problem: str = ""
    failures: int = 0
    # It catches the follower up, or delivers a write.
    task: Task | None = None

    def stop(self) -> None:
        if self.task:
            self.task.cancel()
        self.task = None


class Primary:
    """Leads a shard under an epoch that this process has claimed, until it resigns."""

    def __init__(
        self,
        world: World,
        shard: ShardId,
        log: Log,
        replicas: ReplicaSet,
        promised_until: float,
        on_change: Callable[[ReplicaSet | None], None],
    ) -> None:
        """`on_change` gets each set that this swaps in, and None when the lease has changed."""
        self._world, self._clock, self._shard, self._log = world, world.clock, shard, log
        self._on_change = on_change
        self.epoch, self._replicas = replicas.epoch, replicas
        self.followers: dict[str, Follower] = {}
        # Set once each member has its history, and no earlier primary can still be serving.
        self.is_active = self.has_resigned = False
        self._is_prepared = False
        self._changed = asyncio.Event()
        # These are two, as a handover waits for a write, which may be waiting for a removal.
        self._changing_set: Task | None = None
        self._handing_over: Task | None = None
        # A member that has a write which this lacks, and so must lead in its place.
        self._ahead = ""
        self._activating = world.tasks.start(self._activate(promised_until))

    @property
    def members(self) -> list[Follower]:
        return [each for each in self.followers.values() if each.is_member]

    @property
    def serves_until(self) -> float:
        if not self.is_active:
            return -math.inf
        return min((each.granted_at for each in self.members), default=math.inf) + timing.LEASE

    def update(self, replicas: ReplicaSet) -> None:
        """Takes a later set of this epoch."""
        self._replicas = replicas
        for node in [node for node in self.followers if node not in replicas.followers]:
            dropped = self.followers.pop(node)
            dropped.is_joining = False
            self._set_membership(dropped, is_member=False)
            dropped.stop()
        for node in replicas.followers:
            follower = self.followers.setdefault(node, Follower(node, self._clock.now()))
            follower.is_joining &= node not in replicas.in_sync
            self._set_membership(
                follower, is_member=node in replicas.in_sync or follower.is_joining
            )
        self._notify()

    def _set_membership(self, follower: Follower, *, is_member: bool) -> None:
        if follower.is_member and not is_member:
            follower.stop()
            follower.is_matched, follower.failing_since = False, math.inf
        follower.is_member = is_member

    def resign(self) -> None:
        """Stops serving for good. A write that is being committed is left in doubt."""
        self.is_active, self.has_resigned = False, True
        self._activating.cancel()
        for follower in self.followers.values():
            follower.stop()
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self._on_change(None)

    async def _activate(self, promised_until: float) -> None:
        try:
            await self._log.lead(self.epoch)
        except TensorTableError as error:
            _log.warning("cannot lead %s: %s", show(self._shard), error)
            await self._clock.sleep(timing.HEARTBEAT)
            self.resign()
            return
        self._is_prepared = True
        self.tick()
        while not all(each.is_matched for each in self.members):
            await self._changed.wait()
        while (wait := promised_until - self._clock.now()) > 0:
            await self._clock.sleep(wait)
        self.is_active = True
        for each in self.members:
            self._world.tasks.start(self._ask_for_lease(each))
        self._notify()
        self.tick()

    async def _ask_for_lease(self, follower: Follower) -> None:
        with contextlib.suppress(TensorTableError):
            await self._send(follower)

    def hear(self, node: str, epoch: int, granted_at: float | None) -> None:
        """Takes a follower's answer, with the time of the request if that asked for the lease."""
        if epoch > self.epoch:
            self.resign()
        elif epoch and (follower := self.followers.get(node)):
            follower.heard_at = self._clock.now()
            if granted_at is not None and granted_at > follower.granted_at:
                follower.granted_at = granted_at
                self._on_change(None)

    def restart_timers(self) -> None:
        for follower in self.followers.values():
            follower.heard_at = self._clock.now()

    async def _send(
        self, follower: Follower, after: Mark = NO_MARK, entry: Entry | None = None
    ) -> Reply:
        request = Request(self._shard, self.epoch, self.is_active, after, entry)
        sent_at, timeout = self._clock.now(), timing.request_timeout(entry.nbytes if entry else 0)
        reply = await self._world.peers.send(follower.node, request, timeout)
        if reply.is_sound or reply.epoch > self.epoch:
            self.hear(follower.node, reply.epoch, sent_at if request.wants_lease else None)
        if self.has_resigned:
            raise UnavailableError("there is a later primary", Reason.NOT_PRIMARY)
        return reply

    def start_commit(self, after: Mark, entry: Records | Snapshot, end: Mark) -> None:
        """Sends a write to each member. Hold the log's turn until committed() has returned."""
        for each in self.members:
            each.is_matched = False
            each.task = self._world.tasks.start(self._deliver(each, after, entry, end))

    async def committed(self) -> bool:
        """Waits until each member has synced the write or has left. False if this has resigned."""
        while not (self.has_resigned or all(each.is_matched for each in self.members)):
            await self._changed.wait()
        return not self.has_resigned

    async def _deliver(self, follower: Follower, after: Mark, entry: Entry, end: Mark) -> None:
        while True:
            try:
                reply = await self._send(follower, after, entry)
                if reply.is_sound and tip(reply.timeline) == end:
                    self._note_match(follower, end)
                    return
                self._note_failure(follower, "it did not take a write")
            except TensorTableError as error:
                self._note_failure(follower, str(error))
            await self._clock.sleep(timing.LEAST_BACKOFF)

    def _note_match(self, follower: Follower, end: Mark) -> None:
        follower.is_matched, follower.position = True, end.position
        follower.problem, follower.failing_since = "", math.inf
        self._changed.set()
        self._changed = asyncio.Event()

    def _note_failure(self, follower: Follower, problem: str) -> None:
        follower.problem = problem
        if follower.is_member:
            follower.failing_since = min(follower.failing_since, self._clock.now())

    def tick(self) -> None:
        """Starts whatever is due: catching followers up, and one change of the set."""
        if self.has_resigned or not self._is_prepared:
            return
        if self._log.timeline is None or (self.members and not self._log.is_writable):
            # Its heartbeats end with it, so that a follower takes over.
            self.resign()
            return
        for each in self.followers.values():
            is_due = each.is_member != self.is_active and not each.is_matched
            if is_due and not is_running(each.task):
                each.task = self._world.tasks.start(self._keep_catching_up(each))
        if not self._world.arbiter.is_usable or is_running(self._changing_set):
            return
        staying = self._staying()
        if staying != self.members or any(each.is_joining for each in staying):
            self._changing_set = self._world.tasks.start(self._change_set())
        elif successor := self._replicas.successor if self.is_active else self._ahead:
            self.hand_over(successor)

    def _staying(self) -> list[Follower]:
        """The members without those that have been silent or failing for too long."""
        now = self._clock.now()

        def within(seconds: float) -> list[Follower]:
            return [it for it in self.members if now - min(it.heard_at, it.failing_since) < seconds]

        staying = within(timing.REMOVAL)
        is_enough = len(staying) + 1 >= self._replicas.min_copies
        return staying if is_enough else within(timing.LAST_REMOVAL)

    async def _change_set(self) -> None:
        staying, old = self._staying(), self._replicas
        leaving = [each for each in self.members if each not in staying]
        new = replace(old, in_sync=tuple(each.node for each in staying))
        if self.has_resigned or not (swapped := await self._swap(old, new)):
            return
        for each in leaving:
            # No earlier swap can add it now, as the revision has moved on.
            each.is_joining = False
            each.problem = each.problem or "it stopped answering"
            _log.warning(
                "the node %s is out of sync for %s: %s", each.node, show(self._shard), each.problem
            )
        self._changing_set = None
        self._on_change(swapped)

    async def _swap(self, old: ReplicaSet, new: ReplicaSet) -> ReplicaSet | None:
        with contextlib.suppress(TensorTableError):
            return await self._world.arbiter.swap(self._shard, old, new)
        return None

    def hand_over(self, successor: str, *, stays_in_sync: bool = True) -> None:
        """Starts to make an in-sync follower the primary."""
        if successor in self._replicas.in_sync and not self.is_handing_over:
            self._handing_over = self._world.tasks.start(self._hand_over(successor, stays_in_sync))

    @property
    def is_handing_over(self) -> bool:
        return is_running(self._handing_over)

    async def _hand_over(self, successor: str, stays_in_sync: bool) -> None:
        async with self._log.turn():
            old, was_active = self._replicas, self.is_active
            if self.has_resigned or successor not in old.in_sync:
                return
            self.resign()
        # Only a primary that was active knows that all the earlier leases have run out.
        if was_active:
            request = Request(self._shard, self.epoch, entry=Release())
            with contextlib.suppress(TensorTableError):
                await self._world.peers.send(successor, request, timing.HEARTBEAT)
        in_sync = (*old.in_sync, old.primary) if stays_in_sync else old.in_sync
        if swapped := await self._swap(old, old.led_by(successor, in_sync)):
            self._on_change(swapped)

    async def _keep_catching_up(self, follower: Follower) -> None:
        for attempt in itertools.count(1):
            try:
                reply = await self._send(follower)
            except TensorTableError as error:
                # Asking costs little, so a node that returns is found soon.
                self._note_failure(follower, str(error))
                if attempt % _ATTEMPTS_TO_REACH == 0:
                    await self._report(follower, answers=False)
                await self._clock.sleep(timing.HEARTBEAT)
                continue
            try:
                await (self._match if follower.is_member else self._catch_up)(follower, reply)
                follower.failures = 0
                self.tick()
                return
            except TensorTableError as error:
                self._note_failure(follower, str(error))
            follower.failures += 1
            if follower.failures % _ATTEMPTS == 0:
                await self._report(follower, answers=True)
            backoff = timing.LEAST_BACKOFF * 2 ** min(follower.failures - 1, 16)
            await self._clock.sleep(min(backoff, timing.MOST_BACKOFF))

    async def _report(self, follower: Follower, *, answers: bool) -> None:
        node, problem = follower.node, follower.problem
        if answers:
            _log.warning("the node %s cannot catch up on %s: %s", node, show(self._shard), problem)
        with contextlib.suppress(TensorTableError):
            await self._world.arbiter.report(self._shard, node, problem, answers=answers)

    @property
    def _timeline(self) -> Timeline:
        if (timeline := self._log.timeline) is None:
            raise UnavailableError("the primary's own replica is damaged", Reason.NOT_PRIMARY)
        return timeline

    async def _match(self, member: Follower, reply: Reply) -> None:
        """Gives a member this history, before anything is served.

        Members differ only by a last write that was in doubt, so none ever needs cutting back.
        """
        while reply.is_sound and tip(reply.timeline) != tip(self._timeline):
            if reply.timeline.position > self._timeline.position:
                self._ahead = member.node
                self.tick()
                raise UnavailableError("it is ahead of the primary", Reason.NOT_PRIMARY)
            if not (following := await self._send_records(member, reply.timeline)):
                break
            reply = following
        if not (reply.is_sound and tip(reply.timeline) == tip(self._timeline)):
            member.failing_since = -math.inf
            self.tick()
            raise UnavailableError("it needs a new copy", Reason.REPLICATING)
        self._note_match(member, tip(reply.timeline))

    async def _catch_up(self, follower: Follower, reply: Reply) -> None:
        """Brings a follower that is out of sync up to date while writes go on, and adds it."""
        lag: float = math.inf
        has_been_reset = False
        while True:
            theirs, earlier_lag = reply.timeline, lag
            lag = self._timeline.position - theirs.position
            shared = last_shared(self._timeline, theirs) if reply.is_sound else None
            if shared is None:
                following = None
            elif shared < theirs.position:
                following = await self._send(follower, tip(theirs), Cut(shared))
                following = following if following.timeline.position == shared else None
            elif 0 < lag < earlier_lag:
                following = await self._send_records(follower, theirs)
            else:
                # Writes wait for the last records, and for any that would outrun the follower.
                async with self._log.turn():
                    following = reply
                    if theirs.position < self._timeline.position:
                        following = await self._send_records(follower, theirs)
                    if following and tip(following.timeline) == tip(self._timeline):
                        return self._join(follower)
            if following is None:
                if has_been_reset:
                    raise UnavailableError("it fell behind its new copy", Reason.REPLICATING)
                async with self._log.snapshot() as snapshot:
                    following = await self._send(follower, tip(theirs), snapshot)
                has_been_reset, lag = True, math.inf
            reply = following

    async def _send_records(self, follower: Follower, theirs: Timeline) -> Reply | None:
        """Sends some of what follows a history. None if those records are not kept."""
        follower.position = theirs.position
        if self._timeline.epoch_at(theirs.position) != theirs.epoch:
            return None
        if not (records := await self._log.read(theirs.position)):
            return None
        reply = await self._send(follower, tip(theirs), records)
        if not reply.is_sound or reply.timeline.position <= theirs.position:
            raise UnavailableError("it did not take the records", Reason.REPLICATING)
        return reply

    def _join(self, follower: Follower) -> None:
        """Treats it as a member from now on, which must come before the swap that adds it."""
        follower.is_member = follower.is_joining = True
        follower.heard_at = self._clock.now()
        self._note_match(follower, tip(self._timeline))
        self._on_change(None)
