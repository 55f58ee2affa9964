"""A search of each shard, and the merge of their answers in the order that one server uses."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.splitting import split_keys
from tensortable._errors import about
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.kernels.matches import best_of, ranking_of
from tensortable_core.limits import GIB
from tensortable_core.proto.rows_pb2 import TopKResponse
from tensortable_core.spec import Kind
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.searches import (
    ranking_from_packet,
    ranking_to_packet,
    search_from_packet,
    search_to_packet,
)

# A slow node gets through this much of a search's cost in the time that a replica may be silent.
_COST_PER_TIMEOUT = GIB // 2


def top_k(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[TopKResponse]:
    request = call.first_request

    def job(attempt: Attempt) -> Packet[TopKResponse]:
        (found,) = attempt.found
        found.check_has_rows()
        with about(found.label):
            search = search_from_packet(found.spec, request)
        node_calls, count = [], len(found.shards)
        for shard, positions, keys in split_keys(found, search.excluded, for_all=True):
            offsets = None if search.offsets is None else positions.searchsorted(search.offsets)
            own = replace(search, excluded=keys, offsets=offsets)
            asked = unary(call.method, search_to_packet(own, request.head.resource))
            node = attempt.choose(found, shard)
            node_calls.append(cluster.shard_call(found, shard, node, asked, attempt.version))
        # A replica is silent while it searches, which must not be taken for its failure.
        cost = search.group_cost(found.description.size) * len(search.groups())
        attempt.timeout *= 1 + cost / _COST_PER_TIMEOUT
        parts = []
        for shard, response in enumerate(attempt.run(node_calls)):
            part: Any = ranking_from_packet(response).matches()
            is_table = found.spec.kind is Kind.TABLE
            parts.append(part if is_table else part._replace(keys=part.keys * count + shard))
        with about(found.label):
            return ranking_to_packet(ranking_of([best_of(parts, search.k)], len(search.queries)))

    return cluster.read([request.head.resource], deadline, job)
