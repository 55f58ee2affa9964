"""One node's part in one shard: it follows, takes over when the primary is silent, or leads."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable

from tensortable_core.errors import DataLossError, Reason, TensorTableError, UnavailableError
from tensortable_server.replication import timing
from tensortable_server.replication.census import Census
from tensortable_server.replication.interfaces import Log, Task, World, is_running
from tensortable_server.replication.messages import (
    Cut,
    Mark,
    Records,
    Release,
    ReplicaSet,
    Reply,
    Request,
    ShardId,
    Snapshot,
    tip,
)
from tensortable_server.replication.primary import Primary
from tensortable_server.storage.timeline import Timeline

_log = logging.getLogger(__name__)


class Replica:
    """Decides whether this node may serve a shard, and takes what its primary sends."""

    def __init__(
        self, world: World, shard: ShardId, log: Log, replicas: ReplicaSet, started_at: float
    ) -> None:
        self._world, self._now, self.shard, self.log = world, world.clock.now, shard, log
        self.replicas = replicas
        self.primary: Primary | None = None
        # How its errors name a node.
        self.show_node: Callable[[str], str] = str
        # Called when this has taken over from a silent primary.
        self.on_failover: Callable[[], None] = lambda: None
        # It refuses every epoch before this one.
        self._epoch = replicas.epoch
        # An earlier primary may serve until then. The last process here may have granted a lease.
        self._promised_until = started_at + timing.PROMISE if replicas.epoch else -math.inf
        self._heard_at = self._now()
        self._serves_until = -math.inf
        self._claiming: Task | None = None
        # Until it has led, or has heard a primary serve, the set may be a restored one.
        self._trusts_set = False
        # The latest answers of this epoch, which say why it does not lead.
        self._census: Census | None = None
        self.is_closed = self._is_leaving = False
        # What it reports while it has no replica. It is new each time, so no old request fits it.
        self._blank = Timeline.new()
        self._note_lease()

    def update(self, replicas: ReplicaSet) -> None:
        """Takes the arbiter's set, unless it has a later one."""
        if replicas.revision < self.replicas.revision:
            return
        if replicas.epoch > self.replicas.epoch:
            self.restart_timers()
            self._census = None
        self.replicas = replicas
        self._learn(replicas.epoch)
        if self.primary and not self.primary.has_resigned:
            self.primary.update(replicas)
        self._note_lease()

    def _learn(self, epoch: int) -> None:
        self._epoch = max(self._epoch, epoch)
        if self.primary and self.primary.epoch < epoch and not self.primary.has_resigned:
            self.primary.resign()

    def leave(self) -> None:
        """Starts to hand the shard over, if this leads it, as the node is about to stop."""
        self._is_leaving = True
        primary = self.leading
        if primary and primary.is_active and primary.members and self._world.arbiter.is_usable:
            successor = max(primary.members, key=lambda each: each.heard_at).node
            # A follower may have stopped too, so it stays in the set unless enough would be left.
            stays = len(self.replicas.in_sync) < max(self.replicas.min_copies, 2)
            primary.hand_over(successor, stays_in_sync=stays)

    def close(self) -> None:
        self.is_closed = True
        if self.primary:
            self.primary.resign()
        self._note_lease()

    def _on_change(self, replicas: ReplicaSet | None) -> None:
        if replicas:
            self.update(max(replicas, self.replicas, key=lambda each: each.revision))
            self.tick()
        self._note_lease()

    def _note_lease(self) -> None:
        if self.primary:
            self._serves_until = self.primary.serves_until
        else:
            # Until the first epoch is claimed, no other replica has ever had anything.
            is_alone = self._epoch == 0 and self.replicas.primary == self._world.node
            may_serve = is_alone and not (self.is_closed or self.replicas.awaited)
            self._serves_until = math.inf if may_serve else -math.inf

    @property
    def leading(self) -> Primary | None:
        return self.primary if self.primary and not self.primary.has_resigned else None

    @property
    def has_members(self) -> bool:
        """Whether a write must be sent to anyone. It cannot become true while the turn is held."""
        return self.primary is not None and bool(self.primary.members)

    def check_readable(self) -> None:
        """Raises unless no other node can have acknowledged a write that this one lacks."""
        if self._now() >= self._serves_until:
            raise self._not_serving()

    def check_has_survivors(self) -> None:
        """Raises if no replica that was in sync is known to be left to take over."""
        if self.replicas.is_outdated and (self.doubt or not self._census):
            raise self._not_serving()
        if self._census and self._census.is_lost:
            nodes = ", ".join(map(self.show_node, (self.replicas.primary, *self.replicas.in_sync)))
            raise DataLossError(
                f"each replica of shard {self.shard[1]} that was in sync is damaged or missing, "
                f"on {nodes}",
                Reason.DAMAGED,
            )

    def check_writable(self) -> None:
        self.check_readable()
        self.check_copies()

    def check_copies(self) -> None:
        replicas, show = self.replicas, self.show_node
        if (copies := 1 + len(replicas.in_sync)) < replicas.min_copies:
            have = ", ".join(map(show, (replicas.primary, *replicas.in_sync)))
            followers = self.primary.followers.values() if self.primary else ()
            problems = {each.node: each.problem for each in followers}
            lacking = "".join(
                f"; {show(node)} is not: {problems.get(node) or 'it is behind'}"
                for node in replicas.followers
                if node not in replicas.in_sync
            )
            raise UnavailableError(
                f"a write to shard {self.shard[1]} needs {replicas.min_copies} replicas in sync, "
                f"and it has {copies}, on {have}{lacking}",
                Reason.TOO_FEW_REPLICAS,
            )

    @property
    def doubt(self) -> str:
        """Why it may not lead until more nodes answer or a loss is accepted, if that is so."""
        replicas, census, show = self.replicas, self._census, self.show_node
        if replicas.awaited:
            census = Census(replicas, {})
        if self.leading or census is None:
            return ""
        if silent := ", ".join(map(show, replicas.awaited or census.silent)):
            if not (census.is_outdated or replicas.in_sync):
                return ""
            restarted = f"{show(self._world.node)} has restarted, and"
            return (
                f"{'etcd was restored, and the cluster' if census.is_outdated else restarted} "
                f"cannot rule out later writes on {silent}; start or restart them or, if they are "
                "gone for good, run `tensortable cluster accept-loss`"
            )
        if census.is_outdated and census.lacking and census.sound:
            return (
                f"etcd was restored, and the shard is damaged or no longer there on "
                f"{', '.join(map(show, census.lacking))}; run `tensortable cluster accept-loss` to "
                f"serve the latest history that is left, on {show(census.latest)}"
            )
        return ""

    def _not_serving(self) -> UnavailableError:
        replicas, show, primary = self.replicas, self.show_node, self.leading
        if doubt := self.doubt:
            problem = doubt
        elif replicas.is_outdated and self._census and not self._census.sound:
            problem = "etcd was restored, and none of its nodes has a sound replica"
        elif replicas.is_outdated:
            problem = "etcd was restored, and its replicas are comparing their histories"
        elif primary:
            waited = [
                show(each.node)
                for each in primary.members
                if self._now() >= each.granted_at + timing.LEASE
            ]
            problem = f"its primary, {show(replicas.primary)}, is waiting for "
            problem += ", ".join(waited) or "an earlier primary's lease to end"
            problem += "" if self._world.arbiter.is_usable else ", and cannot use etcd"
        elif replicas.primary == self._world.node:
            problem = f"{show(replicas.primary)} is not acting as its primary"
        else:
            problem = f"its primary is {show(replicas.primary)}"
        return UnavailableError(
            f"this node cannot serve shard {self.shard[1]}: {problem}", Reason.NOT_PRIMARY
        )

    async def commit(
        self, entry: Records | Snapshot, end: Mark, store: Callable[[], Awaitable[object]]
    ) -> None:
        """Returns once a write is synced here, by `store`, and on every member. Hold the turn.

        After NOT_PRIMARY, the log is as it was, but the write may yet take effect from elsewhere.
        """
        primary, timeline = self.primary, self.log.timeline
        if not (primary.is_active if primary else self._serves_until > 0):
            raise self._not_serving()
        if not (primary and primary.members):
            await store()
            return
        assert timeline
        primary.start_commit(tip(timeline), entry, end)
        try:
            # Records are synced side by side. Whole contents cannot be taken back, so they go last.
            if isinstance(entry, Records):
                await store()
                if await primary.committed():
                    return
                await self.log.cut(timeline.position)
            elif await primary.committed():
                await store()
                return
            problem = "it stopped being the primary"
        except Exception as error:
            # A member may have the write. The next epoch finds out, and then that member leads.
            primary.resign()
            problem = str(error)
        raise UnavailableError(
            f"{self.show_node(self._world.node)} could not finish a write to shard "
            f"{self.shard[1]}: {problem}",
            Reason.NOT_PRIMARY,
        )

    @property
    def is_sound(self) -> bool:
        return self.log.timeline is not None and self.log.is_writable

    def hear(self, epoch: int, *, wants_lease: bool) -> int:
        """Takes word from a primary, and gives the latest epoch that is known here."""
        if epoch and epoch >= self._epoch:
            self._learn(epoch)
            self._note_lease()
            self._heard_at = self._now()
            if wants_lease:
                self._promised_until = self._heard_at + timing.PROMISE
                self._trusts_set, self._census = True, None
        return self._epoch

    def fits(self, epoch: int, after: Mark) -> bool:
        """Whether an entry would be taken now."""
        is_current = 0 < epoch == self._epoch and not (self.leading or self.is_closed)
        return is_current and after == tip(self.log.timeline or self._blank)

    async def answer(self, request: Request) -> Reply:
        """Takes a primary's request, unless it is of an earlier epoch or does not fit."""
        entry, known = request.entry, self.hear(request.epoch, wants_lease=request.wants_lease)
        if not 0 < known == request.epoch:
            return self._reply()
        if isinstance(entry, Release):
            self._epoch, self._promised_until = request.epoch + 1, -math.inf
            return self._reply()
        async with self.log.turn():
            if entry and self.fits(request.epoch, request.after):
                if isinstance(entry, Snapshot):
                    await self.log.install(entry)
                    self._blank = Timeline.new()
                elif self.log.timeline and isinstance(entry, Cut):
                    await self.log.cut(entry.position)
                elif self.log.timeline and isinstance(entry, Records):
                    await self.log.append(entry)
            return self._reply()

    def _reply(self) -> Reply:
        return Reply(self._epoch, self.log.timeline or self._blank, self.is_sound)

    def restart_timers(self) -> None:
        self._heard_at = self._now()
        if self.primary:
            self.primary.restart_timers()

    def tick(self) -> None:
        """Starts whatever is due."""
        replicas, node = self.replicas, self._world.node
        if primary := self.leading:
            primary.tick()
            return
        is_busy = is_running(self._claiming) or self.is_closed or self._is_leaving
        if is_busy or replicas.awaited or not self._world.arbiter.is_usable:
            return
        if replicas.is_outdated:
            self._claiming = self._world.tasks.start(self._look_for_survivors(replicas))
        elif self.log.timeline is None:
            if replicas.primary == node and replicas.in_sync:
                self._claiming = self._world.tasks.start(self._look_for_survivors(replicas))
        elif replicas.primary == node:
            is_handing_over = self.primary and self.primary.is_handing_over
            if (self.log.is_writable or not replicas.in_sync) and not is_handing_over:
                self._claiming = self._world.tasks.start(self._claim(replicas))
        elif node in replicas.in_sync and self.log.is_writable:
            wait = timing.TAKEOVER + timing.TAKEOVER_STEP * replicas.in_sync.index(node)
            if self._now() - self._heard_at > wait:
                self._claiming = self._world.tasks.start(self._claim(replicas))

    async def _claim(self, old: ReplicaSet) -> None:
        """Leads under a new epoch. No process ever leads under one that it did not swap in."""
        world = self._world
        with contextlib.suppress(TensorTableError):
            wanted = old.led_by(world.node, old.in_sync)
            if old.epoch and not self._trusts_set:
                census = await self._take_census(old)
                if census.is_outdated or (old.in_sync and not census.clears(world.node)):
                    await self._recover(old, census)
                    return
                wanted = census.led_by(world.node)
            new = await world.arbiter.swap(self.shard, old, wanted)
            if new is None:
                return
            self._trusts_set = True
            self.update(new)
            if self._epoch != new.epoch or self.is_closed:
                return
            if old.primary != world.node:
                _log.warning(
                    "took over shard %d of %s from %s, which stopped answering",
                    *(self.shard[1], self.shard[0], self.show_node(old.primary)),
                )
                self.on_failover()
            self.primary = Primary(
                world, self.shard, self.log, new, self._promised_until, self._on_change
            )
            self.primary.update(self.replicas)

    async def _take_census(self, replicas: ReplicaSet) -> Census:
        async def ask(node: str) -> Reply | None:
            if node == self._world.node:
                return self._reply()
            with contextlib.suppress(TensorTableError):
                return await self._world.peers.send(node, Request(self.shard), timing.LEASE)
            return None

        replies = zip(
            replicas.holders, await asyncio.gather(*map(ask, replicas.holders)), strict=True
        )
        census = Census(replicas, {node: reply for node, reply in replies if reply})
        self._census = census if replicas.epoch == self.replicas.epoch else None
        return census

    async def _look_for_survivors(self, replicas: ReplicaSet) -> None:
        with contextlib.suppress(TensorTableError):
            await self._recover(replicas, await self._take_census(replicas))

    async def _recover(self, old: ReplicaSet, census: Census) -> None:
        """After a restore of the arbiter, has the latest history lead once all have answered."""
        is_due = census.is_outdated and census.is_complete
        if is_due and (
            new := await self._world.arbiter.swap(self.shard, old, census.led_by_latest())
        ):
            self.update(new)
