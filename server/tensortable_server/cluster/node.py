"""Puts together what a server needs to be a node."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tensortable_core.conflicts import not_a_cluster
from tensortable_core.errors import (
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_core.wire import methods
from tensortable_server import work
from tensortable_server.access.certificates import TlsFiles
from tensortable_server.calls.routes import Route, refused
from tensortable_server.catalog.leases import Leases
from tensortable_server.catalog.store import Store
from tensortable_server.cluster.caretaker import Caretaker
from tensortable_server.cluster.confirmation import Confirmer
from tensortable_server.cluster.creation_calls import CreationCalls
from tensortable_server.cluster.etcd import Etcd
from tensortable_server.cluster.identity import Identity, read_identity, write_identity
from tensortable_server.cluster.lease_calls import LeaseCalls
from tensortable_server.cluster.ledger import Ledger
from tensortable_server.cluster.membership import Membership
from tensortable_server.cluster.name_calls import NameCalls
from tensortable_server.cluster.name_lease import NameLease
from tensortable_server.cluster.operator_calls import OperatorCalls
from tensortable_server.cluster.options import Cluster, EtcdOptions, checked_file
from tensortable_server.cluster.patience import patient
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.shard_requests import for_shards
from tensortable_server.cluster.shards import ShardCatalog, in_cluster
from tensortable_server.cluster.view import View
from tensortable_server.memory import MemoryBudget
from tensortable_server.storage.volume import shown

_log = logging.getLogger(__name__)

# A node counts as down after this share of a lease, and as lost after a whole one.
_HEARTBEAT_SHARE = 1 / 6
_ETCD_ATTEMPTS_AT_START = 10
_RECORD_SECONDS = 1.0


class Node:
    def __init__(
        self,
        options: Cluster,
        tls: TlsFiles | None,
        store: Store,
        budget: MemoryBudget,
        lease_seconds: float,
        *,
        insecure: bool,
    ) -> None:
        self._advertise, self._lease_seconds = options.advertise, lease_seconds
        self._peers = Peers(
            tls, checked_file(options.peer_ca), checked_file(options.peer_token_file), insecure
        )
        self.view = View(lease_seconds)
        self.ledger = Ledger(Etcd(EtcdOptions.of(options)), self.view)
        self._name_lease = NameLease(self.ledger, self._peers)
        self._confirmer = Confirmer(self.ledger, self._name_lease)
        self.catalog = ShardCatalog(
            self.ledger, self._name_lease, Leases(lease_seconds), store, budget
        )
        self._membership: Membership | None = None
        self._data_dir: Path | None = None
        self._recorded: HeadRecord | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def routes(self, alone: Iterable[Route]) -> list[Route]:
        """A lone server's routes, with the cluster's in place of those that use names."""
        alone = [for_shards(route, self.view) for route in alone]
        routes = {route.method: patient(route, self.ledger, self._name_lease) for route in alone}
        for method in (methods.LIST_RESOURCES, methods.BACKUP):
            routes[method] = refused(method, in_cluster)
        own = (
            *NameCalls(self.ledger, self._name_lease, self._confirmer).routes,
            *LeaseCalls(self.ledger, self._lease_seconds).routes,
            *CreationCalls(self.ledger, self._confirmer).routes,
            *OperatorCalls(self.ledger, self.catalog).routes,
        )
        return list((routes | {route.method: route for route in own}).values())

    async def open(self, data_dir: Path | None) -> None:
        """Reads the catalog, and checks that the restored local one belongs with it."""
        identity = read_identity(data_dir) if data_dir else None
        if data_dir and identity is None and self.catalog.name_count:
            raise FailedPreconditionError(
                f"the directory {shown(data_dir)} holds a lone server's resources; give a node an "
                "empty one, and load them into the cluster",
                Reason.WRONG_CLUSTER,
            )
        await self._open_ledger(identity.head if identity else None)
        self.catalog.node_id = identity.node_id if identity else secrets.token_hex(8)
        self._name_lease.node_id = self.catalog.node_id
        if identity and identity.head.restores != self.view.head.restores:
            _log.warning("etcd has been restored since this node last ran")
            await self.catalog.keep_the_unnamed()
        self._data_dir = data_dir
        await self._record_head()
        for name, resource in self.catalog.strangers():
            _log.warning(
                "leaving the shard %s of the container %s alone, as the catalog does not place it "
                "here",
                name,
                resource.container,
            )

    async def _open_ledger(self, known: HeadRecord | None) -> None:
        for _ in range(_ETCD_ATTEMPTS_AT_START - 1):
            try:
                return await self.ledger.open(known)
            except UnavailableError as error:
                if error.reason != Reason.CATALOG_DOWN:
                    raise
            await asyncio.sleep(1)
        return await self.ledger.open(known)

    async def _record_head(self) -> None:
        head = self.view.head
        if self._data_dir and head != self._recorded:
            write = partial(write_identity, self._data_dir, Identity(self.catalog.node_id, head))
            await work.to_the_end(work.in_thread(write))
            self._recorded = head

    async def _keep_recording(self) -> None:
        while True:
            await asyncio.sleep(_RECORD_SECONDS)
            with contextlib.suppress(TensorTableError):
                await self._record_head()

    async def join(self, listening_on: str) -> None:
        address, seconds = self._advertise or listening_on, self._lease_seconds
        self._membership = Membership(
            self.ledger, self.catalog.node_id, address, seconds * _HEARTBEAT_SHARE
        )
        await self._membership.join()
        await self._name_lease.acquire(address)
        self.catalog.address = address
        caretaker = Caretaker(self.ledger, self.catalog, self._peers, lost_after=seconds)
        jobs = (
            self._membership.stay(),
            self._name_lease.keep(),
            self._confirmer.run(),
            caretaker.run(),
            self._keep_recording(),
        )
        self._tasks = [*map(asyncio.create_task, jobs)]
        await self._name_lease.wait_until_a_witness()
        _log.info("joined the cluster as the node %s, at %s", self.catalog.node_id, address)

    async def leave(self) -> None:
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
    return [
        refused(method, partial(not_a_cluster, "this call"))
        for method in vars(methods).values()
        if isinstance(method, methods.Method) and method.service == methods.RESOLVE.service
    ]
