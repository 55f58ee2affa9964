"""The calls that fence a resource's shards, and swap them for new ones."""

from __future__ import annotations

import asyncio
import contextlib
import time
from functools import partial

from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
)
from tensortable_core.limits import MIB, format_bytes
from tensortable_core.proto import resharding_pb2 as pb
from tensortable_core.proto.changes_pb2 import ChangesRequest
from tensortable_core.proto.cluster_pb2 import Layouts
from tensortable_core.proto.cluster_records_pb2 import LinkRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import Shard, WriteId
from tensortable_core.spec import ROW_KINDS, Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.calls.routes import Call, Route, unary
from tensortable_server.cluster import replica_sets
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import answer, layout_of
from tensortable_server.cluster.shards import ShardCatalog, being_resharded
from tensortable_server.resources import following
from tensortable_server.storage.records import receipt_to_message

# This bounds the wait of other calls if the client that is resharding dies.
_FENCE_SECONDS = 5.0
_POLL_SECONDS = 0.5
# etcd takes 1.5 MiB in one change.
_MAX_HANDOVER_BYTES = MIB
# The fields of a record that belong to its shards.
_SWAPPED = ("data_id", "shard_count", "shards", "moves", "tombstones", "size", "nbytes", "restores")


class ReshardingCalls:
    """Serves the steps of a resharding, and lifts the fences that their clients have left."""

    def __init__(self, etcd_catalog: EtcdCatalog, catalog: ShardCatalog) -> None:
        self._etcd_catalog, self._view, self._catalog = etcd_catalog, etcd_catalog.view, catalog
        self.routes: list[Route] = [
            unary(methods.FENCE, self.fence, is_never_shed=True),
            Route(methods.READ_FENCED, self.read_fenced),
            unary(methods.SWAP, self.swap, is_never_shed=True),
            unary(methods.LIST_HANDOVERS, self.list_handovers),
        ]

    async def fence(self, request: Packet[pb.FenceRequest]) -> Packet[Layouts]:
        head, view = request.head, self._view

        def plan(changes: Changes) -> Layouts:
            uid = view.resolve(head.resource).uid
            record = editable_copy(view.committed(uid))
            if head.lift:
                self._lift(uid, head.lift, changes)
            elif not record.spec.mutable or Kind(record.spec.kind) not in ROW_KINDS:
                raise _bad("only a mutable table or embedding can be fenced")
            elif record.fence:
                raise being_resharded()
            else:
                record.fence = changes.version
                changes.put_resource(uid, record)
            return answer(view, [layout_of(view, LinkRecord(uid=uid), record, "")], changes.version)

        return Packet(await self._etcd_catalog.change_once(head.write_id, Layouts, plan))

    def _lift(self, uid: str, fence: int, changes: Changes) -> None:
        if (record := self._view.resources.get(uid)) and record.fence == fence:
            record = editable_copy(record)
            record.fence = 0
            changes.put_resource(uid, record)

    async def lift_old_fences(self) -> None:
        seen_at: dict[tuple[str, int], float] = {}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now, records = time.monotonic(), self._view.resources.items()
            fences = ((uid, record.fence) for uid, record in records if record.fence)
            seen_at = {each: seen_at.get(each, now - _POLL_SECONDS) for each in fences}
            for each, since in seen_at.items():
                if now - since >= _FENCE_SECONDS:
                    with contextlib.suppress(TensorTableError):
                        await self._etcd_catalog.change(partial(self._lift, *each))

    async def read_fenced(self, call: Call, request: Packet[ChangesRequest]) -> Pieces:
        head, shard = request.head, request.head.resource.shard
        if not shard.fence:
            raise _bad("ReadFenced needs the resource's fence")
        await self._etcd_catalog.wait_for(shard.version)
        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            # This stops the writes that had found the shard before the fence.
            resource.check_fence = partial(self._check_unfenced, shard)
            async with resource.write_lock:
                if head.latest_only:
                    head = ChangesRequest(resource=head.resource)
                    head.cursor.CopyFrom(following.latest(resource, head.resource))
                response, pieces = await following.read(resource, head)
                if response.cursor == response.latest:
                    contents = resource.rows()
                    progress = await resource.scan(contents.waiting.nbytes, contents.saved_progress)
                    response.progress.CopyFrom(progress_to_message(progress))
                    response.receipts.extend(map(receipt_to_message, resource.receipts.all()))
                # The node may have lost the shard while it waited.
                self._catalog.resolve(head.resource)
        return [response.SerializeToString(), *pieces]

    def _check_unfenced(self, shard: Shard) -> None:
        record = self._view.resources.get(shard.uid)
        if record and (record.fence or record.generation != shard.generation):
            raise being_resharded()

    async def swap(self, request: Packet[pb.SwapRequest]) -> Packet[Layouts]:
        head, view = request.head, self._view
        if head.handover.ByteSize() > _MAX_HANDOVER_BYTES:
            raise ResourceExhaustedError(
                "its shards have had too many writers in the last ten minutes: their receipts are "
                f"over {format_bytes(_MAX_HANDOVER_BYTES)}",
                Reason.OVER_LIMIT,
            )

        def plan(changes: Changes) -> Layouts:
            uid, other = (view.resolve(ref).uid for ref in (head.resource, head.successor))
            old, new = view.committed(uid), view.committed(other)
            is_private = head.successor.HasField("pin") and len(view.references[other]) == 1
            if uid == other or not (is_private and old.shards and new.shards) or new.generation:
                raise _bad("the successor must be a new resource that only its pin refers to")
            if old.container != new.container or (old.size != new.size and _has_size(old)):
                raise _bad("the successor must have the resource's container and size")
            # A primary that took over since the fence may have a write that the old one lacked.
            same_primaries = [each.epoch for each in old.shards] == list(head.epochs)
            is_fenced = (0 < head.fence == old.fence and same_primaries) or not old.spec.mutable
            is_same = spec_from_message(old.spec) == spec_from_message(new.spec)
            if not (is_fenced and is_same and old.generation == head.handover.generation):
                raise FailedPreconditionError(
                    "it has changed since its new shards were made", Reason.LAYOUT_CHANGED
                )
            record = _with_shards_of(new, old, changes.version)
            record.generation += 1
            for shard, replicas in enumerate(record.shards):
                if replica_sets.is_replicated(replicas):
                    replica_sets.revise(record, shard)
            changes.put_resource(uid, record)
            changes.put_resource(other, _with_shards_of(old, new, changes.version))
            changes.put_receipt(_handover_id(uid, old.generation), head.handover)
            return answer(view, [layout_of(view, LinkRecord(uid=uid), record, "")], changes.version)

        return Packet(await self._etcd_catalog.change_once(head.write_id, Layouts, plan))

    async def list_handovers(self, request: Packet[pb.HandoversRequest]) -> Packet[pb.Handovers]:
        head, found = request.head, pb.Handovers()
        await self._etcd_catalog.wait_for(head.least_version)
        self._etcd_catalog.check_version(head.least_version)
        uid = self._view.resolve(head.resource).uid
        for generation in reversed(range(head.generation)):
            stored = self._etcd_catalog.earlier_reply(_handover_id(uid, generation))
            if stored is None:
                break
            found.handovers.add().MergeFromString(stored)
        return Packet(found)


def _has_size(record: ResourceRecord) -> bool:
    return not record.spec.mutable or Kind(record.spec.kind) is Kind.EMBEDDING


def _with_shards_of(source: ResourceRecord, record: ResourceRecord, version: int) -> ResourceRecord:
    edited = editable_copy(record)
    for name in _SWAPPED:
        edited.ClearField(name)
    edited.MergeFrom(ResourceRecord(**{name: getattr(source, name) for name in _SWAPPED}))
    edited.fence, edited.version = 0, version
    return edited


def _handover_id(uid: str, generation: int) -> WriteId:
    """A handover is kept as a receipt, under a writer that is longer than any caller's can be."""
    return WriteId(writer=f"{uid}/{generation:064}".encode())


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
