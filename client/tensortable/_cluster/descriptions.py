"""Descriptions and the status: what the catalog knows, with what the nodes add to it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.proto.catalog_pb2 import DescribeRequest, ListResourcesResponse
from tensortable_core.proto.cluster_pb2 import Checkup, ClusterStatus, ListRequest, StatusRequest
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# How long a node gets where its counts can be done without.
_TIMEOUT_SECONDS = 1.0
# The same for its part of the status, which matters most when some nodes do not answer.
_STATUS_TIMEOUT_SECONDS = 2.0
# Each takes a connection.
_MAX_CONCURRENT = 16
_DESCRIBE = unary(methods.DESCRIBE, DescribeRequest())
# These refusals say nothing of the node's other shards.
_OF_ONE_SHARD = (Reason.NOT_PRIMARY, Reason.RESHARDING)


def describe(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Describes a resource, and asks its shards unless the caller needs no counts."""
    request = call.first_request.head
    (shard_map,) = cluster.resolver.resolve([request.resource], deadline, afresh=True)
    if request.without_waiting:
        return Packet(_from_nodes_that_answer(cluster, shard_map, deadline, silent=set()))
    if request.without_counts:
        # A caller that opens a name may take that as proof that a change of the name is done.
        cluster.resolver.confirm(shard_map, deadline)
        return Packet(shard_map.description)
    return Packet(cluster.read([request.resource], deadline, counted))


def counted(attempt: Attempt) -> Description:
    """The description with its counts. For a mutable resource, every shard must answer."""
    (shard_map,) = attempt.found
    if not shard_map.spec.mutable:
        return _from_nodes_that_answer(attempt.cluster, shard_map, attempt.deadline, silent=set())
    try:
        responses = attempt.run(attempt.on_each_shard(_DESCRIBE))
    except DataLossError as error:
        return summed(shard_map, [], damage=str(error))
    return summed(shard_map, [[response.head] for response in responses])


def shard_sizes(attempt: Attempt) -> list[int]:
    return [response.head.size for response in attempt.run(attempt.on_each_shard(_DESCRIBE))]


def _from_nodes_that_answer(
    cluster: Cluster, shard_map: ShardMap, deadline: Deadline, silent: set[str]
) -> Description:
    """The description from the replicas that answer now. `silent` collects the other nodes."""
    shards = [
        [cluster.shard_call(shard_map, shard, node, _DESCRIBE, None) for node in replicas]
        for shard, replicas in enumerate(shard_map.shards)
    ]
    waiting = [each for replicas in shards for each in replicas]
    for each in waiting:
        each.timeout = _TIMEOUT_SECONDS
    while waiting := [each for each in waiting if each.node not in silent]:
        some, waiting = waiting[:_MAX_CONCURRENT], waiting[_MAX_CONCURRENT:]
        cluster.fan_out.try_once(some, deadline)
        for each in some:
            if each.error and each.is_unanswered and each.error.reason not in _OF_ONE_SHARD:
                silent.add(each.node)
    answers = [[each.result.head for each in replicas if each.result] for replicas in shards]
    unreached = [shard for shard, answered in enumerate(answers) if not answered]
    errors = [each.error for shard in unreached for each in shards[shard]]
    damage = next((str(error) for error in errors if isinstance(error, DataLossError)), "")
    description = summed(shard_map, answers, damage)
    description.unreached_shards.extend(unreached)
    return description


def summed(
    shard_map: ShardMap, shards: Sequence[Sequence[Description]], damage: str = ""
) -> Description:
    """The description of the whole, from those of each shard's replicas."""
    whole = copy.deepcopy(shard_map.description)
    firsts = [min(replicas, key=lambda each: bool(each.damage)) for replicas in shards if replicas]
    if shard_map.spec.mutable and shard_map.spec.kind is not Kind.EMBEDDING:
        whole.size = sum(first.size for first in firsts)
    whole.nbytes = sum(first.nbytes for first in firsts)
    whole.last_write = max((first.last_write for first in firsts), default=0)
    whole.hits = sum(each.hits for replicas in shards for each in replicas)
    whole.misses = sum(each.misses for replicas in shards for each in replicas)
    whole.damage = damage or next(_damage_of(shard_map, shards), "")
    if progresses := [first.progress for first in firsts if first.HasField("progress")]:
        whole.progress.CopyFrom(max(progresses, key=lambda progress: progress.steps))
        whole.progress.ClearField("shards")
    return whole


def _damage_of(shard_map: ShardMap, shards: Sequence[Sequence[Description]]) -> Iterator[str]:
    for number, replicas in enumerate(shards):
        if replicas and all(each.damage for each in replicas):
            nodes = " and ".join(shard_map.shards[number])
            yield f"shard {number}, on the node {nodes}: {replicas[0].damage}"


def list_resources(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Any]:
    """Describes each name in a container."""
    head = call.first_request.head
    request = ListRequest(container=head.container, with_unnamed=head.with_unnamed)
    answer = cluster.resolver.ask(methods.LIST_LAYOUTS, request, deadline)
    # A node that is down must not hide the names. Its shards are reported as not reached.
    silent: set[str] = set()
    described = []
    for layout in answer.layouts:
        ref = Ref(container=head.container, name=layout.description.name)
        shard_map = ShardMap(layout, ref, answer.version)
        described.append(_from_nodes_that_answer(cluster, shard_map, deadline, silent))
    return Packet(ListResourcesResponse(resources=described))


def status(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[ClusterStatus]:
    """Serves any call that answers with the status, and adds each node's checkup to that."""
    answer: ClusterStatus = cluster.resolver.ask(call.method, call.first_request.head, deadline)
    ask = unary(methods.CLUSTER_STATUS, StatusRequest(checkup_only=True))
    node_calls = [
        NodeCall(node.address, ask, node=node.id, timeout=_STATUS_TIMEOUT_SECONDS)
        for node in answer.nodes
        if node.is_up
    ]
    cluster.fan_out.try_once(node_calls, deadline)
    answer.checkups.extend(map(_checkup, node_calls))
    return Packet(answer)


def _checkup(node_call: NodeCall) -> Checkup:
    if node_call.error:
        return Checkup(node=node_call.node, problem=str(node_call.error))
    checkup: Checkup = node_call.result.head.checkups[0]
    if checkup.node != node_call.node:
        problem = f"the node {checkup.node} answers at its address, {node_call.address}"
        return Checkup(node=node_call.node, problem=problem)
    return checkup
