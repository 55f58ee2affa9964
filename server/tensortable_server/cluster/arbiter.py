"""etcd as the arbiter of replica sets."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from tensortable_core.errors import TensorTableError, error_from_status
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster import maintenance, replica_sets
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.replication.messages import ReplicaSet, ShardId

# With these, a change stays within etcd's limits.
_RECORDS_PER_CHANGE = 64
_BYTES_PER_CHANGE = 256 * 1024


@dataclass(eq=False)
class _Swap:
    shard: ShardId
    old: ReplicaSet
    new: ReplicaSet
    is_over: bool = False
    result: ReplicaSet | None = None
    error: TensorTableError | None = None


class EtcdArbiter:
    """Commits the swaps that are waiting together, as a lost node leaves many shards at once."""

    def __init__(
        self, etcd_catalog: EtcdCatalog, record_peers: Callable[[], Awaitable[None]]
    ) -> None:
        self._record_peers = record_peers
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._waiting: list[_Swap] = []
        self._lock = asyncio.Lock()

    @property
    def is_usable(self) -> bool:
        return not self._etcd_catalog.problem

    async def swap(self, shard: ShardId, old: ReplicaSet, new: ReplicaSet) -> ReplicaSet | None:
        if not {old.primary, *old.in_sync}.issuperset(new.in_sync):
            # After a restore of etcd, only this node may know of the one that can now take over.
            await self._record_peers()
        self._waiting.append(swap := _Swap(shard, old, new))
        try:
            async with self._lock:
                while not swap.is_over:
                    await self._commit([each for each in self._waiting if not each.is_over])
        finally:
            self._waiting.remove(swap)
        if error := swap.error:
            raise error_from_status(error.code, str(error), error.reason)
        return swap.result

    async def _commit(self, swaps: list[_Swap]) -> None:
        try:
            results = await self._etcd_catalog.change(partial(self._plan, swaps))
        except TensorTableError as error:
            for swap in swaps:
                swap.is_over, swap.error = True, error
        else:
            for swap, result in zip(swaps, results, strict=False):
                swap.is_over, swap.result = True, result

    def _plan(self, swaps: list[_Swap], changes: Changes) -> list[ReplicaSet | None]:
        """Plans as many of the swaps as fit, and gives the result of each."""
        edited: dict[str, ResourceRecord] = {}
        results: list[ReplicaSet | None] = []
        nbytes = 0
        for swap in swaps:
            uid, shard = self._view.uid_of_data.get(swap.shard[0], ""), swap.shard[1]
            record = edited.get(uid) or self._view.resources.get(uid)
            if not (
                record and record.shards and record.shards[shard].revision == swap.old.revision
            ):
                results.append(None)
                continue
            if uid not in edited:
                if len(edited) >= _RECORDS_PER_CHANGE or nbytes >= _BYTES_PER_CHANGE:
                    break
                record = edited[uid] = editable_copy(record)
                nbytes += record.ByteSize()
            replica_sets.store(record, shard, swap.new)
            results.append(replica_sets.replica_set(self._view, record, shard))
        for uid, record in edited.items():
            changes.put_resource(uid, record)
        return results

    async def report(self, shard: ShardId, node: str, problem: str, *, answers: bool) -> None:
        plan = partial(maintenance.replace_follower, self._view, shard, node, problem, answers)
        await self._etcd_catalog.change(plan)
