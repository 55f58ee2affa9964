"""A cluster's status: what the catalog knows, with what each node says of its own shards."""

from __future__ import annotations

from typing import Any

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._transport.calls import Call, OnlyResponse, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core.proto.cluster_pb2 import Checkup, ClusterStatus, StatusRequest
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# How long a node gets. The status matters most when some do not answer.
_TIMEOUT_SECONDS = 2.0


def with_node_reports(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """For any call that answers with the status."""
    (request,) = call.requests()
    status: ClusterStatus = cluster.resolver.ask(call.method, request.head, deadline)
    shard_request = Packet(StatusRequest(checkup_only=True))
    ask: Call[Any] = Call(methods.CLUSTER_STATUS, lambda: (shard_request,), OnlyResponse)
    node_calls = [
        NodeCall(node.address, ask, node=node.id, timeout=_TIMEOUT_SECONDS)
        for node in status.nodes
        if node.is_up
    ]
    cluster.fan_out.try_once(node_calls, deadline)
    status.checkups.extend(map(_checkup, node_calls))
    return result_of(call, [Packet(status)])


def _checkup(node_call: NodeCall) -> Checkup:
    if node_call.error:
        return Checkup(node=node_call.node, problem=str(node_call.error))
    checkup: Checkup = node_call.result.head.checkups[0]
    if checkup.node != node_call.node:
        problem = f"the node {checkup.node} answers at its address, {node_call.address}"
        return Checkup(node=node_call.node, problem=problem)
    return checkup
