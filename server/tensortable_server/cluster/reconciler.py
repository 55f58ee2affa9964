"""Makes the shards that a node stores match the cluster's catalog."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from tensortable_core.errors import DataLossError, Reason, TensorTableError, UnavailableError
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import Shard
from tensortable_server import work
from tensortable_server.cluster import maintenance
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog
from tensortable_server.cluster.fetching import fetch
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.shards import ShardCatalog

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_LEAST_PAUSE_SECONDS = 0.01
_RETRY_SECONDS = 2.0
# After this many failures a move goes to another node. By then a dead source is seen to be down.
_FETCH_ATTEMPTS = 5


class Reconciler:
    """Fetches the shards that belong on this node, and deletes those that have a tombstone.

    It also commits the changes that maintenance.py plans, most of them only on the leader.
    """

    def __init__(
        self, etcd_catalog: EtcdCatalog, catalog: ShardCatalog, peers: Peers, lost_after: float
    ) -> None:
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._catalog, self._peers, self._lost_after = catalog, peers, lost_after
        self._node = catalog.node_id
        self._wakes = (asyncio.Event(), asyncio.Event())
        # By uid and shard: when a fetch that failed may be tried again.
        self._retry_at: dict[tuple[str, int], float] = {}
        # By uid and shard: how many fetches have failed in a row.
        self._failures: Counter[tuple[str, int]] = Counter()
        etcd_catalog.listeners.append(self._wake)

    def _wake(self) -> None:
        for wake in self._wakes:
            wake.set()

    async def run(self) -> None:
        # These are two tasks, so that a long fetch does not delay deletions.
        async with asyncio.TaskGroup() as group:
            for job, wake in zip(
                (self._run_maintenance, self._fetch_next), self._wakes, strict=True
            ):
                group.create_task(self._repeat(job, wake))

    async def _repeat(self, job: Callable[[], Awaitable[None]], wake: asyncio.Event) -> None:
        """Runs a job after each change of the catalog, and at least every few seconds."""
        while True:
            wake.clear()
            started = time.thread_time()
            try:
                if not self._etcd_catalog.problem:
                    await job()
            except UnavailableError:
                pass
            except Exception as error:
                trace = None if isinstance(error, TensorTableError) else error
                _log.error("the cluster's maintenance failed: %s", error, exc_info=trace)
                await asyncio.sleep(_RETRY_SECONDS)
            # A pass visits every resource, so pause for longer than it took, to let calls run.
            spent = min(10 * (time.thread_time() - started), _IDLE_SECONDS)
            await asyncio.sleep(max(spent, _LEAST_PAUSE_SECONDS) * random.uniform(1, 2))
            with contextlib.suppress(TimeoutError):
                # asyncio.wait_for would lose a cancellation that arrives together with the event.
                async with asyncio.timeout(_IDLE_SECONDS):
                    await wake.wait()

    async def _run_maintenance(self) -> None:
        """Commits due maintenance, and deletes this node's shards that have a tombstone."""
        plans = [partial(maintenance.plan_drops, self._view, node=self._node, serves=self._serves)]
        # It is safe on any node. Only the leader does it, so that no work is repeated.
        if self._node == self._view.leader:
            plans.append(partial(maintenance.plan, self._view, lost_after=self._lost_after))
        for plan in plans:
            plan(trial := Changes(0, 0))
            if trial.operations:
                await self._etcd_catalog.change(plan)
        to_delete = [
            (record, tombstone.shard)
            for record in self._view.resources.values()
            for tombstone in record.tombstones
            if tombstone.node == self._node
        ]
        for record, shard in to_delete:
            await work.uncancellable(self._catalog.put(record, shard, None))
        done = {(record.data_id, shard) for record, shard in to_delete}

        def is_done(record: ResourceRecord, tombstone: ResourceRecord.Tombstone) -> bool:
            shard = tombstone.shard
            is_ours = tombstone.node == self._node and (record.data_id, shard) in done
            return is_ours and self._catalog.local(record, shard) is None

        if done:
            await self._etcd_catalog.change(
                partial(maintenance.remove_tombstones, self._view, is_done=is_done)
            )

    def _serves(self, record: ResourceRecord, shard: int) -> bool:
        """Whether this node has a sound replica, from which it would answer a read now."""
        resource = self._catalog.local(record, shard)
        if self._node not in record.shards[shard].nodes or resource is None or resource.unusable:
            return False
        try:
            if resource.replica:
                resource.replica.check_readable()
        except UnavailableError:
            return False
        return True

    def _wanted(self) -> Iterator[tuple[str, int]]:
        for uid, record in self._view.resources.items():
            if record.is_committed and not record.spec.mutable:
                for shard in range(len(record.shards)):
                    if self._is_wanted(uid, shard):
                        yield uid, shard

    def _is_wanted(self, uid: str, shard: int) -> bool:
        """Whether the shard is moving here, or belongs here and is missing or damaged."""
        record = self._view.resources.get(uid)
        if record is None or record.is_freed:
            return False
        if self._node in record.shards[shard].nodes:
            return not self._has(record, shard)
        # If an earlier replica here has a tombstone, its files must be deleted first.
        has_tombstone = any((it.shard, it.node) == (shard, self._node) for it in record.tombstones)
        return not has_tombstone and any(
            (move.shard, move.target) == (shard, self._node) for move in record.moves
        )

    def _has(self, record: ResourceRecord, shard: int) -> bool:
        resource = self._catalog.local(record, shard)
        return resource is not None and not isinstance(resource.unusable, DataLossError)

    async def _fetch_next(self) -> None:
        """Fetches one wanted shard, if any has a source that is up and is not waiting to retry."""
        # Failed fetches go last, or a few that fail slowly would delay all the rest.
        wanted = sorted(self._wanted(), key=lambda key: self._retry_at.get(key, 0))
        for key in self._retry_at.keys() - wanted:
            del self._retry_at[key], self._failures[key]
        for uid, shard in wanted:
            record = self._view.resources[uid]
            sources = {*record.shards[shard].nodes} & self._view.up.keys() - {self._node}
            is_due = self._retry_at.get((uid, shard), 0) <= time.monotonic()
            if is_due and (sources or self._has(record, shard)):
                break
        else:
            return
        self._wake()
        try:
            await self._fetch_and_switch(uid, record, shard, sources)
        except TensorTableError as error:
            self._retry_at[uid, shard] = time.monotonic() + _RETRY_SECONDS
            if error.reason != Reason.CATALOG_DOWN and self._is_wanted(uid, shard):
                _log.warning("cannot fetch shard %d of %s: %s", shard, uid, error)
                self._failures[uid, shard] += 1
                if self._failures[uid, shard] % _FETCH_ATTEMPTS == 0:
                    await self._etcd_catalog.change(
                        partial(self._report_failed_move, uid, shard, str(error))
                    )

    def _report_failed_move(self, uid: str, shard: int, problem: str, changes: Changes) -> None:
        """Plans the change that offers a move to another node, as this one cannot fetch it."""
        if not self._is_wanted(uid, shard):
            return
        # Repairing this node's own damaged replica is not a move, so no other node can take it.
        if self._node not in self._view.resources[uid].shards[shard].nodes:
            maintenance.fail_move(self._view, changes, uid, shard, problem)

    async def _fetch_and_switch(
        self, uid: str, record: ResourceRecord, shard: int, sources: set[str]
    ) -> None:
        """Copies a shard from one of `sources`, and then completes its move in the catalog."""
        if not self._has(record, shard):
            # Try the sources in turn, so that one bad source does not fail the whole move.
            turn = hash((uid, shard)) + self._failures[uid, shard]
            source = sorted(sources)[turn % len(sources)]
            address = self._view.up[source]
            theirs = Shard(uid=uid, number=shard, node=source, version=record.version)
            theirs.generation = record.generation
            is_wanted = partial(self._is_wanted, uid, shard)
            await fetch(self._catalog, self._peers, address, record, theirs, is_wanted)
            if self._has(record, shard):
                _log.info("fetched shard %d of %s from %s", shard, uid, address)

        def finish_move(changes: Changes) -> None:
            if self._is_wanted(uid, shard) and self._has(record, shard):
                moves = self._view.resources[uid].moves
                move = next(each for each in moves if each.shard == shard)
                maintenance.finish_move(self._view, changes, uid, move)

        await self._etcd_catalog.change(finish_move)
