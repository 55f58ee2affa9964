"""Runs the replication protocol on a node, for the shards that the catalog places there."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any

from tensortable_core import limits
from tensortable_core.errors import TensorTableError
from tensortable_core.proto.cluster_pb2 import Checkup
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster import replica_sets
from tensortable_server.cluster.arbiter import EtcdArbiter
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.replica_peers import ReplicaPeers
from tensortable_server.cluster.shard_log import ShardLog
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.replication import timing
from tensortable_server.replication.host import Host
from tensortable_server.replication.interfaces import World
from tensortable_server.replication.messages import ShardId

_log = logging.getLogger(__name__)

# How long a node that is stopping waits for its followers to take its shards.
_HAND_OVER_SECONDS = 1.0


class _Loop:
    """The protocol's Clock and Tasks."""

    now = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[None]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # A task must not inherit the accounts of the call that happened to start it.
        task = asyncio.create_task(job, context=contextvars.Context())
        self.tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("a task of replication failed", exc_info=error)


class Replication:
    """Keeps the Host's replicas in step with the view."""

    host: Host

    def __init__(self, etcd_catalog: EtcdCatalog, catalog: ShardCatalog, peers: Peers) -> None:
        self._etcd_catalog, self._view, self._catalog = etcd_catalog, etcd_catalog.view, catalog
        self.peers = ReplicaPeers(self._view, peers)
        self.logs: dict[ShardId, ShardLog] = {}
        self.is_running = False
        self._shards_of: dict[str, set[ShardId]] = {}
        self._loop = _Loop()
        self._repairs = asyncio.Semaphore(limits.MAX_REPAIRS)
        self._is_open = False

    def open(self, record_peers: Callable[[], Awaitable[None]]) -> None:
        """Call it before any shard is served, so that none is served without its Replica."""
        arbiter = EtcdArbiter(self._etcd_catalog, record_peers)
        self.host = Host(World(self._catalog.node_id, self._loop, self.peers, arbiter, self._loop))
        self._catalog.replicas = self.host.replicas
        self._is_open = True
        self._etcd_catalog.listeners.append(self._follow_view)
        self._follow_view()

    def start(self) -> None:
        self.is_running = True
        self._loop.start(self.host.run())

    def _follow_view(self) -> None:
        changed, self._view.changed_resources = self._view.changed_resources, set()
        if not self._is_open:
            return
        # A shard's id has the data_id, so it keeps its Replica when it passes to another resource.
        records = {uid: self._view.resources.get(uid) for uid in changed}
        had = {each for uid in changed for each in self._shards_of.pop(uid, ())}
        for uid, record in records.items():
            if record and (own := {(record.data_id, it) for it in self._shards_here(record)}):
                self._shards_of[uid] = own
                had -= own
        for shard_id in had:
            del self.logs[shard_id]
            self.host.remove(shard_id)
            self._serve_alone(*shard_id)
        for uid, record in records.items():
            for _, shard in self._shards_of.get(uid, ()):
                assert record
                self._update(record, shard)

    def _serve_alone(self, data_id: str, shard: int) -> None:
        """Frees a shard without followers of the Replica that held it back after a restore."""
        record = self._view.resources.get(self._view.uid_of_data.get(data_id, ""))
        if record and record.shards and not replica_sets.is_replicated(record.shards[shard]):
            is_primary = self._catalog.node_id in record.shards[shard].nodes
            if is_primary and (resource := self._catalog.local(record, shard)):
                resource.replica = None

    def _shards_here(self, record: ResourceRecord) -> Iterator[int]:
        node = self._catalog.node_id
        # The files of an earlier replica here must be deleted first.
        deleted = {each.shard for each in record.tombstones if each.node == node}
        for shard, replicas in enumerate(record.shards if record.spec.mutable else ()):
            is_here = node in replica_sets.holders(replicas) and shard not in deleted
            is_waiting = replica_sets.is_waiting(self._view, record, shard)
            if is_here and (is_waiting or replica_sets.is_replicated(replicas)):
                yield shard

    def _update(self, record: ResourceRecord, shard: int) -> None:
        replicas = replica_sets.replica_set(self._view, record, shard)
        if log := self.logs.get(shard_id := (record.data_id, shard)):
            log.replica.update(replicas)
        else:
            log = self.logs[shard_id] = ShardLog(
                self._catalog, record, shard, self._repairs, self.peers.note_time
            )
            log.replica = self.host.add(shard_id, log, replicas)
            log.replica.show_node = self._view.show_node
            if resource := self._catalog.local(record, shard):
                resource.replica = log.replica
        if self.is_running:
            log.replica.tick()

    @property
    def failovers(self) -> int:
        return self.host.failovers if self._is_open else 0

    def primaries(self) -> Iterator[Checkup.Primary]:
        """The state of each shard with followers whose primary this node is."""
        for (data_id, shard), log in self.logs.items():
            replica, timeline = log.replica, log.timeline
            if replica.replicas.primary == self._catalog.node_id:
                state = Checkup.Primary(
                    uid=self._view.uid_of_data.get(data_id),
                    shard=shard,
                    read_problem=_problem(replica.check_readable),
                    write_problem=_problem(replica.check_writable),
                    position=timeline.position if timeline else 0,
                )
                for node, each in replica.leading.followers.items() if replica.leading else ():
                    state.lag[node] = max(state.position - each.position, 0)
                    if each.problem:
                        state.problems[node] = each.problem
                yield state

    def waiting(self) -> Iterator[Checkup.Waiting]:
        for (data_id, shard), log in self.logs.items():
            if problem := log.replica.doubt:
                uid = self._view.uid_of_data.get(data_id)
                yield Checkup.Waiting(uid=uid, shard=shard, problem=problem)

    async def stop(self) -> None:
        """Hands the shards that this node leads to their followers, and then serves none."""
        if not self._is_open:
            return
        self._is_open = False
        primaries = [it for log in self.logs.values() if (it := log.replica.leading)]
        for log in self.logs.values():
            log.replica.leave()
        self.is_running = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                while any(primary.is_handing_over for primary in primaries):
                    await asyncio.sleep(timing.HEARTBEAT / 30)
        for log in self.logs.values():
            log.replica.close()
        while tasks := [task for task in self._loop.tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _problem(check: Callable[[], None]) -> str:
    try:
        check()
    except TensorTableError as error:
        return str(error)
    return ""
