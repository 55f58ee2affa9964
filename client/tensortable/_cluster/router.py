"""Hands each call to what serves it in a cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensortable._cluster import (
    batches,
    checkups,
    creation,
    descriptions,
    maps,
    reads,
    scans,
    writes,
)
from tensortable._cluster.making import Maker, RunPlan
from tensortable._cluster.reach import Cluster
from tensortable._plans.call import Call, result_of
from tensortable._plans.pins import Pins
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Deadline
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
_OF_THE_CATALOG = (
    *(m.LIST_CONTAINERS, m.GRANT, m.RENEW, m.REVOKE, m.ADD_PINS, m.REMOVE_PINS),
    *(m.ALLOCATE, m.DELETE, m.RESET, m.PUBLISH),
)
_OF_OPERATORS = (m.CLUSTER_STATUS, m.DRAIN, m.REBALANCE)


class Router:
    def __init__(self, links: LinkPool, pins: Pins, run: RunPlan, *, wait: bool) -> None:
        cluster = self._cluster = Cluster(links, wait=wait)
        maker = Maker(cluster, pins, run)
        self._handlers: dict[m.Method[Any, Any], Callable[[Call[Any], Deadline], Any]] = {
            **dict.fromkeys(_OF_THE_CATALOG, self._ask_any_node),
            **dict.fromkeys(_OF_OPERATORS, partial(checkups.with_checkups, cluster)),
            **dict.fromkeys(_READS, partial(reads.read, cluster)),
            **dict.fromkeys(_WRITES, partial(writes.write, cluster)),
            m.RUN_BATCH: partial(batches.run, cluster),
            m.RUN_WRITE_BATCH: partial(batches.run, cluster),
            m.SCAN: partial(scans.scan, cluster),
            m.DESCRIBE: partial(descriptions.describe, cluster),
            m.LIST_RESOURCES: partial(descriptions.list_resources, cluster),
            m.CREATE: partial(creation.create, maker),
            m.CREATE_TABLE: partial(creation.upload, maker),
            m.CREATE_EMBEDDING: partial(creation.upload, maker),
            m.INITIALIZE: partial(creation.initialize, maker),
            m.COPY: partial(creation.copy, maker),
            m.COPY_MAP: partial(maps.copy, maker),
            m.ADD_MAPS: partial(maps.add, maker),
            m.DECODE_MAP: partial(maps.decode, maker),
            m.BACKUP: _refuse_backup,
        }

    def perform(self, call: Call[Any], deadline: Deadline) -> Any:
        return self._handlers[call.method](call, deadline)

    def _ask_any_node(self, call: Call[Any], deadline: Deadline) -> Any:
        (request,) = call.requests()
        response = self._cluster.directory.ask(
            call.method, request.head, deadline, is_optional=call.is_optional
        )
        return result_of(call, [Packet(response)])


def _refuse_backup(call: Call[Any], deadline: Deadline) -> None:
    raise FailedPreconditionError(
        "a backup is of one server, and this is a cluster; export its resources instead",
        Reason.IN_CLUSTER,
    )
