"""Tells the cluster that this node is up, and where."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from functools import partial

from tensortable_core.errors import FailedPreconditionError, NotFoundError, Reason, TensorTableError
from tensortable_core.proto.cluster_pb2 import Node
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import LEAST_LEASE_SECONDS, Operation
from tensortable_server.cluster.ledger import Changes, Ledger

_log = logging.getLogger(__name__)

_BEATS_PER_LEASE = 4
_MOST_BEAT_SECONDS = 1.0
# After an outage of etcd every node counts as down, and one that is running rejoins within this.
_REJOIN_SECONDS = 2.5


class Membership:
    def __init__(self, ledger: Ledger, node_id: str, address: str, seconds: float) -> None:
        self._ledger, self._view, self._etcd = ledger, ledger.view, ledger.etcd
        self._id, self._address = node_id, address
        self._seconds = max(math.ceil(seconds), LEAST_LEASE_SECONDS)
        self._lease = 0

    async def join(self) -> None:
        # If it has only moved, what it said at its old address soon runs out.
        for _ in range(2 * _BEATS_PER_LEASE):
            if self._view.up.get(self._id, self._address) == self._address:
                break
            await asyncio.sleep(self._seconds / _BEATS_PER_LEASE)
        while not self._lease:
            # On a busy machine, the lease can run out before it is used.
            with contextlib.suppress(NotFoundError):
                await self._announce()

    async def _announce(self) -> None:
        lease = await self._ledger.ask(partial(self._etcd.grant, self._seconds))

        def plan(changes: Changes) -> None:
            if (twin := self._view.up.get(self._id, self._address)) != self._address:
                raise FailedPreconditionError(
                    f"the node {self._id} is already up at {twin}, so one of the two data "
                    "directories is a copy",
                    Reason.DIRECTORY_IN_USE,
                )
            is_draining = self._view.nodes.get(self._id, Node()).is_draining
            node = Node(id=self._id, address=self._address, is_draining=is_draining)
            changes.put(keys.NODES + self._id, node)
            key = keys.UP + self._id
            changes.operations[key] = Operation(key, self._address.encode(), lease)

        await self._ledger.change(plan)
        self._lease = lease

    async def stay(self) -> None:
        while True:
            await asyncio.sleep(min(self._seconds / _BEATS_PER_LEASE, _MOST_BEAT_SECONDS))
            try:
                if not await self._ledger.ask(partial(self._etcd.keep_alive, self._lease)):
                    await self._announce()
            except TensorTableError as error:
                if error.reason == Reason.DIRECTORY_IN_USE:
                    _log.error("serving no shards: %s", error)

    async def leave(self) -> None:
        """So that no new shard is placed here. Without etcd, the lease just runs out."""
        if self._lease:
            with contextlib.suppress(TensorTableError, TimeoutError):
                async with asyncio.timeout(1):
                    await self._ledger.ask(partial(self._etcd.revoke, self._lease))


async def wait_for_rejoining_nodes(ledger: Ledger) -> None:
    """Or the first node to rejoin after an outage of etcd would get all of a resource's shards."""
    view = ledger.view
    while True:
        just_down = view.name_leases.keys() - view.up.keys() - view.down_for(_REJOIN_SECONDS)
        if all(view.name_leases[node].revoked_at for node in just_down):
            return
        await ledger.wait_for_change(_MOST_BEAT_SECONDS / 4)
        await ledger.sync()
