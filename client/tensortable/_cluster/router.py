"""Hands each call to what serves it in a cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensortable._cluster import (
    backups,
    batches,
    changes,
    creation,
    descriptions,
    instants,
    loads,
    maps,
    reads,
    resharding,
    scans,
    searches,
    writes,
)
from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.proto.cluster_pb2 import ResolveRequest
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet

_READS = (
    *(m.STREAM_FIND, m.STREAM_CONTAINS, m.STREAM_EMBEDDING_LOOKUP, m.STREAM_POOL),
    *(m.LOOKUP_ENTRY, m.LOOKUP_ENTRIES, m.HAS_ENTRY, m.LIST_ENTRIES, m.STACK_KEYS, m.ENCODE_MAP),
)
_WRITES = (
    *(m.INSERT, m.INSERT_ABSENT, m.REMOVE, m.UPDATE, m.ADD, m.CONFIGURE),
    *(m.INSERT_ENTRY, m.ERASE_ENTRY, m.INSERT_ENTRIES, m.ERASE_ENTRIES),
)
_CATALOG_CALLS = (
    *(m.RESOLVE, m.LIST_CONTAINERS, m.GRANT, m.RENEW, m.REVOKE, m.ADD_PINS, m.REMOVE_PINS),
    *(m.DELETE, m.RESET, m.PUBLISH, m.ADD_FIELDS, m.SET_INITIALIZER),
    *(m.SET_REPLICAS, m.ACCEPT_LOSS),
)


def _ask_any_node(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Any]:
    head = call.first_request.head
    return Packet(cluster.resolver.ask(call.method, head, deadline, is_optional=call.is_optional))


_HANDLERS: dict[m.Method[Any, Any], Callable[[Cluster, Call[Any], Deadline], Any]] = {
    **dict.fromkeys(_CATALOG_CALLS, _ask_any_node),
    **dict.fromkeys(_READS, reads.read),
    **dict.fromkeys(_WRITES, writes.write),
    **dict.fromkeys((m.RUN_BATCH, m.RUN_WRITE_BATCH), batches.run),
    **dict.fromkeys((m.CLUSTER_STATUS, m.DRAIN, m.REBALANCE), descriptions.status),
    **dict.fromkeys((m.CREATE_TABLE, m.CREATE_EMBEDDING), creation.upload),
    m.NEXT_CHANGES: changes.next_changes,
    m.ASSIGN: resharding.assign,
    m.RESHARD: resharding.reshard,
    m.SCAN: scans.scan,
    m.TOP_K: searches.top_k,
    m.DESCRIBE: descriptions.describe,
    m.LIST_RESOURCES: descriptions.list_resources,
    m.CREATE: creation.create,
    m.INITIALIZE: creation.initialize,
    m.OPEN_LOAD: loads.open_load,
    m.WRITE_PART: loads.write_part,
    m.COMMIT_LOAD: loads.commit_load,
    m.COPY: creation.copy,
    m.RESTORE: creation.restore,
    m.OPEN_INSTANT: instants.open_instant,
    m.APPLY_GRADIENTS: batches.run_one_step,
    m.COPY_MAP: maps.copy,
    m.ADD_MAPS: maps.add,
    m.DECODE_MAP: maps.decode,
    m.BACKUP: backups.list_names,
    m.LIST_KEPT: backups.ask_for_kept,
    m.READ_KEPT: backups.read_kept,
    m.DISCARD_KEPT: backups.ask_for_kept,
}
ROUTED = _HANDLERS.keys()


class Router(Cluster):
    """A cluster that takes the same calls as a lone server's TunnelPool."""

    def call(self, call: Call[Any], deadline: Deadline) -> Any:
        return _HANDLERS[call.method](self, call, deadline)

    def call_every_node(self, call: Call[Any], deadline: Deadline) -> None:
        """Makes the call on each node that is up, and raises the first failure."""
        nodes = self.resolver.ask(m.RESOLVE, ResolveRequest(), deadline).nodes
        node_calls = [NodeCall(node.address, call, node=node.id) for node in nodes if node.is_up]
        self.fan_out.retry_until_answered(node_calls, deadline, lambda: None)
        for node_call in node_calls:
            if node_call.error:
                raise node_call.error
