"""The calls behind `tensortable cluster`, `backup` and `restore`, for operators' own tools.

They take and give the wire's own messages, which protos/tensortable/v1 describes.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from tensortable._arguments import checked_destination
from tensortable._client import Client
from tensortable._handles.handle import Handle
from tensortable._operations.creation import create, make
from tensortable._transport import uploads
from tensortable._transport.calls import streamed
from tensortable_core.errors import NotFoundError
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.cluster_pb2 import (
    AcceptLossRequest,
    ClusterStatus,
    DrainRequest,
    Layout,
    RebalanceRequest,
    SetReplicasRequest,
    StatusRequest,
)
from tensortable_core.proto.resharding_pb2 import ReshardRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.settings import Progress
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

__all__ = [
    "accept_loss",
    "cluster_status",
    "download_backup",
    "drain",
    "rebalance",
    "recreate",
    "reshard",
    "set_replicas",
    "upload",
]


def cluster_status(client: Client) -> ClusterStatus:
    """The nodes, the resources with their shards, and what each node says of its own."""
    return _ask(client, methods.CLUSTER_STATUS, StatusRequest())


def drain(client: Client, node: str, *, undo: bool, replan_stuck: bool = False) -> ClusterStatus:
    """Starts moving a node's replicas away, or with `undo` lets it take shards again."""
    request = DrainRequest(node=node, undo=undo, replan_stuck=replan_stuck)
    return _ask(client, methods.DRAIN, request)


def rebalance(client: Client, *, replan_stuck: bool = False) -> ClusterStatus:
    """Starts the moves that even out the replicas."""
    return _ask(client, methods.REBALANCE, RebalanceRequest(replan_stuck=replan_stuck))


def set_replicas(client: Client, name: str, count: int, *, min_copies: int = 0) -> Layout:
    """Starts adding or dropping replicas. With 0, a write needs half of them, rounded up."""
    ref = Ref(container=client._container, name=name)
    request = SetReplicasRequest(resource=ref, replica_count=count, min_copies=min_copies)
    return _ask(client, methods.SET_REPLICAS, request).layouts[0]


def reshard(client: Client, name: str, shards: int, *, timeout: float | None = None) -> Description:
    """Changes a table's or an embedding's count of shards, while it is read and written.

    The rows pass through this process, and the timeout bounds each step.
    """
    ref = Ref(container=client._container, name=name)
    request = ReshardRequest(resource=ref, shard_count=Sharding(operator.index(shards)).shards)
    return client._session.begin(timeout).ask(methods.RESHARD, request).head


def accept_loss(client: Client, name: str, shard: int) -> Layout:
    """Gives a shard with no in-sync replica left to the one that has lost the fewest writes."""
    request = AcceptLossRequest(resource=Ref(container=client._container, name=name), shard=shard)
    return _ask(client, methods.ACCEPT_LOSS, request).layouts[0]


def _ask(
    client: Client, method: methods.Method[Any, methods.Response], request: Any
) -> methods.Response:
    return client._session.begin(None).ask(method, request).head


def download_backup(client: Client, container: str | None) -> Iterator[Packet[BackupResponse]]:
    """The files of one container or, with None, of all."""
    request = BackupRequest(container=container)
    return client._session.begin(None).call(streamed(methods.BACKUP, request, None))


def upload(
    client: Client, spec: Spec, progress: Progress, parts: uploads.Parts, shards: int
) -> Handle:
    """Makes a private table or embedding, ready for `publish`. The parts have its state."""
    destination = Destination(container=client._container, to_be_published=True, shards=shards)
    call = uploads.create(destination, spec, parts, progress=progress)
    target, _ = make(client._session.begin(None), destination, call)
    return Handle(client._session, target)


def recreate(client: Client, name: str, spec: Spec, *, replace: bool) -> None:
    """Makes an empty table under the name."""
    context, container = client._session.begin(None), client._container
    if replace:
        with contextlib.suppress(NotFoundError):
            context.ask(methods.DELETE, DeleteRequest(container=container, name=name))
    create(context, checked_destination(container, name), spec)
