"""Carries a primary's requests to its followers."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence

import numpy as np
import xxhash

from tensortable_core import limits
from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_core.proto import replication_pb2 as pb
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import spec_to_message
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.view import View
from tensortable_server.replication.messages import (
    Beat,
    Cut,
    Records,
    Release,
    Reply,
    Request,
    Snapshot,
)
from tensortable_server.resources.shipping import Shipment
from tensortable_server.storage.records import receipt_to_message
from tensortable_server.storage.timeline import Timeline

_MESSAGE_BYTES = 16 * limits.MIB
# Each call has a connection to itself, so that none waits behind a large one.
_CALLS_PER_NODE = 32


class ReplicaPeers:
    """The protocol's Peers."""

    def __init__(self, view: View, peers: Peers) -> None:
        self._view, self._peers = view, peers
        # No row has expired on this node by a later time than this, or than its wall clock's.
        self._least_time = 0
        # Why the latest heartbeat to a node failed. Until one succeeds, nothing else is tried.
        self._problems: dict[str, str] = {}
        self._slots = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_CALLS_PER_NODE)
        )
        # When the copies that have been sent so far will have taken their time.
        self._paced_until = 0.0

    def note_time(self, time: int) -> None:
        self._least_time = max(self._least_time, time)

    def _address(self, node: str) -> str:
        if node not in self._view.nodes:
            raise UnavailableError(f"the node {node} has left the cluster", Reason.UNREACHABLE)
        return self._view.nodes[node].address

    def _envelope(self, node: str) -> pb.Envelope:
        head, now = self._view.head, max(time.time_ns(), self._least_time)
        return pb.Envelope(node=node, catalog_id=head.catalog_id, restores=head.restores, time=now)

    async def beat(self, node: str, beats: Sequence[Beat], timeout: float) -> Sequence[int]:
        request = pb.HeartbeatRequest(envelope=self._envelope(node))
        for (uid, shard), epoch, wants_lease in beats:
            request.beats.add(uid=uid, shard=shard, epoch=epoch, wants_lease=wants_lease)
        try:
            call = self._peers.call(
                self._address(node), methods.HEARTBEAT, Packet(request), timeout
            )
            epochs = (await call).epochs
        except TensorTableError as error:
            self._problems[node] = str(error)
            raise
        self._problems.pop(node, None)
        return epochs

    async def send(self, node: str, request: Request, timeout: float) -> Reply:
        if request.epoch and (problem := self._problems.get(node)):
            raise UnavailableError(problem, Reason.UNREACHABLE)
        address, entry, head = self._address(node), request.entry, self._head(node, request)
        async with self._slots[node]:
            if isinstance(entry, Snapshot) or (entry and entry.nbytes > _MESSAGE_BYTES):
                parts = self._parts(head, entry)
                reply = await self._peers.upload(
                    address, methods.REPLICATE_IN_PARTS, parts, timeout
                )
            else:
                head.commit = True
                bodies = entry.bodies if isinstance(entry, Records) else ()
                packet = _packet(head, [*map(len, bodies)], b"".join(bodies))
                reply = await self._peers.call(address, methods.REPLICATE, packet, timeout)
        return Reply(reply.epoch, timeline_from_message(reply.history), reply.is_sound)

    def _head(self, node: str, request: Request) -> pb.ReplicateRequest:
        (uid, shard), entry = request.shard, request.entry
        record = self._view.resources.get(uid)
        head = pb.ReplicateRequest(
            envelope=self._envelope(node),
            uid=uid,
            shard=shard,
            epoch=request.epoch,
            wants_lease=request.wants_lease,
            version=record.version if record else 0,
            after=pb.Mark(position=request.after.position, epoch=request.after.epoch),
        )
        if isinstance(entry, Records):
            head.records = True
        elif isinstance(entry, Cut):
            head.cut = entry.position
        elif isinstance(entry, Release):
            head.release = True
        elif isinstance(entry, Snapshot):
            shipment: Shipment = entry.contents
            snapshot = pb.ReplicateRequest.Snapshot(
                history=timeline_to_message(entry.timeline),
                spec=spec_to_message(shipment.spec),
                progress=progress_to_message(shipment.progress),
                receipts=map(receipt_to_message, shipment.receipts),
                last_write=shipment.last_write,
                nbytes=entry.nbytes,
                is_repair=shipment.is_repair,
            )
            head.snapshot.CopyFrom(snapshot)
        return head

    async def _parts(
        self, head: pb.ReplicateRequest, entry: Records | Snapshot | Cut | Release
    ) -> AsyncGenerator[Packet[pb.ReplicateRequest], None]:
        yield Packet(head)
        if isinstance(entry, Records):
            for packet in _packets(entry.bodies):
                yield packet
        elif isinstance(entry, Snapshot):
            async for bodies in entry.contents.bodies():
                for packet in _packets(bodies):
                    yield packet
                if entry.contents.is_repair:
                    await self._pace(sum(map(len, bodies)))
        yield Packet(pb.ReplicateRequest(commit=True))

    async def _pace(self, nbytes: int) -> None:
        """Keeps all of this node's repairs together within their rate."""
        now = time.monotonic()
        seconds = nbytes / limits.REPAIR_BYTES_PER_SECOND
        self._paced_until = max(self._paced_until + seconds, now)
        await asyncio.sleep(self._paced_until - now)


def _packets(bodies: Sequence[bytes]) -> Iterator[Packet[pb.ReplicateRequest]]:
    data, lengths = memoryview(b"".join(bodies)), [*map(len, bodies)]
    for start in range(0, len(data), _MESSAGE_BYTES):
        part = data[start : start + _MESSAGE_BYTES]
        yield _packet(pb.ReplicateRequest(), [] if start else lengths, part)


def _packet(
    head: pb.ReplicateRequest, lengths: list[int], data: bytes | memoryview
) -> Packet[pb.ReplicateRequest]:
    head.lengths.extend(lengths)
    head.checksum = xxhash.xxh3_64_intdigest(data)
    return Packet(head, data=np.frombuffer(data, np.uint8))


def timeline_to_message(timeline: Timeline) -> pb.History:
    epochs = (pb.Mark(position=first, epoch=epoch) for first, epoch in timeline.epochs)
    return pb.History(position=timeline.position, epochs=epochs)


def timeline_from_message(history: pb.History) -> Timeline:
    epochs = tuple((each.position, each.epoch) for each in history.epochs)
    if not epochs or history.position >= 1 << 62:
        raise malformed("a history needs an epoch, and a position below 2**62")
    return Timeline(history.position, epochs, is_followed=True)
