"""Plans the changes that end leases, free resources, move replicas and remove lost nodes.

A replica moves in three steps, each one change, so a crash between any two loses nothing. First the
move is recorded. Then the target, once it has the rows, takes the source's place. Last the source,
once it has deleted its files, removes its tombstone.

A mutable shard's target is one of its followers from the first step. The second step waits until
that follower is in sync and, if the source was the primary, until it has handed over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter

from tensortable_core.proto.cluster_pb2 import Move, Replicas
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster import keys, placement, restores
from tensortable_server.cluster.etcd_catalog import Changes, editable_copy
from tensortable_server.cluster.replica_sets import (
    add_follower,
    add_tombstone,
    copies,
    drop_replica,
    holders,
    is_outdated,
)
from tensortable_server.cluster.view import View
from tensortable_server.replication.messages import ShardId

# Each shard's move may have a problem text, and the whole record must fit in one transaction.
_PROBLEM_CHARACTERS = 400

_Serves = Callable[[ResourceRecord, int], bool]


def plan(view: View, changes: Changes, lost_after: float) -> None:
    """Plans the first kind of maintenance that is due. Two kinds could edit the same record."""
    _end_expired_leases(view, changes)
    if not changes.operations:
        _free_unreferenced(view, changes)
    if not changes.operations:
        _cancel_moves_to_unusable_nodes(view, changes)
    if not changes.operations:
        start_moves(view, changes, placement.repairs(view, lost_after))
    if not changes.operations:
        _remove_lost_node(view, changes, lost_after)
    if not changes.operations:
        restores.end_needless_wait(view, changes)


def plan_drops(view: View, changes: Changes, node: str, serves: _Serves) -> None:
    """Plans the drops of replicas that are safe because this node keeps the shard and serves it.

    The catalog knows nothing of damage, so no other node can tell that a sound copy will be left.
    """
    _finish_mutable_moves(view, changes, serves)
    if not changes.operations:
        _drop_surplus_replicas(view, changes, node, serves)


def end_lease(changes: Changes, lease_id: str) -> None:
    changes.delete(keys.LEASES + lease_id)
    changes.delete(f"{keys.PINS}{lease_id}/", is_prefix=True)


def _end_expired_leases(view: View, changes: Changes) -> None:
    for lease_id in view.expired_leases():
        end_lease(changes, lease_id)
        if changes.is_full:
            return


def _edit_where(
    view: View,
    changes: Changes,
    is_due: Callable[[str, ResourceRecord], bool],
    edit: Callable[[ResourceRecord], None],
) -> None:
    """Edits each resource's record that is due, as many as fit in the change."""
    for uid, record in view.resources.items():
        if is_due(uid, record):
            edit(changed := editable_copy(record))
            changes.put_resource(uid, changed)
            if changes.is_full:
                return


def _end_moves(record: ResourceRecord, is_ended: Callable[[Move], bool]) -> None:
    for move in list(filter(is_ended, record.moves)):
        if not move.is_handover:
            _drop_target(record, move.shard, move.target)
        record.moves.remove(move)


def _drop_target(record: ResourceRecord, shard: int, node: str) -> None:
    """Has a move's target delete what it has got. One that is in sync is left as a surplus."""
    if node not in copies(record.shards[shard]):
        drop_replica(record, shard, node)


def _finish_mutable_moves(view: View, changes: Changes, serves: _Serves) -> None:
    def finished(record: ResourceRecord) -> list[Move]:
        return [
            move
            for move in (record.moves if record.spec.mutable else ())
            if _is_over(record.shards[move.shard], move)
            and (move.is_handover or serves(record, move.shard))
            and not is_outdated(view, record, move.shard)
        ]

    def finish(record: ResourceRecord) -> None:
        for move in finished(record):
            if move.source and not move.is_handover:
                drop_replica(record, move.shard, move.source)
            record.moves.remove(move)

    _edit_where(view, changes, lambda _, record: bool(finished(record)), finish)


def _is_over(replicas: Replicas, move: Move) -> bool:
    has_arrived, leads = move.target in copies(replicas), move.source in replicas.nodes
    if move.is_handover:
        return not (has_arrived and leads)
    return has_arrived and not leads


def _drop_surplus_replicas(view: View, changes: Changes, keeper: str, serves: _Serves) -> None:
    def surplus(record: ResourceRecord) -> list[tuple[int, str]]:
        return [
            (shard, node)
            for shard in range(len(record.shards))
            if (node := placement.surplus_replica(view, record, shard))
            and node != keeper
            and serves(record, shard)
            and not is_outdated(view, record, shard)
        ]

    def drop(record: ResourceRecord) -> None:
        for shard, node in surplus(record):
            drop_replica(record, shard, node)
        if not record.spec.mutable:
            record.version = changes.version

    _edit_where(view, changes, lambda _, record: bool(surplus(record)), drop)


def _free_unreferenced(view: View, changes: Changes) -> None:
    """Gives a tombstone to each replica of the resources that have no name and no pin."""

    def free(record: ResourceRecord) -> None:
        _end_moves(record, lambda move: True)
        for shard, replicas in enumerate(record.shards):
            for node in holders(replicas):
                add_tombstone(record, shard, node)
        record.ClearField("shards")
        record.is_freed = True

    _edit_where(view, changes, lambda uid, it: not it.is_freed and uid not in view.references, free)


