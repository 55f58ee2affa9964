"""Tells the cluster that this node is up, and where."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from functools import partial

from tensortable_core.errors import (
    FailedPreconditionError,
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.cluster_pb2 import Layouts, Node
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import LEAST_LEASE_SECONDS, Operation
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog

_log = logging.getLogger(__name__)

_HEARTBEATS_PER_LEASE = 4
_MAX_HEARTBEAT_SECONDS = 1.0
# After an outage of etcd every node counts as down, and one that is running rejoins within this.
_REJOIN_SECONDS = 2.5


class Membership:
    """Keeps this node's key under `up/` alive in etcd."""

    def __init__(
        self, etcd_catalog: EtcdCatalog, node_id: str, address: str, seconds: float
    ) -> None:
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._etcd = etcd_catalog.etcd
        self._id, self._address = node_id, address
        self._seconds = max(math.ceil(seconds), LEAST_LEASE_SECONDS)
        self._lease = 0

    async def join(self) -> None:
        """Registers the node, and raises if a copy of its data directory is already up."""
        # If the node has a new address, wait for its registration at the old one to expire.
        for _ in range(2 * _HEARTBEATS_PER_LEASE):
            if self._view.up.get(self._id, self._address) == self._address:
                break
            await asyncio.sleep(self._seconds / _HEARTBEATS_PER_LEASE)
        while not self._lease:
            # On a busy machine, the lease can run out before it is used.
            with contextlib.suppress(NotFoundError):
                await self._register()

    async def _register(self) -> None:
        lease = await self._etcd_catalog.ask(partial(self._etcd.grant, self._seconds))

        def plan(changes: Changes) -> None:
            if (other := self._view.up.get(self._id, self._address)) != self._address:
                raise FailedPreconditionError(
                    f"the node {self._id} is already up at {other}, so one of the two data "
                    "directories is a copy",
                    Reason.DIRECTORY_IN_USE,
                )
            is_draining = self._view.nodes.get(self._id, Node()).is_draining
            node = Node(id=self._id, address=self._address, is_draining=is_draining)
            changes.put(keys.NODES + self._id, node)
            key = keys.UP + self._id
            changes.operations[key] = Operation(key, self._address.encode(), lease)

        await self._etcd_catalog.change(plan)
        self._lease = lease

    async def keep_alive(self) -> None:
        """Renews the registration for ever, and registers again if it has expired."""
        while True:
            await asyncio.sleep(min(self._seconds / _HEARTBEATS_PER_LEASE, _MAX_HEARTBEAT_SECONDS))
            try:
                if not await self._etcd_catalog.ask(partial(self._etcd.keep_alive, self._lease)):
                    await self._register()
            except TensorTableError as error:
                if error.reason == Reason.DIRECTORY_IN_USE:
                    _log.error("serving no shards: %s", error)

    async def leave(self) -> None:
        """Marks the node as down at once, so that no new shard is placed on it."""
        if self._lease:
            with contextlib.suppress(TensorTableError, TimeoutError):
                async with asyncio.timeout(1):
                    await self._etcd_catalog.ask(partial(self._etcd.revoke, self._lease))


async def change_once_rejoined(
    etcd_catalog: EtcdCatalog, write_id: WriteId, plan: Callable[[Changes], Layouts]
) -> Layouts:
    """Places shards, but waits for nodes that went down moments ago, as all do in etcd's outage.

    Without this, the first node to rejoin would get all the shards of a new resource.
    """
    view = etcd_catalog.view

    def checked_plan(changes: Changes) -> Layouts:
        # The check is in the plan, as the view may learn of the outage only while it commits.
        just_down = view.name_leases.keys() - view.up.keys() - view.down_for(_REJOIN_SECONDS)
        if not all(view.name_leases[node].revoked_at for node in just_down):
            raise UnavailableError("nodes may be about to rejoin", Reason.STARTING)
        return plan(changes)

    while True:
        try:
            return await etcd_catalog.change_once(write_id, Layouts, checked_plan)
        except UnavailableError as error:
            if error.reason != Reason.STARTING:
                raise
        await etcd_catalog.wait_for_change(_MAX_HEARTBEAT_SECONDS / 4)
