"""Delays the reply to a change of names until no node serves their old resources."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

from tensortable_core.errors import (
    FailedPreconditionError,
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.cluster_pb2 import Layouts, NamesRequest
from tensortable_core.proto.resource_pb2 import Done
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.name_lease import NAME_LEASE_SECONDS, NameLease

_log = logging.getLogger(__name__)

# The other node's clock may run this much slower than ours.
_CLOCK_RATIO = 1.1
# The witnesses of a lease get this long to learn that it is revoked. Then the caller must retry.
_WITNESS_SECONDS = 1.0
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 1.0

Reply = TypeVar("Reply", Done, Layouts)


class Confirmer:
    """Has the other nodes confirm a change, and ends the name leases of those that do not."""

    def __init__(self, etcd_catalog: EtcdCatalog, lease: NameLease) -> None:
        self._etcd_catalog, self._view, self._lease = etcd_catalog, etcd_catalog.view, lease
        # By node and version of the revocation: when that lease must have run out.
        self._ends: dict[tuple[str, int], float] = {}

    async def confirmed(self, change: Awaitable[Reply]) -> Reply:
        """Awaits a change of names, and gives its reply or refusal once no node contradicts it."""
        try:
            reply = await change
        except (NotFoundError, FailedPreconditionError):
            # The caller may be repeating an unconfirmed change, and take the refusal for success.
            await self.confirm_earlier_changes()
            raise
        try:
            await self._confirm(reply.version)
        except UnavailableError as error:
            # If no name has left a resource, a node that is behind can only lack a new name.
            if self._view.is_unconfirmed(reply.version):
                raise _unconfirmed("the change", error) from None
        return reply

    async def confirm_earlier_changes(self) -> None:
        """Returns once no node serves a name that has been taken from its resource."""
        if self._view.head.unconfirmed_since:
            try:
                await self._confirm(self._view.head.moved_at)
            except UnavailableError as error:
                raise _unconfirmed("an earlier change", error) from None

    def blocking_nodes(self) -> list[str]:
        """The nodes that are down, and have too few live witnesses for their leases to be ended."""
        view = self._view
        silent = self._lease.failures.keys() - view.up.keys()
        return sorted(
            node
            for node, record in view.name_leases.items()
            if node in silent and 2 * len({*record.witnesses} - silent) < len(record.witnesses)
        )

    async def run(self) -> None:
        """On the leader, ends the leases of dead nodes and records which changes are confirmed.

        Later changes then need not wait, and the witnesses of each lease are nodes that are alive.
        """
        view = self._view
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            is_due = view.head.unconfirmed_since or view.name_leases.keys() - view.up.keys()
            if is_due and view.leader == self._lease.node_id and not self._etcd_catalog.problem:
                with contextlib.suppress(TensorTableError):
                    await self._confirm(version := view.version)
                    if view.is_unconfirmed(version):
                        await self._etcd_catalog.change(partial(_record_confirmed, version))

    async def _confirm(self, version: int) -> None:
        """Returns once each node knows this version, or can no longer serve by name."""
        answered: dict[str, int] = {}
        await self._ask(list(self._view.name_leases), answered)
        if self._behind(version, answered):
            await self._etcd_catalog.change(partial(self._revoke, version, answered))
            await self._wait_for_expiry(version, answered)

    async def _ask(self, nodes: list[str], answered: dict[str, int]) -> None:
        """Asks nodes which version they have, and adds their answers to `answered`."""
        answers = await self._lease.ask(nodes, NamesRequest(least_version=self._view.version))
        answered |= {node: names.version for node, names in answers.items()}

    def _knows(self, node: str, version: int, answered: dict[str, int]) -> bool:
        record = self._view.name_leases.get(node)
        # A node that this one cannot reach still confirms through etcd, by writing its record.
        known = max(answered.get(node, 0), record.version if record else 0)
        return node == self._lease.node_id or known >= version

    def _behind(self, version: int, answered: dict[str, int]) -> list[str]:
        """The nodes that hold a name lease and have not confirmed this version."""
        return [node for node in self._view.name_leases if not self._knows(node, version, answered)]

    def _revoke(self, version: int, answered: dict[str, int], changes: Changes) -> None:
        """Plans the change that revokes the name leases of the nodes that are behind."""
        for node in self._behind(version, answered):
            record = editable_copy(self._view.name_leases[node])
            if not record.revoked_at:
                record.revoked_at = changes.version
                changes.put(keys.NAME_LEASES + node, record)

    async def _wait_for_expiry(self, version: int, answered: dict[str, int]) -> None:
        """Waits until each node that is behind has confirmed, or its revoked lease has run out."""
        view = self._view
        await self._ask([at for at, it in view.name_leases.items() if not it.revoked_at], answered)
        gives_up_at = time.monotonic() + _WITNESS_SECONDS
        while behind := self._behind(version, answered):
            revoked = {(node, record.revoked_at) for node, record in view.name_leases.items()}
            self._ends = {key: end for key, end in self._ends.items() if key in revoked}
            blocking = []
            for node in behind:
                record = view.name_leases[node]
                key = (node, record.revoked_at)
                aware = sum(self._knows(it, record.revoked_at, answered) for it in record.witnesses)
                # Every majority that could renew the lease now includes a node that refuses to.
                if record.revoked_at and 2 * aware >= len(record.witnesses):
                    end = time.monotonic() + NAME_LEASE_SECONDS * _CLOCK_RATIO
                    self._ends.setdefault(key, end)
                elif key not in self._ends:
                    blocking.append(f"{node} at {record.address}")
            if blocking and time.monotonic() > gives_up_at:
                raise UnavailableError(
                    f"it is not confirmed by {' or '.join(sorted(blocking))}, and too few nodes "
                    "are up to end their name leases; start each or, if it has stopped for good, "
                    "run `tensortable cluster drain ID`",
                    Reason.CATCHING_UP,
                )
            if self._expired():
                await self._remove_expired()
            else:
                await self._etcd_catalog.wait_for_change(_POLL_SECONDS)

    def _expired(self) -> list[str]:
        """The nodes whose revoked name leases have certainly run out."""
        now = time.monotonic()
        return [
            node
            for node, record in self._view.name_leases.items()
            if self._ends.get((node, record.revoked_at), now) < now
        ]

    async def _remove_expired(self) -> None:
        def plan(changes: Changes) -> list[str]:
            for node in (expired := self._expired()):
                changes.delete(keys.NAME_LEASES + node)
            return expired

        for node in await self._etcd_catalog.change(plan):
            cause = self._lease.failures.get(node, "it is behind")
            _log.warning("ended the name lease of the node %s: %s", node, cause)


def _record_confirmed(version: int, changes: Changes) -> None:
    changes.confirmed = version


def _unconfirmed(change: str, cause: UnavailableError) -> UnavailableError:
    return UnavailableError(
        f"{change} is recorded, but a node may still serve the old names: {cause}",
        Reason.CATCHING_UP,
    )