def _cancel_moves_to_unusable_nodes(view: View, changes: Changes) -> None:
    usable = placement.usable_nodes(view)
    _cancel_moves_where(view, changes, lambda move: move.target not in usable)


def cancel_stuck_moves(view: View, changes: Changes) -> None:
    """Cancels the moves whose target has already failed, so that they can be planned again."""
    _cancel_moves_where(view, changes, lambda move: move.target in move.failed_targets)


def _cancel_moves_where(
    view: View, changes: Changes, should_cancel: Callable[[Move], bool]
) -> None:
    def is_due(record: ResourceRecord, move: Move) -> bool:
        # After a restore of etcd, the target may long have been the primary.
        return should_cancel(move) and not is_outdated(view, record, move.shard)

    _edit_where(
        view,
        changes,
        lambda _, record: any(is_due(record, move) for move in record.moves),
        lambda record: _end_moves(record, partial(is_due, record)),
    )


def start_moves(view: View, changes: Changes, moves: Iterable[tuple[str, Move]]) -> None:
    """Records as many moves as fit in the change. One resource's moves must be adjacent."""
    for uid, its_own in groupby(moves, key=itemgetter(0)):
        record = editable_copy(view.resources[uid])
        for _, move in its_own:
            record.moves.append(move)
            if record.spec.mutable:
                add_follower(record, move.shard, move.target)
        changes.put_resource(uid, record)
        if changes.is_full:
            return


def record_sizes(view: View, sizes: Mapping[str, int], changes: Changes) -> None:
    """Gives mutable resources their present sizes, from the bytes of a shard of each, by uid."""
    for uid, record in view.resources.items():
        nbytes = sizes.get(uid, 0) * record.shard_count
        # A size that is nearly right stays, so that writes do not keep the loads changing.
        if record.spec.mutable and nbytes and abs(nbytes - record.nbytes) > record.nbytes // 10:
            changed = editable_copy(record)
            changed.nbytes = nbytes
            changes.put_resource(uid, changed)
            if changes.is_full:
                return


def fail_move(view: View, changes: Changes, uid: str, shard: int, problem: str) -> None:
    """Records that a move's target cannot fetch the shard, and picks the next target."""
    record = editable_copy(view.resources[uid])
    move = next(each for each in record.moves if each.shard == shard)
    failed = move.target
    move.failed_targets[:] = [*(node for node in move.failed_targets if node != failed), failed]
    move.problem = problem[:_PROBLEM_CHARACTERS]
    move.target = placement.next_target(view, record, move)
    if move.target != failed:
        _drop_target(record, shard, failed)
        if record.spec.mutable:
            add_follower(record, shard, move.target)
    if record != view.resources[uid]:
        changes.put_resource(uid, record)


def replace_follower(
    view: View, shard_id: ShardId, node: str, problem: str, answers: bool, changes: Changes
) -> None:
    """Offers the place of a follower that cannot catch up to another node."""
    uid, shard = view.uid_of_data.get(shard_id[0], ""), shard_id[1]
    record = view.resources.get(uid)
    if record is None or not (record.is_committed and record.shards):
        return
    if node not in record.shards[shard].followers or node in record.shards[shard].in_sync:
        return
    if moves := [move for move in record.moves if move.shard == shard]:
        if moves[0].target == node and not moves[0].is_handover:
            fail_move(view, changes, uid, shard, problem)
    # One that does not answer is replaced once it has been down for a lease.
    elif answers and (target := placement.spare_node(view, record, shard)):
        start_moves(view, changes, [(uid, Move(shard=shard, source=node, target=target))])


def finish_move(view: View, changes: Changes, uid: str, move: Move) -> None:
    """Makes a move's target a holder of the shard, and gives its source a tombstone."""
    record = editable_copy(view.resources[uid])
    record.moves.remove(move)
    nodes = record.shards[move.shard].nodes
    if move.source:
        nodes[list(nodes).index(move.source)] = move.target
        add_tombstone(record, move.shard, move.source)
    else:
        nodes.append(move.target)
    record.version = changes.version
    changes.put_resource(uid, record)


def remove_tombstones(
    view: View,
    changes: Changes,
    is_done: Callable[[ResourceRecord, ResourceRecord.Tombstone], bool],
) -> None:
    def done_in(record: ResourceRecord) -> list[ResourceRecord.Tombstone]:
        return [each for each in record.tombstones if is_done(record, each)]

    def remove(record: ResourceRecord) -> None:
        for tombstone in done_in(record):
            record.tombstones.remove(tombstone)

    _edit_where(view, changes, lambda _, record: bool(done_in(record)), remove)


def _remove_lost_node(view: View, changes: Changes, lost_after: float) -> None:
    """Removes one node that has long been down and holds no replica.

    A node that still has files to delete stays, unless it is drained.
    """
    lost = view.down_for(lost_after) - view.name_leases.keys()
    for record in view.resources.values() if lost else ():
        lost.difference_update(*map(holders, record.shards))
        owing = {tombstone.node for tombstone in record.tombstones}
        lost -= {node for node in lost & owing if not view.nodes[node].is_draining}
    if lost:
        node = min(lost)
        remove_tombstones(view, changes, lambda _, tombstone: tombstone.node == node)
        if not changes.operations:
            changes.delete(keys.NODES + node)
