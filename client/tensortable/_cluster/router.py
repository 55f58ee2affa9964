"""Hands each call to what serves it in a cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensortable._cluster import (
    batches,
    creation,
    descriptions,
    maps,
    reads,
    scans,
    status,
    writes,
)
from tensortable._cluster.allocation import Allocator
from tensortable._cluster.cluster import Cluster
from tensortable._transport.calls import Call, result_of
from tensortable._transport.deadlines import Deadline
from tensortable._transport.pins import Pins
from tensortable._transport.pool import TunnelPool
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet

_READS = (
    *(m.STREAM_FIND, m.STREAM_CONTAINS, m.STREAM_EMBEDDING_LOOKUP, m.STREAM_POOL),
    *(m.LOOKUP_ENTRY, m.HAS_ENTRY, m.LIST_ENTRIES, m.STACK_KEYS, m.ENCODE_MAP),
)
_WRITES = (
    *(m.INSERT, m.REMOVE, m.ASSIGN, m.UPDATE, m.ADD, m.APPLY_GRADIENTS, m.CONFIGURE),
    *(m.INSERT_ENTRY, m.ERASE_ENTRY),
)
_CATALOG_CALLS = (
    *(m.LIST_CONTAINERS, m.GRANT, m.RENEW, m.REVOKE, m.ADD_PINS, m.REMOVE_PINS),
    *(m.DELETE, m.RESET, m.PUBLISH),
)
_OPERATOR_CALLS = (m.CLUSTER_STATUS, m.DRAIN, m.REBALANCE)


class Router:
    def __init__(self, tunnels: TunnelPool, pins: Pins) -> None:
        cluster = self._cluster = Cluster(tunnels)
        allocator = Allocator(cluster, pins)
        self._handlers: dict[m.Method[Any, Any], Callable[[Call[Any], Deadline], Any]] = {
            **dict.fromkeys(_CATALOG_CALLS, self._ask_any_node),
            **dict.fromkeys(_OPERATOR_CALLS, partial(status.with_node_reports, cluster)),
            **dict.fromkeys(_READS, partial(reads.read, cluster)),
            **dict.fromkeys(_WRITES, partial(writes.write, cluster)),
            m.RUN_BATCH: partial(batches.run, cluster),
            m.RUN_WRITE_BATCH: partial(batches.run, cluster),
            m.SCAN: partial(scans.scan, cluster),
            m.DESCRIBE: partial(descriptions.describe, cluster),
            m.LIST_RESOURCES: partial(descriptions.list_resources, cluster),
            m.CREATE: partial(creation.create, allocator),
            m.CREATE_TABLE: partial(creation.upload, allocator),
            m.CREATE_EMBEDDING: partial(creation.upload, allocator),
            m.INITIALIZE: partial(creation.initialize, allocator),
            m.COPY: partial(creation.copy, allocator),
            m.COPY_MAP: partial(maps.copy, allocator),
            m.ADD_MAPS: partial(maps.add, allocator),
            m.DECODE_MAP: partial(maps.decode, allocator),
            m.BACKUP: _refuse_backup,
        }

    def call(self, call: Call[Any], deadline: Deadline) -> Any:
        return self._handlers[call.method](call, deadline)

    def _ask_any_node(self, call: Call[Any], deadline: Deadline) -> Any:
        (request,) = call.requests()
        response = self._cluster.resolver.ask(
            call.method, request.head, deadline, is_optional=call.is_optional
        )
        return result_of(call, [Packet(response)])


def _refuse_backup(call: Call[Any], deadline: Deadline) -> None:
    raise FailedPreconditionError(
        "a backup is of one server, and this is a cluster; export its resources instead",
        Reason.IN_CLUSTER,
    )
