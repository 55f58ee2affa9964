"""The client's half of `tensortable cluster`. It is not public API."""

from __future__ import annotations

from typing import Any

from tensortable._client import Client
from tensortable_core.proto.cluster_pb2 import (
    ClusterStatus,
    DrainRequest,
    RebalanceRequest,
    StatusRequest,
)
from tensortable_core.wire import methods


def status(client: Client) -> ClusterStatus:
    return _ask(client, methods.CLUSTER_STATUS, StatusRequest())


def drain(client: Client, node: str, *, undo: bool, replan_stuck: bool = False) -> ClusterStatus:
    request = DrainRequest(node=node, undo=undo, replan_stuck=replan_stuck)
    return _ask(client, methods.DRAIN, request)


def rebalance(client: Client, *, replan_stuck: bool = False) -> ClusterStatus:
    return _ask(client, methods.REBALANCE, RebalanceRequest(replan_stuck=replan_stuck))


def _ask(client: Client, method: methods.Method[Any, ClusterStatus], request: Any) -> ClusterStatus:
    return client._session.begin(None).ask(method, request).head
