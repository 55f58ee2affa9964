"""The lease under which a node serves by name. docs/cluster-protocol.md argues that it is safe."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import logging
import random
import sys
import time
from collections.abc import Callable, Collection
from functools import partial

from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_core.proto.cluster_pb2 import Names, NamesRequest
from tensortable_core.proto.cluster_records_pb2 import LinkRecord, NameLeaseRecord
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog
from tensortable_server.cluster.peers import Peers

_log = logging.getLogger(__name__)

NAME_LEASE_SECONDS = 3.0
_RENEWAL_SECONDS = 0.75
_ETCD_SECONDS = 0.3
_PEER_SECONDS = 1.0
# How long a call waits for a renewal before it is refused.
_CALL_SECONDS = 0.5
# When a node joins, all rewrite their records, each after a delay of up to this for each node.
_STAGGER_SECONDS = 0.01

if sys.platform == "linux":
    # Unlike time.monotonic(), this clock runs on while the machine is suspended.
    _now: Callable[[], float] = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
else:
    _now = time.monotonic


class NameLease:
    """This node's right to serve by name, which etcd or a majority of the nodes renews."""

    def __init__(self, etcd_catalog: EtcdCatalog, peers: Peers) -> None:
        self._etcd_catalog, self._view, self._peers = etcd_catalog, etcd_catalog.view, peers
        self.node_id = self._address = ""
        # By node: why it did not answer when it was last asked.
        self.failures: dict[str, str] = {}
        self._until = 0.0
        self._renewed = asyncio.Event()
        # Whether it has run out, and a renewal has failed since.
        self._is_lost = False
        # There are several while it is not known whether a change of the record was committed.
        self._witness_sets: set[frozenset[str]] = set()
        # The latest names that another node gave, or that were given to one, and their digests.
        self._names, self._digests = Names(), frozenset[int]()

    @property
    def version(self) -> int:
        """The latest version of the names that this node knows, from etcd or from other nodes."""
        return max(self._view.version, self._names.version)

    def check(self) -> None:
        """Raises if the lease has run out."""
        if _now() >= self._until:
            cause = self._etcd_catalog.problem or "it has not heard from etcd lately"
            raise UnavailableError(
                f"the node {self.node_id} cannot tell whether names have moved: {cause}; and the "
                "other nodes have not renewed its name lease",
                Reason.CATCHING_UP,
            )

    def check_view_is_current(self) -> None:
        """Raises if the lease has run out, or other nodes know of later names than the view."""
        self.check()
        self._etcd_catalog.check_version(self.version)

    def has_moved(self, container: str, name: str, link: LinkRecord) -> bool:
        """Whether other nodes have reported that this name no longer means this resource."""
        is_behind = self._names.version > self._view.version
        return is_behind and _digest(container, name, link) not in self._digests

    async def wait_until_held(self) -> None:
        """Waits briefly for an expired lease, which a paused or busy node is about to renew."""
        if _now() >= self._until and not self._is_lost:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._renewed.wait()

    async def answer(self, request: NamesRequest) -> Names:
        """Answers another node's GetNames, after trying to reach the version that it asks for."""
        least = request.least_version
        if self.version < least:
            await self._etcd_catalog.wait_for(least, _ETCD_SECONDS)
        if self.version < least:
            await self._learn(lambda _: self.version >= least)
        head = self._view.head
        answer = Names(node=self.node_id, catalog_id=head.catalog_id, restores=head.restores)
        if request.HasField("known_version") and request.known_version < self.version:
            answer.MergeFrom(self._latest_names())
        answer.version = self.version
        # A renewal needs a majority of every set, so it is safe to record any one of them.
        answer.witnesses.extend(next(iter(self._witness_sets), ()))
        return answer

    def _latest_names(self) -> Names:
        """Returns a digest of each name, at the latest version that this node knows."""
        view = self._view
        if self._names.version < view.version:
            digests = (
                _digest(container, name, link)
                for container, names in view.names.items()
                for name, link in names.items()
            )
            self._adopt(Names(version=view.version, digests=digests, holders=self._holders()))
        return self._names

    def _adopt(self, names: Names) -> None:
        self._names = Names(version=names.version, digests=names.digests, holders=names.holders)
        self._digests = frozenset(names.digests)

    def _holders(self) -> dict[str, str]:
        """The address of each node whose lease may be renewed."""
        if self._names.version > self._view.version:
            return dict(self._names.holders)
        records = self._view.name_leases.items()
        return {node: record.address for node, record in records if not record.revoked_at}

    async def ask(
        self,
        nodes: Collection[str],
        request: NamesRequest,
        is_enough: Callable[[dict[str, Names]], bool] = lambda _: False,
    ) -> dict[str, Names]:
        """Calls GetNames on nodes, and returns the answers of those that have the same catalog."""
        view, answers = self._view, dict[str, Names]()

        async def ask_one(node: str, address: str) -> None:
            try:
                names = await self._peers.names(address, request, _PEER_SECONDS)
            except TensorTableError as error:
                self.failures[node] = str(error)
                return
            expected = (node, view.head.catalog_id, view.head.restores)
            if (names.node, names.catalog_id, names.restores) != expected:
                self.failures[node] = f"{address} is now another node, or has another catalog"
                return
            self.failures.pop(node, None)
            answers[node] = names
            if request.HasField("known_version") and names.version > self.version:
                self._adopt(names)

        pending = {
            asyncio.create_task(ask_one(node, view.nodes[node].address))
            for node in nodes
            if node != self.node_id and node in view.nodes
        }
        try:
            while pending and not is_enough(answers):
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in pending:
                task.cancel()
        return answers

    async def _learn(self, is_enough: Callable[[dict[str, Names]], bool]) -> dict[str, Names]:
        """Asks the witnesses for later names than this node has, and adopts the latest."""
        nodes = set(self._view.name_leases).union(*self._witness_sets)
        return await self.ask(nodes, NamesRequest(known_version=self.version), is_enough)

    async def acquire(self, address: str) -> None:
        """Records the lease in etcd, and starts it."""
        self._address = address
        started = _now()
        await self._write_record()
        self._extend(started)

    async def wait_until_a_witness(self) -> None:
        """Waits briefly until every node that is up lists this one as a witness.

        If one died before that, it could have too few live witnesses for its lease to be ended.
        """
        view, gives_up_at = self._view, _now() + _PEER_SECONDS
        while _now() < gives_up_at and any(
            node in view.up and self.node_id not in record.witnesses
            for node, record in view.name_leases.items()
        ):
            await self._etcd_catalog.wait_for_change(_ETCD_SECONDS)

    async def keep(self) -> None:
        """Renews the lease and keeps its record current, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_renewing())
            group.create_task(self._keep_recording())

    async def release(self) -> None:
        """Ends the lease at once, so that no change of names waits for this node."""
        self._until, self._witness_sets = 0, set()

        def plan(changes: Changes) -> None:
            record = self._view.name_leases.get(self.node_id)
            if record and record.address == self._address:
                changes.delete(keys.NAME_LEASES + self.node_id)

        with contextlib.suppress(TensorTableError, TimeoutError):
            async with asyncio.timeout(1):
                await self._etcd_catalog.change(plan)

    async def _keep_renewing(self) -> None:
        while True:
            started = _now()
            is_renewed = await self._renew()
            if not is_renewed and _now() >= self._until and not self._is_lost:
                causes = [self._etcd_catalog.problem, *self.failures.values()]
                _log.warning(
                    "serving no names, as the name lease has run out: %s",
                    "; ".join(filter(None, causes)) or "etcd has not renewed it",
                )
                self._is_lost = True
            elif is_renewed and self._is_lost:
                _log.info("serving names again")
                self._is_lost = False
            await asyncio.sleep(
                started + (_RENEWAL_SECONDS if is_renewed else _ETCD_SECONDS) - _now()
            )

    async def _renew(self) -> bool:
        """Renews the lease through etcd or else through a majority, and returns whether it did."""
        # The lease counts from before the request, so a late answer cannot lengthen it.
        started = _now()
        is_current = await self._etcd_catalog.sync_within(_ETCD_SECONDS)
        if not is_current:
            is_current = self._are_a_majority(await self._learn(self._are_a_majority))
        return is_current and self._extend(started)

    def _extend(self, started: float) -> bool:
        """Lets the lease run from `started`, unless it has been revoked."""
        if self._holders().get(self.node_id) != self._address:
            return False
        self._until = started + NAME_LEASE_SECONDS
        self._renewed.set()
        self._renewed = asyncio.Event()
        return True

    def _are_a_majority(self, answers: Collection[str]) -> bool:
        heard = {self.node_id, *answers}
        return all(2 * len(each & heard) > len(each) for each in self._witness_sets)

    async def _keep_recording(self) -> None:
        """Rewrites the lease's record whenever its witnesses change or it is revoked."""
        while True:
            if self._has_outdated_record():
                await asyncio.sleep(random.uniform(0, _STAGGER_SECONDS * len(self._view.nodes)))
                with contextlib.suppress(TensorTableError):
                    await self._write_record()
            await self._etcd_catalog.wait_for_change(_ETCD_SECONDS)

    def _witnesses(self) -> frozenset[str]:
        return frozenset({self.node_id, *self._view.name_leases})

    def _has_outdated_record(self) -> bool:
        # A copy of this node's directory may have taken its place.
        if self._view.up.get(self.node_id, self._address) != self._address:
            return False
        record = self._view.name_leases.get(self.node_id, NameLeaseRecord())
        recorded = (record.address, frozenset(record.witnesses), record.revoked_at)
        is_outdated = recorded != (self._address, self._witnesses(), 0)
        return is_outdated or self._witness_sets != {self._witnesses()}

    async def _write_record(self) -> None:
        def plan(changes: Changes) -> frozenset[str]:
            witnesses = self._witnesses()
            record = NameLeaseRecord(
                address=self._address, witnesses=sorted(witnesses), version=changes.version
            )
            changes.put(keys.NAME_LEASES + self.node_id, record)
            self._witness_sets.add(witnesses)
            return witnesses

        self._witness_sets = {await self._etcd_catalog.change(plan)}


def _digest(container: str, name: str, link: LinkRecord) -> int:
    text = f"{link.version} {keys.name(container, name)}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
