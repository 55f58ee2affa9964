"""Keeps all the attempts at a write on one resource, through whichever nodes they come.

A shard knows only the writes that reach it. So each writer also has two nodes of its own, which
remember its latest write and what the names in it meant. Either of them is enough.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.fan_out import Backoff, NodeCall
from tensortable._transport.calls import unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import Reason
from tensortable_core.proto.cluster_pb2 import ResolveRequest, ResolveWriteRequest, WriteTargets
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.wire import methods

_KEEPERS = 2
_TIMEOUT_SECONDS = 2.0


def first_targets(cluster: Cluster, refs: Sequence[Ref], deadline: Deadline) -> Sequence[Ref]:
    """What the Refs meant at the write's first attempt, by uid. It refuses a superseded write."""
    assert cluster.write_id
    request = ResolveWriteRequest(write_id=cluster.write_id, resources=refs)
    call = unary(methods.RESOLVE_WRITE, request)
    nodes, backoff = cluster.nodes, Backoff(cluster.fan_out, deadline)
    if not nodes.are_known:
        cluster.resolver.ask(methods.RESOLVE, ResolveRequest(), deadline)
    while True:
        node_calls = [
            NodeCall(nodes.address_of(node), call, node=node, timeout=_TIMEOUT_SECONDS)
            for node in nodes.ranked_for(request.write_id.writer)[:_KEEPERS]
        ]
        cluster.fan_out.try_once(node_calls, deadline)
        answers: list[WriteTargets] = [each.result.head for each in node_calls if each.result]
        refusals = [each.error for each in node_calls if each.error and not each.is_unanswered]
        for refusal in refusals:
            if refusal.reason == Reason.SUPERSEDED or not answers:
                raise refusal
        if answers:
            # A node that missed the first attempt has resolved the Refs later.
            first = min(answers, key=lambda answer: answer.version)
            cluster.resolver.learn_from(first, call.method, request)
            return first.resources
        assert node_calls[0].error
        backoff.wait_after(node_calls[0].error, is_exhausted=True)
