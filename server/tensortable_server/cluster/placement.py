"""Chooses the nodes for replicas. These are pure functions of the view, so all nodes agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_pb2 import Move, Replicas
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster.replica_sets import copies, holders, is_outdated
from tensortable_server.cluster.view import View


def weight(record: ResourceRecord) -> int:
    """What one replica adds to a node's load. An empty one counts too, as it may grow."""
    return max(record.nbytes // record.shard_count, MIB)


def nodes_after_moves(record: ResourceRecord, shard: int) -> list[str]:
    """The nodes that will have the shard once its moves are done."""
    moves = [move for move in record.moves if move.shard == shard and not move.is_handover]
    moving = {node for move in moves for node in (move.source, move.target)}
    staying = [node for node in holders(record.shards[shard]) if node not in moving]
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


def starting_replicas(
    view: View, replicas: int, avoided: Collection[str], *, is_default: bool
) -> int:
    """How many replicas a new shard starts with, if the rest may wait for nodes that are down."""
    usable = len([node for node in usable_nodes(view) if node not in avoided])
    in_use = sum(not node.is_draining for node in view.nodes.values())
    if 2 * usable < replicas or (in_use < replicas and not is_default):
        raise _too_few_nodes(view, replicas, usable)
    return min(replicas, usable)


def _too_few_nodes(view: View, replicas: int, usable: int) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{replicas} replica(s) of each shard need as many nodes, but {usable} of the "
        f"cluster's {len(view.nodes)} are up, reachable and not drained",
        Reason.TOO_FEW_NODES,
    )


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
            raise _too_few_nodes(view, replicas, len(nodes))
        taken.update(others)
        placed.append(Replicas(nodes=chosen + others))
    return placed


def shards_at_risk(view: View) -> tuple[int, int]:
    """How many shards have fewer whole replicas up than they should, and how many have none."""
    counts = [
        (len(view.up.keys() & copies(replicas)), record.replica_count)
        for record in view.resources.values()
        for replicas in (record.shards if record.is_committed else ())
    ]
    return sum(up < wanted for up, wanted in counts), sum(up == 0 for up, _ in counts)


def _movable(view: View) -> Iterator[tuple[str, ResourceRecord, int]]:
    """Yields each shard that is not being moved, and has a replica to copy from."""
    for uid, record in view.resources.items():
        if record.is_committed and uid in view.references:
            moving = {move.shard for move in record.moves}
            for shard, replicas in enumerate(record.shards):
                has_source = any(node in view.up for node in replicas.nodes)
                if has_source and shard not in moving and not is_outdated(view, record, shard):
                    yield uid, record, shard


def repairs(view: View, lost_after: float) -> Iterator[tuple[str, Move]]:
    """Moves that add missing replicas, or replace those on nodes that are drained or lost."""
    leaving, addresses = view.down_for(lost_after), set(view.up.values())
    for node in view.nodes.values():
        # A node whose address another has taken was started with an empty directory.
        if node.is_draining or (node.id not in view.up and node.address in addresses):
            leaving.add(node.id)
    is_short = (
        len(holders(replicas)) < record.replica_count
        for record in view.resources.values()
        for replicas in record.shards
    )
    if not leaving and not any(is_short):
        return
    usable, loads = usable_nodes(view), _loads(view)
    for uid, record, shard in _movable(view):
        replicas = record.shards[shard]
        nodes = holders(replicas)
        # Replace a replica that is down before one that is draining, which still serves.
        sources = sorted(leaving.intersection(nodes), key=lambda node: (node in view.up, node))
        if len(nodes) < record.replica_count:
            sources = [""]
        if sources and (targets := [node for node in usable if node not in nodes]):
            target = min(targets, key=loads.__getitem__)
            loads[target] += weight(record)
            yield uid, Move(shard=shard, source=sources[0], target=target)
        elif (primary := nodes[0]) in leaving and (
            successors := [node for node in usable if node in replicas.in_sync]
        ):
            yield uid, Move(shard=shard, source=primary, target=successors[0], is_handover=True)


def surplus_replica(view: View, record: ResourceRecord, shard: int) -> str | None:
    """The replica that a shard can best spare, if it has too many and one that stays is up."""
    replicas = record.shards[shard]
    if len(holders(replicas)) <= record.replica_count:
        return None
    if any(move.shard == shard for move in record.moves) or view.up.keys().isdisjoint(
        replicas.nodes
    ):
        return None
    usable, loads, whole = usable_nodes(view), _loads(view), copies(replicas)
    return min(
        replicas.followers if record.spec.mutable else replicas.nodes,
        key=lambda node: (node in view.up, node in whole, node in usable, -loads[node]),
    )


def spare_node(view: View, record: ResourceRecord, shard: int) -> str | None:
    """The least loaded node that could take another replica of a shard."""
    spare = (node for node in usable_nodes(view) if node not in holders(record.shards[shard]))
    return min(spare, key=_loads(view).__getitem__, default=None)


def next_target(view: View, record: ResourceRecord, move: Move) -> str:
    """Picks a new target for a failed move: an untried node, or the one that failed first."""
    usable = usable_nodes(view)
    nodes = [node for node in holders(record.shards[move.shard]) if node != move.target]
    # A rebalancing move keeps its target. Another would not even the loads, and it would never end.
    if move.source and all(node in usable for node in nodes):
        return move.target
    loads, turns = _loads(view), {node: turn for turn, node in enumerate(move.failed_targets)}
    targets = (node for node in usable if node not in nodes)
    return min(targets, key=lambda node: (turns.get(node, -1), loads[node]), default=move.target)


def balancing(view: View) -> Iterable[tuple[str, Move]]:
    """Moves that even out the nodes' loads or, once there are none, their counts of primaries."""
    return [*_evening_loads(view)] or _evening_primaries(view)


def _evening_loads(view: View) -> Iterator[tuple[str, Move]]:
    """Yields moves, each of which brings two nodes' loads closer together."""
    usable, loads = usable_nodes(view), _loads(view)
    for uid, record, shard in sorted(_movable(view), key=lambda each: -weight(each[1])):
        nodes = holders(record.shards[shard])
        sources = [node for node in usable if node in nodes]
        targets = [node for node in usable if node not in nodes]
        if sources and targets:
            source, target = (
                max(sources, key=loads.__getitem__),
                min(targets, key=loads.__getitem__),
            )
            if loads[source] - loads[target] > weight(record) * 3 // 2:
                loads[source] -= weight(record)
                loads[target] += weight(record)
                yield uid, Move(shard=shard, source=source, target=target)


def _evening_primaries(view: View) -> Iterator[tuple[str, Move]]:
    """Yields handovers that spread each resource's primaries, as a node that returns has none."""
    usable = usable_nodes(view)
    for uid, its_own in groupby(_movable(view), key=itemgetter(0)):
        record = view.resources[uid]
        counts = Counter(replicas.nodes[0] for replicas in record.shards)
        for _, _, shard in () if record.moves else its_own:
            primary, *followers = copies(record.shards[shard])
            targets = [node for node in usable if record.spec.mutable and node in followers]
            target = min(targets, key=counts.__getitem__, default=primary)
            if counts[primary] - counts[target] > 1:
                counts.update({primary: -1, target: 1})
                yield uid, Move(shard=shard, source=primary, target=target, is_handover=True)
