"""A cluster's nodes as this client knows them: where they are, and which have failed it lately."""

from __future__ import annotations

import hashlib
import random
import time
from collections.abc import Iterable, Sequence

from tensortable_core.proto.cluster_pb2 import Node

# How long a node that failed is passed over, where another will do.
_AVOID_SECONDS = 10.0
# Its own, so that picking a replica never disturbs a user's seeded `random`.
_random = random.SystemRandom()


class Nodes:
    """The addresses of the nodes, and the choice among them."""

    def __init__(self, seeds: Sequence[str]) -> None:
        self._seeds = seeds
        self._by_id: dict[str, Node] = {}
        # By address.
        self._failed_at: dict[str, float] = {}
        self._turn = _random.randrange(1 << 16)
        self._learnt_at = 0.0
        # The address of the last one to know of a change that this client did not.
        self._most_current = ""

    def learn(self, nodes: Iterable[Node]) -> None:
        self._by_id = {**self._by_id, **{node.id: node for node in nodes}}
        self._learnt_at = time.monotonic()

    @property
    def are_known(self) -> bool:
        return bool(self._by_id)

    @property
    def need_refresh(self) -> bool:
        """Whether one that was down may be back, or one that failed is about to be tried again."""
        if time.monotonic() - self._learnt_at < _AVOID_SECONDS / 2:
            return False
        self._learnt_at = time.monotonic()
        return any(map(self.is_suspect, self._by_id))

    def address_of(self, node: str) -> str:
        return self._by_id[node].address

    def is_drained(self, node: str) -> bool:
        return self._by_id[node].is_draining

    def note_failure(self, address: str) -> None:
        self._failed_at[address] = time.monotonic()

    def note_success(self, address: str) -> None:
        self._failed_at.pop(address, None)

    def note_newer_catalog(self, address: str) -> None:
        self._most_current = address

    def is_suspect(self, node: str) -> bool:
        known = self._by_id[node]
        return not known.is_up or bool(self._recent_failure(known.address))

    def _recent_failure(self, address: str) -> float:
        """When it failed, or 0 if that was long ago."""
        failed_at = self._failed_at.get(address, 0)
        return failed_at if failed_at and time.monotonic() - failed_at < _AVOID_SECONDS else 0

    def choose(self, replicas: Sequence[str]) -> str:
        """Picks any replica that is not suspect, or else the one that failed longest ago."""
        if len(replicas) == 1:
            return replicas[0]
        if sound := [node for node in replicas if not self.is_suspect(node)]:
            # Not a plain count, which calls with an even number of shards would step over.
            self._turn = (self._turn * 1103515245 + 12345) % (1 << 31)
            return sound[(self._turn >> 16) % len(sound)]
        return min(replicas, key=lambda node: self._recent_failure(self.address_of(node)))

    def ranked_for(self, key: bytes) -> list[str]:
        """Every node, in an order that the key decides, but with the suspects last."""
        return sorted(
            self._by_id,
            key=lambda node: (self.is_suspect(node), hashlib.blake2b(key + node.encode()).digest()),
        )

    def catalog_addresses(self) -> list[str]:
        """Every address, the likeliest to answer first."""
        known = self._by_id.values()
        down = {node.address for node in known} - {node.address for node in known if node.is_up}
        addresses = dict.fromkeys([*self._seeds, *(node.address for node in known)])
        return sorted(
            addresses,
            key=lambda each: (self._recent_failure(each), each in down, each != self._most_current),
        )
