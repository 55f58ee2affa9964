"""A cluster's status, shard by shard and node by node."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from tensortable_cli.output import shown
from tensortable_core.proto.cluster_pb2 import ClusterStatus, Node


@dataclass(frozen=True)
class ShardReport:
    container: str
    names: list[str]
    uid: str
    shard: int
    mutable: bool
    # Its share of the resource's size when that was made.
    nbytes: int
    nodes: list[str]
    moving_to: list[str]
    # "ok", "degraded" with some replicas down, or "down".
    state: str

    def __str__(self) -> str:
        name = shown(self.names[0]) if self.names else f"(private, {self.uid[:8]})"
        return f"{self.container}: {name}, shard {self.shard}"


class Report:
    def __init__(self, status: ClusterStatus) -> None:
        self.nodes = list(status.nodes)
        self.catalog_problem = status.catalog_problem
        up = {node.id for node in self.nodes if node.is_up}
        self.shards = sorted(
            (
                _shard(resource, number, up)
                for resource in status.resources
                for number in range(len(resource.layout.shards))
            ),
            key=lambda each: (each.container, each.names, each.uid, each.shard),
        )

    @property
    def moving(self) -> list[ShardReport]:
        """Without those that wait for a node that has them to come back."""
        return [shard for shard in self.shards if shard.moving_to and shard.state != "down"]

    def shards_on(self, *nodes: Node) -> list[ShardReport]:
        ids = {node.id for node in nodes}
        return [shard for shard in self.shards if ids.intersection(shard.nodes)]

    def as_json(self) -> dict[str, object]:
        return {
            "nodes": [
                {"id": it.id, "address": it.address, "up": it.is_up, "drained": it.is_draining}
                for it in self.nodes
            ],
            "shards": list(map(asdict, self.shards)),
            "catalog_problem": self.catalog_problem or None,
        }


def _shard(resource: ClusterStatus.Resource, number: int, up: set[str]) -> ShardReport:
    layout = resource.layout
    description, nodes = layout.description, list(layout.shards[number].nodes)
    serving = len(up.intersection(nodes))
    return ShardReport(
        description.container,
        list(description.names),
        description.uid,
        number,
        description.spec.mutable,
        resource.nbytes // layout.shard_count,
        nodes,
        [move.target for move in resource.moves if move.shard == number],
        "ok" if serving == len(nodes) else "degraded" if serving else "down",
    )
