"""Brings a node's shards in line with the catalog, and does the catalog's own upkeep."""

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
from tensortable_server.cluster import upkeep
from tensortable_server.cluster.fetching import fetch
from tensortable_server.cluster.ledger import Changes, Ledger
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.shards import ShardCatalog

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_LEAST_PAUSE_SECONDS = 0.01
_RETRY_SECONDS = 2.0
# Before a move is another node's turn. Enough to outlast a source that has died unnoticed.
_FETCH_ATTEMPTS = 5


class Caretaker:
    def __init__(
        self, ledger: Ledger, catalog: ShardCatalog, peers: Peers, lost_after: float
    ) -> None:
        self._ledger, self._view = ledger, ledger.view
        self._catalog, self._peers, self._lost_after = catalog, peers, lost_after
        self._node = catalog.node_id
        self._wakes = (asyncio.Event(), asyncio.Event())
        # By uid and shard: when a fetch that failed may be tried again.
        self._retry_at: dict[tuple[str, int], float] = {}
        # Likewise: how many have failed in a row.
        self._failures: Counter[tuple[str, int]] = Counter()
        ledger.on_change = self._wake

    def _wake(self) -> None:
        for wake in self._wakes:
            wake.set()

    async def run(self) -> None:
        # Apart, so that a long fetch holds up no deletion.
        async with asyncio.TaskGroup() as group:
            for chore, wake in zip((self._tidy, self._fetch_the_next), self._wakes, strict=True):
                group.create_task(self._repeat(chore, wake))

    async def _repeat(self, chore: Callable[[], Awaitable[None]], wake: asyncio.Event) -> None:
        while True:
            wake.clear()
            started = time.thread_time()
            try:
                if not self._ledger.problem:
                    await chore()
            except UnavailableError:
                pass
            except Exception as error:
                trace = None if isinstance(error, TensorTableError) else error
                _log.error("the cluster's upkeep failed: %s", error, exc_info=trace)
                await asyncio.sleep(_RETRY_SECONDS)
            # Each pass goes through every resource, and must leave the loop to the calls.
            spent = min(10 * (time.thread_time() - started), _IDLE_SECONDS)
            await asyncio.sleep(max(spent, _LEAST_PAUSE_SECONDS) * random.uniform(1, 2))
            with contextlib.suppress(TimeoutError):
                # Not wait_for, which loses a cancellation that comes together with the wake.
                async with asyncio.timeout(_IDLE_SECONDS):
                    await wake.wait()

    async def _tidy(self) -> None:
        # Any number of nodes could do this at once, but all but one would be planning in vain.
        if self._node == self._view.leader:
            plan = partial(upkeep.plan, self._view, lost_after=self._lost_after)
            plan(trial := Changes(0, 0))
            if trial.operations:
                await self._ledger.change(plan)
        buried = [
            (record, tombstone.shard)
            for record in self._view.resources.values()
            for tombstone in record.tombstones
            if tombstone.node == self._node
        ]
        for record, shard in buried:
            await work.to_the_end(self._catalog.put(record, shard, None))
        done = {(record.data_id, shard) for record, shard in buried}

        def is_done(record: ResourceRecord, tombstone: ResourceRecord.Tombstone) -> bool:
            shard = tombstone.shard
            is_ours = tombstone.node == self._node and (record.data_id, shard) in done
            return is_ours and self._catalog.local(record, shard) is None

        if done:
            await self._ledger.change(
                partial(upkeep.remove_tombstones, self._view, is_done=is_done)
            )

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
        # A tombstone from an earlier stay must be dealt with first.
        is_buried = any((it.shard, it.node) == (shard, self._node) for it in record.tombstones)
        return not is_buried and any(
            (move.shard, move.target) == (shard, self._node) for move in record.moves
        )

    def _has(self, record: ResourceRecord, shard: int) -> bool:
        resource = self._catalog.local(record, shard)
        return resource is not None and not isinstance(resource.unusable, DataLossError)

    async def _fetch_the_next(self) -> None:
        # Those that failed go last, or a few that fail slowly would hold up all the rest.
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
            await self._bring(uid, record, shard, sources)
        except TensorTableError as error:
            self._retry_at[uid, shard] = time.monotonic() + _RETRY_SECONDS
            if error.reason != Reason.CATALOG_DOWN and self._is_wanted(uid, shard):
                _log.warning("cannot fetch shard %d of %s: %s", shard, uid, error)
                self._failures[uid, shard] += 1
                if self._failures[uid, shard] % _FETCH_ATTEMPTS == 0:
                    await self._ledger.change(partial(self._pass_on, uid, shard, str(error)))

    def _pass_on(self, uid: str, shard: int, problem: str, changes: Changes) -> None:
        if not self._is_wanted(uid, shard):
            return
        # A damaged replica of its own is no move, and stays this node's to mend.
        if self._node not in self._view.resources[uid].shards[shard].nodes:
            upkeep.fail_move(self._view, changes, uid, shard, problem)

    async def _bring(self, uid: str, record: ResourceRecord, shard: int, sources: set[str]) -> None:
        if not self._has(record, shard):
            # In turn, so that one bad source is not taken for a fault of this node's.
            turn = hash((uid, shard)) + self._failures[uid, shard]
            source = sorted(sources)[turn % len(sources)]
            address = self._view.up[source]
            theirs = Shard(uid=uid, number=shard, node=source, version=record.version)
            is_wanted = partial(self._is_wanted, uid, shard)
            await fetch(self._catalog, self._peers, address, record, theirs, is_wanted)
            if self._has(record, shard):
                _log.info("fetched shard %d of %s from %s", shard, uid, address)

        def take_its_place(changes: Changes) -> None:
            if self._is_wanted(uid, shard) and self._has(record, shard):
                moves = self._view.resources[uid].moves
                move = next(each for each in moves if each.shard == shard)
                upkeep.finish_move(self._view, changes, uid, move)

        await self._ledger.change(take_its_place)
