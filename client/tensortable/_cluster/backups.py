"""The calls of a backup and of the kept shards, which go to nodes and not to a layout's shards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.scans import joined
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.proto.cluster_pb2 import ResolveRequest
from tensortable_core.proto.kept_shards_pb2 import KeptList
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet


def list_names(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Makes the call on the first node that can serve it."""
    cluster.resolver.refresh_nodes(deadline)
    # All the names are read at once, so that another node can start the list again.
    failure, call = None, replace(call, reader=lambda responses: iter(list(responses)))
    for address in cluster.nodes.catalog_addresses():
        cluster.fan_out.try_once([node_call := NodeCall(address, call)], deadline)
        if node_call.error is None:
            return node_call.result
        if not node_call.is_unanswered:
            raise node_call.error
        failure = failure or node_call.error
    assert failure
    raise failure


def ask_for_kept(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[KeptList]:
    """Makes the call on each node that is up, and joins their lists."""
    nodes = cluster.resolver.ask(methods.RESOLVE, ResolveRequest(), deadline).nodes
    node_calls = [NodeCall(node.address, call, node=node.id) for node in nodes if node.is_up]
    whole = KeptList(unasked_nodes=[node.id for node in nodes if not node.is_up])
    for response in _results(cluster, node_calls, deadline):
        whole.MergeFrom(response.head)
    return Packet(whole)


def read_kept(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """Reads a resource, of whose shards the call has a request for each."""
    node_calls = [
        NodeCall(
            cluster.nodes.address_of(request.head.node),
            replace(call, requests=[request].copy, reader=None),
            partial("shard {}".format, number),
            request.head.node,
        )
        for number, request in enumerate(call.requests())
    ]
    opened = _results(cluster, node_calls, deadline)
    streams = [_named(*pair) for pair in zip(node_calls, opened, strict=True)]
    return call.result_of(joined(Kind(call.first_request.head.spec.kind), streams)[1])


def _named(node_call: NodeCall, responses: Iterator[Packet[Any]]) -> Iterator[Packet[Any]]:
    assert node_call.subject
    try:
        yield from responses
    except TensorTableError as error:
        raise error.about(f"{node_call.subject()}, on the node {node_call.node}") from None


def _results(cluster: Cluster, node_calls: list[NodeCall], deadline: Deadline) -> list[Any]:
    cluster.fan_out.retry_until_answered(node_calls, deadline, lambda: None)
    for node_call in node_calls:
        if node_call.error:
            raise node_call.error
    return [node_call.result for node_call in node_calls]
