"""A cluster's status: what the catalog knows, with what each node says of its own shards."""

from __future__ import annotations

from typing import Any

from tensortable._cluster.errands import Errand
from tensortable._cluster.reach import Cluster
from tensortable._plans.call import Call, OnlyResponse, result_of
from tensortable._transport.retries import Deadline
from tensortable_core.proto.cluster_pb2 import Checkup, ClusterStatus, StatusRequest
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

# How long a node gets. The status matters most when some do not answer.
_PATIENCE_SECONDS = 2.0


def with_checkups(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """For any call that answers with the status."""
    (request,) = call.requests()
    status: ClusterStatus = cluster.directory.ask(call.method, request.head, deadline)
    question = Packet(StatusRequest(checkup_only=True))
    ask: Call[Any] = Call(methods.CLUSTER_STATUS, lambda: (question,), OnlyResponse)
    errands = [
        Errand(node.address, ask, node=node.id, patience=_PATIENCE_SECONDS)
        for node in status.nodes
        if node.is_up
    ]
    cluster.couriers.try_once(errands, deadline)
    status.checkups.extend(map(_checkup, errands))
    return result_of(call, [Packet(status)])


def _checkup(errand: Errand) -> Checkup:
    if errand.error:
        return Checkup(node=errand.node, problem=str(errand.error))
    checkup: Checkup = errand.result.head.checkups[0]
    if checkup.node != errand.node:
        problem = f"the node {checkup.node} answers at its address, {errand.address}"
        return Checkup(node=errand.node, problem=problem)
    return checkup
