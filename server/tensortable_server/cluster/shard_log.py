"""A node's replica of a mutable shard, as the replication protocol sees it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial

from tensortable_core.errors import Reason, UnavailableError
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server import work
from tensortable_server.cluster.shards import ShardCatalog, local_name
from tensortable_server.receipts import Receipts
from tensortable_server.replication.messages import Records, Snapshot
from tensortable_server.replication.replica import Replica
from tensortable_server.resources import following, receiving, writer
from tensortable_server.resources.resource import FOLLOWING, Resource
from tensortable_server.resources.scanning import scanning
from tensortable_server.resources.shipping import Shipment, row_bodies, shipment_of
from tensortable_server.storage.timeline import Timeline

# This is more than a group of writes, so a follower that takes turns with writers gains on them.
_CATCH_UP_BYTES = 16 * MIB


class ShardLog:
    """The Log of one shard. Its resource is replaced whenever it gets a new copy."""

    # Set once it has been made, as each needs the other.
    replica: Replica

    def __init__(
        self,
        catalog: ShardCatalog,
        record: ResourceRecord,
        shard: int,
        repairs: asyncio.Semaphore,
        on_lead: Callable[[int], None],
    ) -> None:
        """When it starts to serve, `on_lead` gets the time by which its rows have expired."""
        self._on_lead = on_lead
        self._catalog, self._record, self._shard = catalog, record, shard
        self._name, self._repairs = local_name(record, shard), repairs
        self._lock = asyncio.Lock()
        # The latest wall time by which an earlier primary may have let rows expire.
        self.primary_time = 0

    @property
    def resource(self) -> Resource | None:
        """The replica, unless it is missing, damaged or still being loaded."""
        resource = self._catalog.names_in(self._record.container).get(self._name)
        is_sound = resource and resource.contents and resource.unusable in (None, FOLLOWING)
        return resource if is_sound else None

    def _required(self) -> Resource:
        if (resource := self.resource) is None:
            raise UnavailableError("its replica is missing or damaged", Reason.NOT_PRIMARY)
        return resource

    @property
    def timeline(self) -> Timeline | None:
        return resource.feed.timeline if (resource := self.resource) else None

    @property
    def is_writable(self) -> bool:
        return not self._catalog.store.has_failed

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            if (resource := self.resource) is None:
                yield
            else:
                with resource.held():
                    async with writer.turn(resource):
                        yield

    async def lead(self, epoch: int) -> None:
        with self._required().held() as resource:
            await following.follow(resource, self._catalog.store.rings)
        async with self.turn():
            resource = self._required()
            await work.uncancellable(receiving.start_serving(resource, self.primary_time))
            resource.feed.epoch = epoch
            self._on_lead(self.primary_time)

    async def read(self, after: int) -> Records | None:
        with self._required().held() as resource:
            until = resource.feed.timeline.position
            bodies = await following.bodies_of(resource, after, until, _CATCH_UP_BYTES)
        return Records(bodies, sum(map(len, bodies))) if bodies else None

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        async with self._repairs, contextlib.AsyncExitStack() as stack:
            async with self.turn():
                resource = stack.enter_context(self._required().held())
                spec, contents, timeline = resource.spec, resource.contents, resource.feed.timeline
                receipts, time = resource.receipts.all(), resource.last_write
                if isinstance(contents, MapContents):
                    shipment = shipment_of(spec, contents, receipts, time)
                else:
                    scan = await stack.enter_async_context(
                        scanning(
                            resource, spec, at_one_instant=True, with_state=True, with_expired=True
                        )
                    )
                    bodies = partial(row_bodies, spec, scan, resource.scan)
                    shipment = Shipment(spec, scan.progress, receipts, time, bodies)
            yield Snapshot(timeline, replace(shipment, is_repair=True), resource.live_bytes)

    async def append(self, records: Records) -> None:
        resource = self._required()
        await receiving.append(resource, records.bodies)

    async def install(self, snapshot: Snapshot) -> None:
        """The snapshot's contents are a new resource, which is stored and has no name yet."""
        new: Resource = snapshot.contents
        new.replica, new.feed.rings = self.replica, self._catalog.store.rings
        await self.put(new)

    async def put(self, new: Resource | None) -> None:
        """Puts a resource, or nothing, in the place of the replica. Hold the turn."""
        if old := self.resource:
            await receiving.stop_serving(old)
        await self._catalog.put(self._record, self._shard, new, lambda: not self.replica.is_closed)

    async def cut(self, position: int) -> None:
        resource, store = self._required(), self._catalog.store
        files, persistence = resource.stored_files, resource.persistence
        if not (files and persistence and files.can_cut(position)):
            return
        is_applied = resource.feed.timeline.position > position
        if is_applied:
            await receiving.stop_serving(resource)
            # A snapshot that is under way may have the rows that are to go.
            await persistence.cancel_snapshot()
        try:
            await work.in_thread(partial(files.cut, position))
        except Exception as error:
            raise writer.stopped_midway(resource, error) from None
        if is_applied:
            resource.replace(None)
            resource.feed.clear()
            resource.receipts = Receipts()
            await store.load(resource, self._name)
            await receiving.stop_serving(resource)
