"""Descriptions: what the catalog knows of a resource, with what its shards have counted."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call, OnlyResponse, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import DataLossError
from tensortable_core.proto.catalog_pb2 import DescribeRequest, ListResourcesResponse
from tensortable_core.proto.cluster_pb2 import ListRequest
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# How long a node gets where its counts can be done without.
_TIMEOUT_SECONDS = 1.0
# Each takes a connection.
_MAX_CONCURRENT = 16


def describe(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    refs = [request.head.resource]
    (shard_map,) = cluster.resolver.resolve(refs, deadline, afresh=True)
    description = shard_map.description
    if request.head.without_waiting:
        description = _from_nodes_that_answer(cluster, shard_map, deadline, silent=set())
    elif request.head.without_counts:
        # A caller that opens a name may take that as proof that a change of the name is done.
        cluster.resolver.confirm(shard_map, deadline)
    else:
        description = cluster.read(refs, deadline, partial(_counted, cluster))
    return result_of(call, [Packet(description)])


def _counted(cluster: Cluster, attempt: Attempt) -> Description:
    (shard_map,) = attempt.found
    if not shard_map.spec.mutable:
        return _from_nodes_that_answer(cluster, shard_map, attempt.deadline, silent=set())
    node_calls = []
    for shard in range(len(shard_map.shards)):
        request = DescribeRequest()
        node = attempt.address(request.resource, shard_map, shard)
        node_calls.append(attempt.node_call(shard_map, shard, node, _describe_call(request)))
    try:
        return summed(shard_map, [[response.head] for response in attempt.run(node_calls)])
    except DataLossError as error:
        return summed(shard_map, [], damage=str(error))


def _describe_call(request: DescribeRequest) -> Call[Any]:
    return Call(methods.DESCRIBE, lambda: (Packet(request),), OnlyResponse)


def _from_nodes_that_answer(
    cluster: Cluster, shard_map: ShardMap, deadline: Deadline, silent: set[str]
) -> Description:
    """From the replicas that answer now. `silent` collects the nodes that do not."""
    node_calls: list[list[NodeCall]] = []
    for shard, replicas in enumerate(shard_map.shards):
        node_calls.append([])
        for node in replicas:
            if node not in silent:
                request = DescribeRequest()
                shard_map.address(request.resource, shard, node, None)
                node_calls[-1].append(
                    cluster.node_call(shard_map, shard, node, _describe_call(request))
                )
                node_calls[-1][-1].timeout = _TIMEOUT_SECONDS
    every = [node_call for each in node_calls for node_call in each]
    for start in range(0, len(every), _MAX_CONCURRENT):
        some = [
            node_call
            for node_call in every[start : start + _MAX_CONCURRENT]
            if node_call.node not in silent
        ]
        cluster.fan_out.try_once(some, deadline)
        silent.update(node_call.node for node_call in some if node_call.is_unanswered)
    answers = [
        [node_call.result.head for node_call in each if node_call.result] for each in node_calls
    ]
    lost = [
        node_call.error
        for each, answered in zip(node_calls, answers, strict=True)
        for node_call in each
        if not answered and isinstance(node_call.error, DataLossError)
    ]
    description = summed(shard_map, answers, damage=str(lost[0]) if lost else "")
    description.unreached_shards.extend(at for at, answered in enumerate(answers) if not answered)
    return description


def summed(
    shard_map: ShardMap, shards: Sequence[Sequence[Description]], damage: str = ""
) -> Description:
    """From the descriptions of each shard's replicas."""
    whole = copy.deepcopy(shard_map.description)
    firsts = [min(replicas, key=lambda each: bool(each.damage)) for replicas in shards if replicas]
    if shard_map.spec.mutable and shard_map.spec.kind is not Kind.EMBEDDING:
        whole.size = sum(first.size for first in firsts)
    whole.nbytes = sum(first.nbytes for first in firsts)
    whole.hits = sum(each.hits for replicas in shards for each in replicas)
    whole.misses = sum(each.misses for replicas in shards for each in replicas)
    whole.damage = damage or next((first.damage for first in firsts if first.damage), "")
    if progresses := [first.progress for first in firsts if first.HasField("progress")]:
        whole.progress.CopyFrom(max(progresses, key=lambda progress: progress.steps))
    return whole


def with_counts(cluster: Cluster, shard_map: ShardMap, deadline: Deadline) -> Description:
    return cluster.read_at([shard_map], deadline, partial(_counted, cluster))


def list_resources(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    container = request.head.container
    answer = cluster.resolver.ask(methods.LIST_LAYOUTS, ListRequest(container=container), deadline)
    refs = [Ref(container=container, name=layout.description.name) for layout in answer.layouts]
    # A node that is down must not hide the names. Its shards are reported as not reached.
    silent: set[str] = set()
    described = [
        _from_nodes_that_answer(cluster, shard_map, deadline, silent)
        for shard_map in cluster.resolver.remember(answer, refs)
    ]
    return result_of(call, [Packet(ListResourcesResponse(resources=described))])
