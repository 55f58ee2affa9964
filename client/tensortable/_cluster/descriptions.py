"""Descriptions: what the catalog knows of a resource, with what its shards have counted."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand
from tensortable._cluster.reach import Attempt, Cluster
from tensortable._plans.call import Call, OnlyResponse, result_of
from tensortable._transport.retries import Deadline
from tensortable_core.errors import DataLossError
from tensortable_core.proto.catalog_pb2 import DescribeRequest, ListResourcesResponse
from tensortable_core.proto.cluster_pb2 import ListRequest
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# How long a node gets where its counts can be done without.
_PATIENCE_SECONDS = 1.0
# Each takes a connection.
_AT_ONCE = 16


def describe(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    refs = [request.head.resource]
    (located,) = cluster.directory.locate(refs, deadline, afresh=True)
    description = located.description
    if request.head.without_waiting:
        description = _as_far_as_known(cluster, located, deadline, silent=set())
    elif not request.head.without_counts:
        description = cluster.read(refs, deadline, partial(_counted, cluster))
    return result_of(call, [Packet(description)])


def _counted(cluster: Cluster, attempt: Attempt) -> Description:
    (located,) = attempt.found
    if not located.spec.mutable:
        return _as_far_as_known(cluster, located, attempt.deadline, silent=set())
    errands = []
    for shard in range(len(located.shards)):
        request = DescribeRequest()
        node = attempt.aim(request.resource, located, shard)
        errands.append(attempt.errand(located, shard, node, _describe_call(request)))
    try:
        return summed(located, [[response.head] for response in attempt.run(errands)])
    except DataLossError as error:
        return summed(located, [], damage=str(error))


def _describe_call(request: DescribeRequest) -> Call[Any]:
    return Call(methods.DESCRIBE, lambda: (Packet(request),), OnlyResponse)


def _as_far_as_known(
    cluster: Cluster, located: Located, deadline: Deadline, silent: set[str]
) -> Description:
    """From the replicas that answer now. `silent` collects the nodes that do not."""
    errands: list[list[Errand]] = []
    for shard, replicas in enumerate(located.shards):
        errands.append([])
        for node in replicas:
            if node not in silent:
                request = DescribeRequest()
                located.aim(request.resource, shard, node, None)
                errands[-1].append(cluster.errand(located, shard, node, _describe_call(request)))
                errands[-1][-1].patience = _PATIENCE_SECONDS
    every = [errand for each in errands for errand in each]
    for start in range(0, len(every), _AT_ONCE):
        some = [errand for errand in every[start : start + _AT_ONCE] if errand.node not in silent]
        cluster.couriers.try_once(some, deadline)
        silent.update(errand.node for errand in some if errand.is_unanswered)
    answers = [[errand.result.head for errand in each if errand.result] for each in errands]
    lost = [
        errand.error
        for each, answered in zip(errands, answers, strict=True)
        for errand in each
        if not answered and isinstance(errand.error, DataLossError)
    ]
    description = summed(located, answers, damage=str(lost[0]) if lost else "")
    description.unreached_shards.extend(at for at, answered in enumerate(answers) if not answered)
    return description


def summed(
    located: Located, shards: Sequence[Sequence[Description]], damage: str = ""
) -> Description:
    """From the descriptions of each shard's replicas."""
    whole = copy.deepcopy(located.description)
    firsts = [min(replicas, key=lambda each: bool(each.damage)) for replicas in shards if replicas]
    if located.spec.mutable and located.spec.kind is not Kind.EMBEDDING:
        whole.size = sum(first.size for first in firsts)
    whole.nbytes = sum(first.nbytes for first in firsts)
    whole.hits = sum(each.hits for replicas in shards for each in replicas)
    whole.misses = sum(each.misses for replicas in shards for each in replicas)
    whole.damage = damage or next((first.damage for first in firsts if first.damage), "")
    if progresses := [first.progress for first in firsts if first.HasField("progress")]:
        whole.progress.CopyFrom(max(progresses, key=lambda progress: progress.steps))
    return whole


def with_counts(cluster: Cluster, located: Located, deadline: Deadline) -> Description:
    return cluster.read_at([located], deadline, partial(_counted, cluster))


def list_resources(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    container = request.head.container
    answer = cluster.directory.ask(methods.LIST_LAYOUTS, ListRequest(container=container), deadline)
    refs = [Ref(container=container, name=layout.description.name) for layout in answer.layouts]
    # A node that is down must not hide the names. Its shards are reported as not reached.
    silent: set[str] = set()
    described = [
        _as_far_as_known(cluster, located, deadline, silent)
        for located in cluster.directory.remember(answer, refs)
    ]
    return result_of(call, [Packet(ListResourcesResponse(resources=described))])
