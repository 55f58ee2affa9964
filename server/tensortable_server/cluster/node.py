"""Assembles the parts that make a server a node of a cluster."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tensortable_core.errors import (
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_core.shared_errors import not_a_cluster
from tensortable_core.wire import methods
from tensortable_server import work
from tensortable_server.access.certificates import TlsFiles
from tensortable_server.calls.routes import Route, refused
from tensortable_server.catalog.leases import Leases
from tensortable_server.catalog.store import Store
from tensortable_server.cluster import restores
from tensortable_server.cluster.backup_calls import BackupCalls
from tensortable_server.cluster.confirmation import Confirmer
from tensortable_server.cluster.creation_calls import CreationCalls
from tensortable_server.cluster.etcd import Etcd
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.identity import Identity, read_identity, write_identity
from tensortable_server.cluster.kept_calls import KeptCalls
from tensortable_server.cluster.lease_calls import LeaseCalls
from tensortable_server.cluster.membership import Membership
from tensortable_server.cluster.name_calls import NameCalls
from tensortable_server.cluster.name_lease import NameLease
from tensortable_server.cluster.operator_calls import OperatorCalls
from tensortable_server.cluster.options import Cluster, EtcdOptions, checked_file
from tensortable_server.cluster.peer_monitor import PeerMonitor
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.reconciler import Reconciler
from tensortable_server.cluster.replica_calls import ReplicaCalls
from tensortable_server.cluster.replica_set_calls import ReplicaSetCalls
from tensortable_server.cluster.replication import Replication
from tensortable_server.cluster.resharding_calls import ReshardingCalls
from tensortable_server.cluster.shard_requests import ShardInterceptor
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.cluster.view import View
from tensortable_server.memory import MemoryBudget
from tensortable_server.storage.volume import shown

_log = logging.getLogger(__name__)

# A node counts as down after this share of a lease, and as lost after a whole one.
_HEARTBEAT_SHARE = 1 / 6
_ETCD_ATTEMPTS_AT_START = 10
_RECORD_SECONDS = 1.0


class Node:
    """Owns a node's connections and background tasks, from its start until it leaves."""

    def __init__(
        self,
        options: Cluster,
        tls: TlsFiles | None,
        store: Store,
        budget: MemoryBudget,
        lease_seconds: float,
        *,
        insecure: bool,
        is_guarded: bool,
    ) -> None:
        # Imported only now, as it loads the client, which a lone server does not need.
        from tensortable_server.cluster.forwarding import Forwarding

        self._advertise, self._lease_seconds = options.advertise, lease_seconds
        self._peers = Peers(
            tls, checked_file(options.peer_ca), checked_file(options.peer_token_file), insecure
        )
        self.view = View(lease_seconds, is_guarded=is_guarded)
        self.etcd_catalog = EtcdCatalog(Etcd(EtcdOptions.of(options)), self.view)
        self._name_lease = NameLease(self.etcd_catalog, self._peers)
        self.confirmer = Confirmer(self.etcd_catalog, self._name_lease)
        self.peer_monitor = PeerMonitor(self.etcd_catalog, self._name_lease)
        self.catalog = ShardCatalog(
            self.etcd_catalog, self._name_lease, Leases(lease_seconds), store, budget
        )
        self.replication = Replication(self.etcd_catalog, self.catalog, self._peers)
        self._default_replicas = options.default_replicas
        self._resharding = ReshardingCalls(self.etcd_catalog, self.catalog)
        self.forwarding = Forwarding(self._peers, budget)
        self._membership: Membership | None = None
        self._data_dir: Path | None = None
        self._recorded: Identity | None = None
        self._recording = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    def routes(self, alone: Iterable[Route]) -> list[Route]:
        """A lone server's routes for the shards, and the cluster's for the calls that use names."""
        interceptors = (ShardInterceptor(self.etcd_catalog, self._name_lease, self.catalog),)
        routes = {each.method: replace(each, request_interceptors=interceptors) for each in alone}
        own = (
            *BackupCalls(self.etcd_catalog).routes,
            *KeptCalls(self.catalog).routes,
            *NameCalls(self.etcd_catalog, self._name_lease, self.confirmer).routes,
            *LeaseCalls(self.etcd_catalog, self._lease_seconds).routes,
            *CreationCalls(
                self.etcd_catalog, self.confirmer, self._peers, self._default_replicas
            ).routes,
            *ReplicaCalls(self.etcd_catalog, self.catalog, self.replication).routes,
            *ReplicaSetCalls(self.etcd_catalog, self.replication).routes,
            *self._resharding.routes,
            *OperatorCalls(
                self.etcd_catalog,
                self.catalog,
                self.confirmer,
                self._peers,
                self.peer_monitor,
                self.replication,
            ).routes,
        )
        for route in own:
            routes.pop(route.method, None)
        return [*map(self.forwarding.route, routes.values()), *own]

    async def open(self, data_dir: Path | None) -> None:
        """Reads the catalog, and checks that the restored local one belongs with it."""
        identity = read_identity(data_dir) if data_dir else None
        if data_dir and identity is None and self.catalog.name_count:
            raise FailedPreconditionError(
                f"the directory {shown(data_dir)} holds a lone server's resources; give a node an "
                "empty one, and load them into the cluster",
                Reason.WRONG_CLUSTER,
            )
        await self._open_catalog(identity.head if identity else None)
        self.catalog.node_id = identity.node_id if identity else secrets.token_hex(8)
        self._name_lease.node_id = self.catalog.node_id
        await self.catalog.add_counts_to_names()
        restore = self.view.restore
        if is_awaited := restore is not None and self.catalog.node_id not in restore.reported:
            report = partial(restores.plan_report, self.view, self.catalog, identity)
            while not await self.etcd_catalog.change(report):
                pass
        if identity and (is_awaited or identity.head.restores != self.view.head.restores):
            _log.warning("etcd has been restored since this node last ran")
            await self.catalog.protect_unnamed_shards()
        self.replication.open(self._record_peers)
        self._data_dir = data_dir
        await self._record_head()
        for name, resource in self.catalog.orphans():
            _log.warning(
                "leaving the shard %s of the container %s alone, as the catalog does not place it "
                "here",
                name,
                resource.container,
            )

    async def _open_catalog(self, known: HeadRecord | None) -> None:
        """Reads the catalog from etcd, and retries for a while if etcd is not up yet."""
        for _ in range(_ETCD_ATTEMPTS_AT_START - 1):
            try:
                return await self.etcd_catalog.open(known)
            except UnavailableError as error:
                if error.reason != Reason.CATALOG_DOWN:
                    raise
            await asyncio.sleep(1)
        return await self.etcd_catalog.open(known)

    async def _record_head(self) -> None:
        """Writes the latest head to the data directory, so that a restore of etcd is noticed."""
        async with self._recording:
            identity = Identity(self.catalog.node_id, self.view.head, self.view.addresses)
            if self._data_dir and identity != self._recorded:
                write = partial(write_identity, self._data_dir, identity)
                await work.uncancellable(work.in_thread(write))
                self._recorded = identity

    async def _record_peers(self) -> None:
        if not (self._recorded and self._recorded.peers.keys() >= self.view.nodes.keys()):
            await self._record_head()

    async def _keep_recording(self) -> None:
        while True:
            await asyncio.sleep(_RECORD_SECONDS)
            with contextlib.suppress(TensorTableError):
                await self._record_head()

    async def join(self, listening_on: str) -> None:
        """Registers the node as up, takes its name lease, and starts its background tasks."""
        address, seconds = self._advertise or listening_on, self._lease_seconds
        self._membership = Membership(
            self.etcd_catalog, self.catalog.node_id, address, seconds * _HEARTBEAT_SHARE
        )
        await self._membership.join()
        await self._name_lease.acquire(address)
        self.catalog.address = self.forwarding.address = address
        self.replication.start()
        reconciler = Reconciler(self.etcd_catalog, self.catalog, self._peers, lost_after=seconds)
        jobs = (
            self._membership.keep_alive(),
            self._name_lease.keep(),
            self.confirmer.run(),
            self.peer_monitor.run(),
            reconciler.run(),
            self._resharding.lift_old_fences(),
            self._keep_recording(),
        )
        self._tasks = [*map(asyncio.create_task, jobs)]
        await self._name_lease.wait_until_a_witness()
        _log.info("joined the cluster as the node %s, at %s", self.catalog.node_id, address)

    async def leave(self) -> None:
        """Stops the background tasks, and tells the cluster that the node is down."""
        # Forwarded calls need this node's own shards and its name lease, so they end first.
        await self.forwarding.stop()
        await self.replication.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._membership:
            await self._name_lease.release()
            await self._membership.leave()
            with contextlib.suppress(TensorTableError):
                await self._record_head()
        await self._peers.close()


def routes_of_a_lone_server() -> list[Route]:
    """Routes that refuse the calls of a cluster's services with NOT_A_CLUSTER."""
    services = (methods.RESOLVE.service, methods.REPLICATE.service, methods.LIST_KEPT.service)
    others = (methods.FENCE, methods.READ_FENCED, methods.SWAP, methods.LIST_HANDOVERS)
    return [
        replace(
            refused(method, partial(not_a_cluster, "this call")),
            streams_requests=method is methods.REPLICATE_IN_PARTS,
            streams_responses=method is methods.READ_KEPT,
        )
        for method in vars(methods).values()
        if isinstance(method, methods.Method) and (method.service in services or method in others)
    ]
