"""All of one node's replicas, with one timer and one heartbeat to each other node."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tensortable_core.errors import TensorTableError
from tensortable_server.replication import timing
from tensortable_server.replication.interfaces import Log, Task, World
from tensortable_server.replication.messages import Beat, ReplicaSet, ShardId
from tensortable_server.replication.primary import Primary
from tensortable_server.replication.replica import Replica


class Host:
    """Keeps a Replica for each shard that has followers and belongs on this node."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.replicas: dict[ShardId, Replica] = {}
        # How often this node has taken over from a silent primary.
        self.failovers = 0
        self._started_at = world.clock.now()
        self._beating: dict[str, Task] = {}

    def add(self, shard: ShardId, log: Log, replicas: ReplicaSet) -> Replica:
        replica = self.replicas[shard] = Replica(
            self._world, shard, log, replicas, self._started_at
        )
        replica.on_failover = self._count_failover
        return replica

    def remove(self, shard: ShardId) -> None:
        self.replicas.pop(shard).close()

    def _count_failover(self) -> None:
        self.failovers += 1

    async def run(self) -> None:
        clock, ticked_at = self._world.clock, -timing.PAUSE + self._started_at
        while True:
            # The others were not silent just because this node was not listening.
            was_paused = clock.now() - ticked_at >= timing.PAUSE
            for replica in list(self.replicas.values()):
                if was_paused:
                    replica.restart_timers()
                replica.tick()
            self._send_heartbeats()
            ticked_at = clock.now()
            await clock.sleep(timing.HEARTBEAT)

    def _send_heartbeats(self) -> None:
        by_node: dict[str, list[tuple[Primary, Beat]]] = {}
        for shard, replica in self.replicas.items():
            if primary := replica.leading:
                beat = Beat(shard, primary.epoch, primary.is_active)
                for node in primary.followers:
                    by_node.setdefault(node, []).append((primary, beat))
        self._beating = {node: task for node, task in self._beating.items() if not task.done()}
        for node, beats in by_node.items():
            if node not in self._beating:
                self._beating[node] = self._world.tasks.start(self._beat(node, beats))

    async def _beat(self, node: str, beats: list[tuple[Primary, Beat]]) -> None:
        sent_at = self._world.clock.now()
        with contextlib.suppress(TensorTableError):
            epochs = await self._world.peers.beat(node, [it for _, it in beats], timing.PAUSE)
            for (primary, beat), epoch in zip(beats, epochs, strict=False):
                primary.hear(node, epoch, sent_at if beat.wants_lease else None)

    def answer_beats(self, beats: Sequence[Beat]) -> list[int]:
        """For each beat, the latest epoch that is known here, or 0 without a sound replica."""
        epochs = []
        for shard, epoch, wants_lease in beats:
            replica = self.replicas.get(shard)
            known = replica.hear(epoch, wants_lease=wants_lease) if replica else 0
            epochs.append(known if replica and replica.is_sound else 0)
        return epochs
