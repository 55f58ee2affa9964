"""The calls behind `tensortable cluster`."""

from __future__ import annotations

import asyncio
import contextlib
import math
from functools import partial

from tensortable_core.errors import (
    InvalidArgumentError,
    NotFoundError,
    Reason,
    UnavailableError,
    quoted,
)
from tensortable_core.proto import cluster_pb2 as pb
from tensortable_core.proto.cluster_records_pb2 import LinkRecord
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.calls.routes import Route, unary
from tensortable_server.cluster import keys, placement
from tensortable_server.cluster.confirmation import Confirmer
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import layout_of
from tensortable_server.cluster.maintenance import cancel_stuck_moves, record_sizes, start_moves
from tensortable_server.cluster.peer_monitor import PeerMonitor
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.replication import Replication
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.cluster.usage import usage_of

_CHECKUP_SECONDS = 2.0


class OperatorCalls:
    """Reports the cluster's status, and starts the moves of a drain or a rebalance."""

    def __init__(
        self,
        etcd_catalog: EtcdCatalog,
        catalog: ShardCatalog,
        confirmer: Confirmer,
        peers: Peers,
        monitor: PeerMonitor,
        replication: Replication,
    ) -> None:
        self._etcd_catalog, self._view, self._catalog = etcd_catalog, etcd_catalog.view, catalog
        self._confirmer, self._peers, self._replication = confirmer, peers, replication
        self._monitor = monitor
        self.routes: list[Route] = [
            unary(methods.CLUSTER_STATUS, self.status),
            unary(methods.DRAIN, self.drain),
            unary(methods.REBALANCE, self.rebalance),
        ]

    async def status(self, request: Packet[pb.StatusRequest]) -> Packet[pb.ClusterStatus]:
        if request.head.checkup_only:
            checkup = self._catalog.checkup()
            checkup.MergeFrom(usage_of(self._catalog))
            checkup.unreached_peers.update(self._monitor.unreached)
            checkup.primaries.extend(self._replication.primaries())
            checkup.waiting.extend(self._replication.waiting())
            return Packet(pb.ClusterStatus(checkups=[checkup]))
        await self._etcd_catalog.refresh(request.head.least_version)
        return self._status()

    async def drain(self, request: Packet[pb.DrainRequest]) -> Packet[pb.ClusterStatus]:
        view, wanted = self._view, request.head.node

        def mark(changes: Changes) -> None:
            found = [node for node in view.nodes.values() if wanted in (node.id, node.address)]
            if not found:
                raise NotFoundError(
                    f"no node has the id or address {quoted(wanted)}", Reason.NODE_NOT_FOUND
                )
            if len(found) > 1:
                states = (f"{it.id} ({'up' if it.id in view.up else 'down'})" for it in found)
                raise InvalidArgumentError(
                    f"several nodes have had the address {quoted(wanted)}; give one of the ids "
                    + ", ".join(sorted(states)),
                    Reason.BAD_ARGUMENT,
                )
            node = editable_copy(found[0])
            node.is_draining = not request.head.undo
            changes.put(keys.NODES + node.id, node)
            if node.is_draining and node.id not in view.up and node.id in view.name_leases:
                # The operator says that it has stopped, so no witness has to learn of anything.
                record = editable_copy(view.name_leases[node.id])
                record.ClearField("witnesses")
                changes.put(keys.NAME_LEASES + node.id, record)

        def move(changes: Changes) -> None:
            start_moves(view, changes, placement.repairs(view, lost_after=math.inf))

        await self._etcd_catalog.change(mark)
        if request.head.replan_stuck:
            await self._etcd_catalog.change(partial(cancel_stuck_moves, view))
        await self._etcd_catalog.change(move)
        return self._status()

    async def rebalance(self, request: Packet[pb.RebalanceRequest]) -> Packet[pb.ClusterStatus]:
        def plan(changes: Changes) -> None:
            start_moves(self._view, changes, placement.balancing(self._view))

        if request.head.replan_stuck:
            await self._etcd_catalog.change(partial(cancel_stuck_moves, self._view))
        await self._record_sizes()
        await self._etcd_catalog.change(plan)
        return self._status()

    async def _record_sizes(self) -> None:
        """Asks the nodes for their shards' sizes. A resource that none reports keeps its last."""
        sizes: dict[str, int] = {}

        async def ask(address: str) -> None:
            request = Packet(pb.StatusRequest(checkup_only=True))
            with contextlib.suppress(UnavailableError):
                it = await self._peers.call(
                    address, methods.CLUSTER_STATUS, request, _CHECKUP_SECONDS
                )
                for key, nbytes in it.checkups[0].nbytes.items():
                    uid = key.partition("/")[0]
                    sizes[uid] = max(sizes.get(uid, 0), nbytes)

        def plan(changes: Changes) -> bool:
            record_sizes(self._view, sizes, changes)
            return changes.is_full

        await asyncio.gather(*map(ask, self._view.up.values()))
        while await self._etcd_catalog.change(plan):
            pass

    def _status(self) -> Packet[pb.ClusterStatus]:
        view = self._view
        resources = [
            pb.ClusterStatus.Resource(
                layout=layout_of(view, LinkRecord(uid=uid), record, ""),
                moves=record.moves,
                nbytes=record.nbytes,
            )
            for uid, record in view.resources.items()
            if uid in view.references
        ]
        status = pb.ClusterStatus(
            nodes=view.members(),
            resources=resources,
            version=view.version,
            catalog_problem=self._etcd_catalog.problem,
            blocking_nodes=self._confirmer.blocking_nodes(),
        )
        return Packet(status)
