"""The calls by which a user changes a count of replicas, and an operator accepts a loss."""

from __future__ import annotations

import asyncio

from tensortable_core.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto import cluster_pb2 as pb
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.sharding import Sharding
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.calls.routes import Route, unary
from tensortable_server.cluster import replica_sets
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import answer, layout_of, resolved
from tensortable_server.cluster.placement import starting_replicas
from tensortable_server.cluster.replication import Replication
from tensortable_server.replication import timing
from tensortable_server.replication.census import Census
from tensortable_server.replication.messages import ReplicaSet, Reply, Request, ShardId


class ReplicaSetCalls:
    """Each changes only the catalog. The nodes then act on it."""

    def __init__(self, etcd_catalog: EtcdCatalog, replication: Replication) -> None:
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._peers = replication.peers
        self.routes: list[Route] = [
            unary(methods.SET_REPLICAS, self.set_replicas),
            unary(methods.ACCEPT_LOSS, self.accept_loss),
        ]

    async def set_replicas(self, request: Packet[pb.SetReplicasRequest]) -> Packet[pb.Layouts]:
        head, view = request.head, self._view
        count = Sharding(replicas=head.replica_count).replicas
        if head.min_copies > count:
            raise InvalidArgumentError(
                f"a write cannot need {head.min_copies} copies of {count}", Reason.BAD_ARGUMENT
            )

        def plan(changes: Changes) -> pb.Layouts:
            uid = resolved(view, head.resource).description.uid
            record = editable_copy(view.resources[uid])
            if count > record.replica_count:
                starting_replicas(view, count, (), is_default=False)
            record.replica_count, record.min_copies = count, head.min_copies
            for shard, replicas in enumerate(record.shards):
                if replica_sets.is_replicated(replicas):
                    replica_sets.revise(record, shard)
            changes.put_resource(uid, record)
            layout = layout_of(view, view.resolve(head.resource), record, head.resource.name)
            return answer(view, [layout], changes.version)

        return Packet(await self._etcd_catalog.change_once(head.write_id, pb.Layouts, plan))

    async def accept_loss(self, request: Packet[pb.AcceptLossRequest]) -> Packet[pb.Layouts]:
        head, view = request.head, self._view
        await self._etcd_catalog.sync()
        uid = resolved(view, head.resource).description.uid
        old = self._replica_set(view.resources[uid], head.shard)
        nodes = old.holders
        shard_id = view.resources[uid].data_id, head.shard
        replies = await asyncio.gather(*(self._ask(shard_id, node) for node in nodes))
        new = self._after_loss(head.shard, old, dict(zip(nodes, replies, strict=True)))

        def plan(changes: Changes) -> pb.Layouts:
            record = editable_copy(view.resources.get(uid, ResourceRecord()))
            if not record.shards or record.shards[head.shard].revision != old.revision:
                raise UnavailableError("the shard has changed meanwhile", Reason.CATCHING_UP)
            replica_sets.store(record, head.shard, new)
            changes.put_resource(uid, record)
            layout = layout_of(view, view.resolve(head.resource), record, head.resource.name)
            return answer(view, [layout], changes.version)

        return Packet(await self._etcd_catalog.change(plan))

    def _replica_set(self, record: ResourceRecord, shard: int) -> ReplicaSet:
        if shard >= len(record.shards):
            raise InvalidArgumentError(
                f"it has {len(record.shards)} shard(s), and so no shard {shard}",
                Reason.BAD_ARGUMENT,
            )
        replicas = replica_sets.replica_set(self._view, record, shard)
        if not (replica_sets.is_replicated(record.shards[shard]) or replicas.awaited):
            raise InvalidArgumentError(
                f"shard {shard} has no follower that could take over", Reason.BAD_ARGUMENT
            )
        return replicas

    async def _ask(self, shard: ShardId, node: str) -> Reply | TensorTableError:
        try:
            return await self._peers.send(node, Request(shard), timing.LEASE)
        except TensorTableError as error:
            return error

    def _after_loss(
        self, shard: int, old: ReplicaSet, replies: dict[str, Reply | TensorTableError]
    ) -> ReplicaSet:
        """Has the latest history lead. It raises if the shard may yet recover by itself."""
        for node, reply in replies.items():
            if not isinstance(reply, Reply) and node in self._view.up:
                raise FailedPreconditionError(
                    f"{self._view.show_node(node)} is up and may have a later history of shard "
                    f"{shard}, but did not answer: {reply}",
                    Reason.NO_LOSS,
                )
        census = Census(old, {node: it for node, it in replies.items() if isinstance(it, Reply)})
        if whole := [node for node in (old.primary, *old.in_sync) if census.clears(node)]:
            raise FailedPreconditionError(
                f"shard {shard} has lost nothing, as {self._view.show_node(whole[0])} is in sync",
                Reason.NO_LOSS,
            )
        if not census.sound:
            remedies = [f"start {self._view.show_node(node)}" for node in census.silent]
            if old.is_outdated:
                remedies.append("look for its rows with `tensortable cluster kept`")
            remedies.append("delete the resource and load its checkpoint")
            raise DataLossError(
                f"no node that is up has a replica of shard {shard}; {', or '.join(remedies)}",
                Reason.DAMAGED,
            )
        return census.led_by_latest()
