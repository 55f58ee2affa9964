"""Calls the other nodes regularly, so that a broken link is noticed before etcd fails."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from functools import partial

from tensortable_core.errors import TensorTableError
from tensortable_core.proto.cluster_pb2 import Names, NamesRequest
from tensortable_core.proto.cluster_records_pb2 import NameLeaseRecord
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog
from tensortable_server.cluster.name_lease import NAME_LEASE_SECONDS, NameLease

_log = logging.getLogger(__name__)

_PROBE_SECONDS = 2.0


class PeerMonitor:
    """Reports the nodes that this one cannot call, and restores the leases of those that it can."""

    def __init__(self, etcd_catalog: EtcdCatalog, lease: NameLease) -> None:
        self._etcd_catalog, self._view, self._lease = etcd_catalog, etcd_catalog.view, lease
        # The nodes that were up and did not answer the last probe, and the last two.
        self._missed_once, self._missed_twice = set[str](), set[str]()

    @property
    def unreached(self) -> dict[str, str]:
        """Why this node's calls fail, for each node that is up and keeps failing them."""
        return {
            node: problem
            for node, problem in self._lease.failures.items()
            if node in self._missed_twice and node in self._view.up
        }

    async def run(self) -> None:
        view = self._view
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            asked_at, up = time.monotonic(), view.up.keys() - {self._lease.node_id}
            answers = await self._lease.ask(list(view.nodes), NamesRequest())
            self._report(missed=up - answers.keys(), answered=set(answers))
            if answers.keys() - view.name_leases.keys():
                with contextlib.suppress(TensorTableError):
                    await self._etcd_catalog.change(partial(self._reinstate, answers, asked_at))

    def _report(self, missed: set[str], answered: set[str]) -> None:
        """Logs each link that has broken or recovered. One missed probe may be only a pause."""
        reported = self._missed_twice
        self._missed_once, self._missed_twice = missed, missed & self._missed_once
        for node, problem in self.unreached.items():
            if node not in reported:
                _log.warning(
                    "cannot call the node %s, which this one needs for replicas and while etcd is "
                    "down; if it runs, check --peer-ca, --peer-token-file and the network: %s",
                    node,
                    problem,
                )
        for node in reported & answered:
            _log.info("the node %s answers again", node)

    def _reinstate(self, answers: dict[str, Names], asked_at: float, changes: Changes) -> None:
        """Plans new records for nodes whose leases were ended, as they may have no link to etcd.

        Such a node learns of its record only together with this version of the names.
        """
        # In a longer time, a node could have taken a lease with other witnesses and lost it again.
        if time.monotonic() - asked_at > NAME_LEASE_SECONDS:
            return
        for node, names in answers.items():
            if names.witnesses and node in self._view.nodes and node not in self._view.name_leases:
                record = NameLeaseRecord(
                    address=self._view.nodes[node].address,
                    witnesses=sorted(names.witnesses),
                    version=changes.version,
                )
                changes.put(keys.NAME_LEASES + node, record)
