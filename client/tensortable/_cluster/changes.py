"""Sends a read of a feed to the one shard that it is for."""

from __future__ import annotations

from typing import Any

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable_core.proto.changes_pb2 import ChangesRequest


def next_changes(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """The request's Ref has the shard's number, and the node that answered for it last."""
    head: ChangesRequest = call.first_request.head
    wanted = head.resource.shard

    def ask(attempt: Attempt) -> Any:
        (found,) = attempt.found
        found.check_has_rows()
        # Only a resource that has taken the name has fewer shards, and any of those answers reset.
        shard = wanted.number % len(found.shards)
        # A download can go on only at the replica where it began.
        node = attempt.choose(found, shard, wanted.node)
        (response,) = attempt.run([cluster.shard_call(found, shard, node, call, attempt.version)])
        response.head.shards, response.head.node = len(found.shards), node
        return response

    return cluster.read([head.resource], deadline, ask)
