"""The Replication service, by which a follower hears from its primaries."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

import xxhash

from tensortable_core.arrays import raw_bytes
from tensortable_core.errors import DataLossError, Reason, UnavailableError
from tensortable_core.proto import replication_pb2 as pb
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import Shard
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import spec_from_message
from tensortable_server import work
from tensortable_server.calls.routes import Call, Route, unary
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.replica_peers import timeline_from_message, timeline_to_message
from tensortable_server.cluster.replication import Replication
from tensortable_server.cluster.shard_log import ShardLog
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.receipts import Receipt
from tensortable_server.replication import timing
from tensortable_server.replication.messages import (
    Beat,
    Cut,
    Entry,
    Mark,
    Records,
    Release,
    Request,
    Snapshot,
)
from tensortable_server.resources import receiving
from tensortable_server.resources.resource import Resource

_LEASE_NANOSECONDS = int(timing.PROMISE * 1e9)


class ReplicaCalls:
    """Receives each request whole, and then hands it to the shard's Replica."""

    def __init__(
        self, etcd_catalog: EtcdCatalog, catalog: ShardCatalog, replication: Replication
    ) -> None:
        self._etcd_catalog, self._view, self._catalog = etcd_catalog, etcd_catalog.view, catalog
        self._replication = replication
        self.routes: list[Route] = [
            unary(methods.HEARTBEAT, self.heartbeat, is_never_shed=True),
            Route(methods.REPLICATE, self.replicate, is_never_shed=True),
            Route(
                methods.REPLICATE_IN_PARTS,
                self.replicate,
                streams_requests=True,
                is_never_shed=True,
            ),
        ]

    def _check(self, envelope: pb.Envelope) -> None:
        head = self._view.head
        if not self._replication.is_running:
            raise UnavailableError("the node is starting or stopping", Reason.STARTING)
        self._catalog.check_is_node(envelope.node)
        if (envelope.catalog_id, envelope.restores) != (head.catalog_id, head.restores):
            raise UnavailableError(
                "the two nodes have different catalogs; restart every node after a restore of etcd",
                Reason.WRONG_CLUSTER,
            )

    async def heartbeat(self, request: Packet[pb.HeartbeatRequest]) -> Packet[pb.HeartbeatResponse]:
        self._check(envelope := request.head.envelope)
        beats = [Beat((it.uid, it.shard), it.epoch, it.wants_lease) for it in request.head.beats]
        epochs = self._replication.host.answer_beats(beats)
        for beat, epoch in zip(beats, epochs, strict=True):
            if beat.wants_lease and 0 < epoch == beat.epoch:
                _note_time(self._replication.logs[beat.shard], envelope)
        return Packet(pb.HeartbeatResponse(epochs=epochs))

    async def replicate(
        self, call: Call, first: Packet[pb.ReplicateRequest]
    ) -> Packet[pb.ReplicateResponse]:
        head = first.head
        self._check(head.envelope)
        shard, after = (head.uid, head.shard), Mark(head.after.position, head.after.epoch)
        if shard not in self._replication.logs:
            await self._etcd_catalog.wait_for_change(timing.HEARTBEAT)
        if (log := self._replication.logs.get(shard)) is None:
            raise UnavailableError("its catalog does not place the shard there", Reason.CATCHING_UP)
        replica, record = log.replica, self._view.resources[head.uid]
        replica.hear(head.epoch, wants_lease=False)
        with contextlib.ExitStack() as holds:
            entry: Entry | None = None
            if head.release:
                entry = Release()
            elif not replica.fits(head.epoch, after):
                pass
            elif head.records:
                await self._etcd_catalog.wait_for(head.version)
                await self._catalog.catch_up_on_spec(Shard(uid=head.uid, number=head.shard))
                bodies = [body async for some in _bodies(call, first) for body in some]
                entry = Records(bodies, sum(map(len, bodies))) if bodies else None
            elif head.HasField("cut"):
                entry = Cut(head.cut)
            elif head.HasField("snapshot") and not await self._drops_replica(log, head, after):
                new = holds.enter_context(self._new_replica(record, head.snapshot).held())
                entry = await self._filled(new, head.snapshot, _bodies(call, first))
            if head.wants_lease and replica.hear(head.epoch, wants_lease=False) == head.epoch:
                _note_time(log, head.envelope)
            elif head.release and replica.hear(head.epoch, wants_lease=False) == head.epoch:
                log.primary_time = head.envelope.time
            request = Request(shard, head.epoch, head.wants_lease, after, entry)
            reply = await work.uncancellable(replica.answer(request))
        history = timeline_to_message(reply.timeline)
        return Packet(
            pb.ReplicateResponse(epoch=reply.epoch, history=history, is_sound=reply.is_sound)
        )

    async def _drops_replica(self, log: ShardLog, head: pb.ReplicateRequest, after: Mark) -> bool:
        """Deletes a replica that is out of sync if its new copy would not fit beside it."""
        budget, snapshot = self._catalog.budget, head.snapshot
        has_room = budget.kept + 2 * snapshot.nbytes <= budget.kept_limit
        if has_room or not (snapshot.is_repair and log.resource):
            return False
        async with log.turn():
            if log.replica.fits(head.epoch, after):
                await work.uncancellable(log.put(None))
        return True

    def _new_replica(
        self, record: ResourceRecord, snapshot: pb.ReplicateRequest.Snapshot
    ) -> Resource:
        spec = spec_from_message(snapshot.spec)
        if not spec.mutable or snapshot.spec.kind != record.spec.kind:
            raise malformed("the copy is of another kind of resource")
        return self._catalog.new_replica(record, spec)

    async def _filled(
        self,
        resource: Resource,
        snapshot: pb.ReplicateRequest.Snapshot,
        bodies: AsyncIterator[list[bytes]],
    ) -> Snapshot:
        """Builds and stores a copy, which counts for nothing until it gets the shard's name."""
        timeline = timeline_from_message(snapshot.history)
        await receiving.fill(resource, progress_from_message(snapshot.progress), bodies)
        for each in snapshot.receipts:
            resource.receipts.add(Receipt(each.writer, each.sequence, each.expires, each.reply))
        resource.feed.timeline, resource.last_write = timeline, max(snapshot.last_write, 0)
        await work.uncancellable(self._catalog.store.persist(resource))
        return Snapshot(timeline, resource, snapshot.nbytes)


