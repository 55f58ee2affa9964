"""A cluster's status, shard by shard and node by node."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass

from tensortable_cli.output import shown
from tensortable_core.proto.cluster_pb2 import Checkup, ClusterStatus, Node

_USAGE = ("version", "memory_bytes", "memory_limit_bytes", "disk_bytes", "disk_free_bytes")


@dataclass(frozen=True)
class ShardReport:
    """Where one shard is, and whether it is served."""

    container: str
    names: list[str]
    uid: str
    shard: int
    mutable: bool
    # As its node reports it now. None for a mutable shard whose node does not answer.
    nbytes: int | None
    # A mutable shard's primary comes first.
    nodes: list[str]
    # None for a static shard.
    primary: str | None
    # Those of `nodes` that have all of it.
    in_sync: list[str]
    # By follower: how many writes it lacks, if its primary answers.
    lag: dict[str, int]
    moving_to: list[str]
    # "ok", "degraded" with some replicas down, damaged or behind, "read-only" with too few in sync
    # for a write, "damaged" with all damaged, or "down".
    state: str
    # By node: what is wrong with its files.
    damage: dict[str, str]
    # Why its primary refuses calls, or has a follower that is out of sync.
    problems: list[str]
    # Why it is not moving, if every node that could take it has failed to fetch it.
    stuck: str | None
    # Whether no replica may lead until more nodes answer, or a loss is accepted.
    is_waiting: bool

    @property
    def details(self) -> tuple[str, ...]:
        """A line for each thing that is wrong with a replica or a move."""
        damage = (f"damaged on {node}: {problem}" for node, problem in self.damage.items())
        return (*damage, *self.problems, *filter(None, [self.stuck]))

    @property
    def resource(self) -> str:
        name = shown(self.names[0]) if self.names else f"(private, {self.uid[:8]})"
        return f"{self.container}: {name}"

    def __str__(self) -> str:
        return f"{self.resource}, shard {self.shard}"


class Report:
    """The status, arranged for `tensortable cluster` to print."""

    def __init__(self, status: ClusterStatus) -> None:
        self.nodes = list(status.nodes)
        self.catalog_problem = status.catalog_problem
        self.blocking_nodes = list(status.blocking_nodes)
        up = {node.id for node in self.nodes if node.is_up}
        self._checkups = {checkup.node: checkup for checkup in status.checkups}
        damage: defaultdict[tuple[str, int], dict[str, str]] = defaultdict(dict)
        for checkup in status.checkups:
            for each in checkup.damage:
                damage[each.uid, each.shard][checkup.node] = each.problem
        sizes = {key: size for checkup in status.checkups for key, size in checkup.nbytes.items()}
        primaries = {
            (checkup.node, each.uid, each.shard): each
            for checkup in status.checkups
            for each in checkup.primaries
        }
        waiting = {
            (each.uid, each.shard): each.problem
            for checkup in status.checkups
            for each in checkup.waiting
        }
        self.shards = sorted(
            (
                _shard(
                    resource,
                    number,
                    up,
                    damage[resource.layout.description.uid, number],
                    sizes,
                    primaries,
                    waiting.get((resource.layout.description.uid, number), ""),
                )
                for resource in status.resources
                for number in range(len(resource.layout.shards))
            ),
            key=lambda each: (each.container, each.names, each.uid, each.shard),
        )

    @property
    def moving(self) -> list[ShardReport]:
        """The shards that are moving, except those that are stuck or have no replica to copy."""
        return [it for it in self.shards if it.moving_to and self._has_source(it) and not it.stuck]

    def _has_source(self, shard: ShardReport) -> bool:
        up = {node.id for node in self.nodes if node.is_up}
        return not up.isdisjoint(set(shard.in_sync) - shard.damage.keys())

    def checkup_of(self, node: Node) -> Checkup:
        return self._checkups.get(node.id, Checkup())

    def shards_on(self, *nodes: Node) -> list[ShardReport]:
        ids = {node.id for node in nodes}
        return [shard for shard in self.shards if ids.intersection(shard.nodes)]

    def as_json(self) -> dict[str, object]:
        return {
            "nodes": [
                {
                    "id": it.id,
                    "address": it.address,
                    "up": it.is_up,
                    "drained": it.is_draining,
                    "problem": self.checkup_of(it).problem or None,
                    "kept_shards": self.checkup_of(it).kept_shards,
                    "unreached_peers": dict(self.checkup_of(it).unreached_peers),
                    **{name: _known(self.checkup_of(it), name) for name in _USAGE},
                }
                for it in self.nodes
            ],
            "shards": list(map(asdict, self.shards)),
            "catalog_problem": self.catalog_problem or None,
            "blocking_nodes": self.blocking_nodes,
        }


def _known(checkup: Checkup, name: str) -> object:
    """A field of a node's usage, or None if the node did not give it."""
    is_given = checkup.disk_bytes if name.startswith("disk") else checkup.memory_limit_bytes
    return getattr(checkup, name) if is_given else None


def _shard(
    resource: ClusterStatus.Resource,
    number: int,
    up: set[str],
    damage: dict[str, str],
    sizes: dict[str, int],
    primaries: dict[tuple[str, str, int], Checkup.Primary],
    waiting: str,
) -> ShardReport:
    """The report on one shard of a resource."""
    layout = resource.layout
    description, replicas = layout.description, layout.shards[number]
    nodes, in_sync = [*replicas.nodes, *replicas.followers], [*replicas.nodes, *replicas.in_sync]
    primary = primaries.get((nodes[0], description.uid, number), Checkup.Primary())
    # Any replica may be the one that waits, but one that has yet to hear of a new primary does not.
    is_waiting = bool(waiting) and bool(primary.read_problem or not primary.uid)
    if is_waiting:
        primary = Checkup.Primary(read_problem=waiting, write_problem=waiting)
    problems = [f"{node} is behind: {why}" for node, why in sorted(primary.problems.items())]
    share = resource.nbytes // layout.shard_count
    # A node may be a change ahead of the status, or behind it.
    damage = {node: damage[node] for node in nodes if node in damage}
    moves = [move for move in resource.moves if move.shard == number]
    stuck = (
        f"{move.failed_targets[-1]} could not fetch it: {move.problem}"
        for move in moves
        if move.target in move.failed_targets
    )
    return ShardReport(
        description.container,
        list(description.names),
        description.uid,
        number,
        description.spec.mutable,
        sizes.get(f"{description.uid}/{number}", None if description.spec.mutable else share),
        nodes,
        nodes[0] if description.spec.mutable else None,
        in_sync,
        dict(primary.lag),
        [move.target for move in moves],
        "down"
        if is_waiting
        else _state(set(in_sync), up, set(damage), layout.replica_count, primary),
        damage,
        [primary.write_problem] if primary.write_problem else problems,
        next(stuck, None),
        is_waiting,
    )


def _state(
    nodes: set[str], up: set[str], damaged: set[str], replicas: int, primary: Checkup.Primary
) -> str:
    if serving := (nodes & up) - damaged:
        if primary.write_problem:
            return "down" if primary.read_problem else "read-only"
        return "ok" if len(serving) >= replicas else "degraded"
    return "damaged" if damaged == nodes else "down"
