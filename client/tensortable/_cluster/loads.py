"""Loads in parts: one allocated resource, with a load on each replica of each shard."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

from tensortable._cluster.allocation import Allocator, Uncommitted
from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import Backoff, NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.uploads import distribute
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core import shared_errors
from tensortable_core.proto.cluster_pb2 import ResolveRequest
from tensortable_core.proto.leases_pb2 import AddPinsRequest
from tensortable_core.proto.loads_pb2 import CommitLoadRequest, OpenLoadRequest
from tensortable_core.proto.resource_pb2 import Description, Done, Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.specs import spec_from_message


def open_load(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Places the table, opens its shards' loads, and hands it to the caller's pin."""
    allocator, head = Allocator(cluster, deadline), call.first_request.head
    spec, named = spec_from_message(head.spec), deepcopy(head.destination)
    if head.name:
        named.name = head.name
    if not head.replace and (found := allocator.occupant(named)):
        raise shared_errors.name_taken(
            named.container, named.name, found.spec, shared_errors.REPLACE
        )
    with allocator.sharding_for(named, spec, replace=head.replace) as sharding:
        requests = [Packet(OpenLoadRequest(spec=head.spec))] * sharding.shards
        fill = allocator.on_each_shard(methods.OPEN_LOAD, requests)
        with allocator.allocate(named.container, spec, sharding, fill, ()) as new:
            request = AddPinsRequest(resources=[new.ref], pins=[head.destination.pin])
            # A forwarded call's retry gets the load that its first attempt opened.
            pinned = cluster.resolver.ask(
                methods.ADD_PINS, request, deadline, write_id=cluster.write_id
            )
            return Packet(pinned.resources[0])


def write_part(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Done]:
    """Deals a part out to the shards, and again until all have it. Each keeps its first copy."""
    load, backoff = call.first_request.head.table, Backoff(cluster.fan_out, deadline)
    while True:
        outcomes = distribute(cluster, located(cluster, load, deadline), call, deadline)
        failed = [each for replicas in outcomes for each in replicas if each.error]
        if not failed:
            return Packet(Done())
        worst = min(failed, key=_may_pass)
        assert worst.error
        if not _may_pass(worst):
            raise worst.error
        backoff.wait_after(worst.error, is_exhausted=True)


def _may_pass(failed: NodeCall) -> bool:
    return failed.is_unanswered or failed.is_outdated


def commit_load(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Has every replica build its shard, and then gives the table its name."""
    head = call.first_request.head
    load = located(cluster, head.load, deadline)
    load.sharding.check_settings(settings_from_message(head.progress.settings))
    by_shard = [
        [_commit_call(cluster, load, shard, node, head) for node in replicas]
        for shard, replicas in enumerate(load.shards)
    ]
    node_calls = [each for replicas in by_shard for each in replicas]
    refresh = partial(cluster.resolver.refresh_nodes, deadline)
    cluster.fan_out.retry_until_answered(node_calls, deadline, refresh)
    for each in sorted(node_calls, key=lambda each: (each.is_unanswered, each.had_no_time)):
        if each.error:
            raise shared_errors.load_ended() if each.is_outdated else each.error
    new = Uncommitted(load, head.load, [[it.result.head for it in each] for each in by_shard])
    if not (new.size or load.spec.mutable):
        raise shared_errors.no_keys()
    deadline.renew()
    destination = head.destination
    found, made = Allocator(cluster, deadline).commit(new, destination, replace=head.replace)
    if made is None:
        raise shared_errors.name_taken(
            destination.container, destination.name, found.spec, shared_errors.REPLACE
        )
    return Packet(made)


def _commit_call(
    cluster: Cluster, load: ShardMap, shard: int, node: str, whole: CommitLoadRequest
) -> NodeCall:
    """The commit of one replica. Its rows take the place of the table that held its parts."""
    request = deepcopy(whole)
    load.address(request.load, shard, node, None)
    request.destination.CopyFrom(load.destination(shard, node))
    request.replace = True
    node_call = cluster.node_call(load, shard, node, unary(methods.COMMIT_LOAD, request))
    node_call.write_id = cluster.write_id_for(load, shard)
    return node_call


def located(cluster: Cluster, load: Ref, deadline: Deadline) -> ShardMap:
    """Where a load's shards are. It is not remembered, as no read may use it."""
    request = ResolveRequest(resources=[load], uncommitted=True)
    answer = cluster.resolver.ask(methods.RESOLVE, request, deadline)
    return ShardMap(answer.layouts[0], Ref(), answer.version)