def _note_time(log: ShardLog, envelope: pb.Envelope) -> None:
    """The primary may let rows expire until the lease that it asks for has run out."""
    log.primary_time = max(log.primary_time, envelope.time + _LEASE_NANOSECONDS)


async def _bodies(call: Call, part: Packet[pb.ReplicateRequest]) -> AsyncIterator[list[bytes]]:
    """Yields the bodies that each message completes."""
    lengths, waiting, nbytes = deque[int](), list[memoryview](), 0
    while True:
        lengths.extend(part.head.lengths)
        if (array := part.optional("data")) is not None:
            if isinstance(array, Strings):
                raise malformed("the data must be UINT8")
            waiting.append(data := raw_bytes(array))
            nbytes += len(data)
            digest = await work.run(len(data) // 4, partial(xxhash.xxh3_64_intdigest, data))
            if digest != part.head.checksum:
                raise DataLossError("its records were damaged on the way", Reason.DAMAGED)
        if lengths and nbytes >= lengths[0]:
            rest, bodies = waiting[0] if len(waiting) == 1 else memoryview(b"".join(waiting)), []
            while lengths and len(rest) >= lengths[0]:
                bodies.append(bytes(rest[: lengths[0]]))
                rest = rest[lengths.popleft() :]
            waiting, nbytes = [rest] if rest else [], len(rest)
            yield bodies
        if part.head.commit and not (lengths or nbytes):
            return
        if part.head.commit or (following := await call.receive()) is None:
            raise malformed("the request ends before its last record does")
        part = following
