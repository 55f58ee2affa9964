"""The calls behind `tensortable cluster`, `backup` and `restore`, for operators' own tools.

They take and give the wire's own messages, which protos/tensortable/v1 describes.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from tensortable._arguments import checked_destination
from tensortable._client import Client
from tensortable._handles.handle import Handle
from tensortable._operations import backups, kept_shards
from tensortable._operations.creation import create
from tensortable_core.dumps import ClusterResource, Dump
from tensortable_core.errors import FailedPreconditionError, NotFoundError, Reason
from tensortable_core.proto.backups_pb2 import BackupResponse
from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.cluster_pb2 import (
    AcceptLossRequest,
    ClusterStatus,
    DrainRequest,
    Layout,
    Node,
    RebalanceRequest,
    ResolveRequest,
    SetReplicasRequest,
    StatusRequest,
)
from tensortable_core.proto.kept_shards_pb2 import KeptList, KeptRequest
from tensortable_core.proto.resharding_pb2 import ReshardRequest
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

__all__ = [
    "accept_loss",
    "cluster_status",
    "discard_kept",
    "download_backup",
    "drain",
    "list_kept",
    "nodes_in_use",
    "open_kept",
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


def download_backup(
    client: Client, container: str | None
) -> Iterator[Packet[BackupResponse]] | list[ClusterResource]:
    """A lone server's files or a cluster's resources, of one container or, with None, of all."""
    return backups.download(partial(client._session.begin, None), container)


def nodes_in_use(client: Client) -> list[Node] | None:
    """The nodes that are not drained, whether up or down. None for a lone server."""
    try:
        nodes = client._session.begin(None).ask(methods.RESOLVE, ResolveRequest()).head.nodes
    except FailedPreconditionError as error:
        if error.reason != Reason.NOT_A_CLUSTER:
            raise
        return None
    return [node for node in nodes if not node.is_draining]


def upload(
    client: Client, dump: Dump, *, shards: int | None = None, replicas: int | None = None
) -> Handle:
    """Makes a private resource of a dump that has parts, ready for `publish`."""
    destination = checked_destination(client._container, None, shards, replicas)
    return Handle(client._session, backups.upload(client._session.begin(None), destination, dump))


def recreate(
    client: Client,
    name: str,
    spec: Spec,
    *,
    replace: bool,
    shards: int | None = None,
    replicas: int | None = None,
) -> None:
    """Makes an empty table under the name."""
    context, container = client._session.begin(None), client._container
    if replace:
        with contextlib.suppress(NotFoundError):
            context.ask(methods.DELETE, DeleteRequest(container=container, name=name))
    create(context, checked_destination(container, name, shards, replicas), spec)


def list_kept(client: Client) -> KeptList:
    """The shards that nodes store and the catalog does not place there."""
    return client._session.begin(None).ask(methods.LIST_KEPT, KeptRequest()).head


def open_kept(client: Client, data_id: str, shards: int) -> Dump:
    """A resource that had this many shards, from those that the nodes have, for `upload`."""
    return kept_shards.open_kept(partial(client._session.begin, None), data_id, shards)


def discard_kept(client: Client, data_id: str) -> KeptList:
    """Deletes a resource's kept shards from the nodes that are up, and lists them."""
    return client._session.begin(None).ask(methods.DISCARD_KEPT, KeptRequest(data_id=data_id)).head
