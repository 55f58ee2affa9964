"""Chooses the nodes for replicas. These are pure functions of the view, so all nodes agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_pb2 import Move, Replicas
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster.view import View


def weight(record: ResourceRecord) -> int:
    """What one replica adds to a node's load. An empty one counts too, as it may grow."""
    return max(record.nbytes // record.shard_count, MIB)


def nodes_after_moves(record: ResourceRecord, shard: int) -> list[str]:
    """The nodes that will have the shard once its moves are done."""
    moves = [move for move in record.moves if move.shard == shard]
    leaving = {move.source for move in moves}
    staying = [node for node in record.shards[shard].nodes if node not in leaving]
    return staying + [move.target for move in moves]


def usable_nodes(view: View) -> list[str]:
    return [node.id for node in view.members() if node.is_up and not node.is_draining]


def _loads(view: View) -> Counter[str]:
    """The bytes that each node will hold once all moves are done."""
    loads: Counter[str] = Counter()
    for record in view.resources.values():
        for shard in range(len(record.shards)):
            loads.update(dict.fromkeys(nodes_after_moves(record, shard), weight(record)))
    return loads


def place(
    view: View, shards: int, replicas: int, first_nodes: Sequence[str], avoided: Collection[str]
) -> list[Replicas]:
    """Chooses the nodes for each shard of a new resource, spread evenly and least loaded first."""
    nodes = [node for node in usable_nodes(view) if node not in avoided]
    needed = replicas - 1 if first_nodes else replicas
    loads, taken = _loads(view), Counter(first_nodes)
    placed = []
    for shard in range(shards):
        chosen = list(first_nodes[shard : shard + 1])
        others = sorted(set(nodes) - set(chosen), key=lambda n: (taken[n], loads[n], n))[:needed]
        if len(others) < needed:
            raise FailedPreconditionError(
                f"{replicas} replica(s) of each shard need as many nodes, but {len(nodes)} of the "
                f"cluster's {len(view.nodes)} are up, reachable and not drained",
                Reason.TOO_FEW_NODES,
            )
        taken.update(others)
        placed.append(Replicas(nodes=chosen + others))
    return placed


def _movable(view: View) -> Iterator[tuple[str, ResourceRecord, int]]:
    """Yields each static shard that is not being moved, and has a replica to fetch from."""
    for uid, record in view.resources.items():
        if record.is_committed and not record.spec.mutable and uid in view.references:
            moving = {move.shard for move in record.moves}
            for shard, replicas in enumerate(record.shards):
                if shard not in moving and any(node in view.up for node in replicas.nodes):
                    yield uid, record, shard


def repairs(view: View, lost_after: float) -> Iterator[tuple[str, Move]]:
    """Moves that add missing replicas, or replace those on nodes that are drained or long down."""
    leaving = view.down_for(lost_after)
    leaving |= {node.id for node in view.nodes.values() if node.is_draining}
    is_short = (
        len(replicas.nodes) < record.replica_count
        for record in view.resources.values()
        for replicas in record.shards
    )
    if not leaving and not any(is_short):
        return
    usable, loads = usable_nodes(view), _loads(view)
    for uid, record, shard in _movable(view):
        holders = record.shards[shard].nodes
        # Replace a replica that is down before one that is draining, which still serves.
        sources = sorted(leaving.intersection(holders), key=lambda node: node in view.up)
        if len(holders) < record.replica_count:
            sources = [""]
        if sources and (targets := [node for node in usable if node not in holders]):
            target = min(targets, key=loads.__getitem__)
            loads[target] += weight(record)
            yield uid, Move(shard=shard, source=sources[0], target=target)


def next_target(view: View, record: ResourceRecord, move: Move) -> str:
    """Picks a new target for a failed move: an untried node, or the one that failed first."""
    usable, holders = usable_nodes(view), record.shards[move.shard].nodes
    # A rebalancing move keeps its target. Another would not even the loads, and it would never end.
    if move.source and all(node in usable for node in holders):
        return move.target
    loads, turns = _loads(view), {node: turn for turn, node in enumerate(move.failed_targets)}
    targets = (node for node in usable if node not in holders)
    return min(targets, key=lambda node: (turns.get(node, -1), loads[node]), default=move.target)


def balancing(view: View) -> Iterator[tuple[str, Move]]:
    """Yields moves, each of which brings two nodes' loads closer together."""
    usable, loads = usable_nodes(view), _loads(view)
    for uid, record, shard in sorted(_movable(view), key=lambda each: -weight(each[1])):
        holders = record.shards[shard].nodes
        sources = [node for node in usable if node in holders]
        targets = [node for node in usable if node not in holders]
        if sources and targets:
            source, target = (
                max(sources, key=loads.__getitem__),
                min(targets, key=loads.__getitem__),
            )
            if loads[source] - loads[target] > weight(record) * 3 // 2:
                loads[source] -= weight(record)
                loads[target] += weight(record)
                yield uid, Move(shard=shard, source=source, target=target)
