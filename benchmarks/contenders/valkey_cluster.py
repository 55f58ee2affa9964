"""Forms a Valkey Cluster, and writes to it through a failover."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import hiredis
import numpy as np
import redis

from benchmarks.contenders.failover import PATIENCE_SECONDS, ROWS, SHARDS, Writer
from benchmarks.contenders.valkey import open_connection
from benchmarks.datasets import Array

_HOST = "127.0.0.1"
_SLOTS = 16384
# A key's tag decides its slot, and these fall in each shard's third of the slots in turn.
_TAGS = (b"{b}", b"{c}", b"{a}")


class ValkeyClusterWriter(Writer):
    """It asks for the primaries again every 20 ms, so the stall is the servers' own."""

    def form(self, ports: list[tuple[int, int]]) -> None:
        """Each server has a port for clients and one for its peers. The first are the primaries."""
        self._nodes = nodes = [open_connection(f"{_HOST}:{port}") for port, _ in ports]
        for shard, node in enumerate(nodes[:SHARDS]):
            first, last = _SLOTS * shard // SHARDS, _SLOTS * (shard + 1) // SHARDS - 1
            _ask(node, "CLUSTER", "ADDSLOTSRANGE", first, last)
        for number, node in enumerate(nodes):
            _ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(nodes):
            for other in ports[:number]:
                _ask(node, "CLUSTER", "MEET", _HOST, *other)
        for number, node in enumerate(nodes[SHARDS:]):
            primary = _ask(nodes[number % SHARDS], "CLUSTER", "MYID")
            _retry(partial(_ask, node, "CLUSTER", "REPLICATE", primary))
        for node in nodes:
            _retry(partial(_is_ready, node, len(nodes) - SHARDS))
        self._primaries: list[Any] = []

    def _insert(self, keys: Array, values: Array) -> None:
        commands = []
        for shard, names in enumerate(_names(keys)):
            pairs = zip(names, map(np.ndarray.tobytes, values[shard::SHARDS]), strict=True)
            commands.append((b"MSET", *(each for pair in pairs for each in pair)))
        _retry(partial(self._on_each_primary, commands))

    def _find(self, keys: Array) -> Array:
        commands = [(b"MGET", *names) for names in _names(keys)]
        values = np.zeros((len(keys), ROWS.width), np.float32)
        for shard, rows in enumerate(_retry(partial(self._on_each_primary, commands))):
            joined = b"".join(row or bytes(values[0].nbytes) for row in rows)
            values[shard::SHARDS] = np.frombuffer(joined, np.float32).reshape(-1, ROWS.width)
        return values

    def _on_each_primary(self, commands: list[tuple[bytes, ...]]) -> list[Any]:
        primaries, self._primaries = self._primaries, []
        if not primaries:
            # Only the first server is ever killed.
            slots = sorted(_ask(self._nodes[-1], "CLUSTER", "SLOTS"))
            primaries = [open_connection(f"{_HOST}:{primary[1]}") for _, _, primary, *_ in slots]
        for primary, command in zip(primaries, commands, strict=True):
            primary.send_packed_command([hiredis.pack_command(command)], check_health=False)
        replies = [primary.read_response() for primary in primaries]
        self._primaries = primaries
        return replies


def _names(keys: Array) -> list[list[bytes]]:
    return [[tag + key.tobytes() for key in keys[at::SHARDS]] for at, tag in enumerate(_TAGS)]


def _ask(node: Any, *command: object) -> Any:
    node.send_command(*command)
    return node.read_response()


def _is_ready(node: Any, replicas: int) -> bool:
    """A replica can win an election only if it has synced, and the others know it as a replica."""
    return (
        b"cluster_state:ok" in _ask(node, "CLUSTER", "INFO")
        and _ask(node, "CLUSTER", "NODES").count(b"slave ") == replicas
        and b"master_link_status:down" not in _ask(node, "INFO", "replication")
    )


def _retry(call: Callable[[], Any]) -> Any:
    """Until it gives something that is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(redis.RedisError):
            if result := call():
                return result
        time.sleep(0.02)
    raise TimeoutError(f"Valkey Cluster did not serve {call} in {PATIENCE_SECONDS} s")
