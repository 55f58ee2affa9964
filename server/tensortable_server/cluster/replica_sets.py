"""A mutable shard's replica set in the catalog's records, and the edits that are made to it."""

from __future__ import annotations

from tensortable_core.proto.cluster_pb2 import Replicas
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server.cluster.view import View
from tensortable_server.replication.messages import ReplicaSet, restores_before


def holders(replicas: Replicas) -> list[str]:
    """The nodes that have a shard of either kind, or are getting a mutable one."""
    return [*replicas.nodes, *replicas.followers]


def copies(replicas: Replicas) -> list[str]:
    """The nodes that have all of a shard."""
    return [*replicas.nodes, *replicas.in_sync]


def is_replicated(replicas: Replicas) -> bool:
    """Whether it is a mutable shard that has, or has had, a follower."""
    return bool(replicas.epoch or replicas.followers)


def needed_copies(record: ResourceRecord) -> int:
    return record.min_copies or (record.replica_count + 1) // 2


def is_waiting(view: View, record: ResourceRecord, shard: int) -> bool:
    """Whether etcd was restored, and a node that has yet to report may have its latest writes."""
    restores = view.head.restores
    if view.restore is None or not record.spec.mutable or record.restores == restores:
        return False
    return restores_before(record.shards[shard].epoch) != restores


def replica_set(view: View, record: ResourceRecord, shard: int) -> ReplicaSet:
    awaited = view.restore.awaited if view.restore and is_waiting(view, record, shard) else ()
    replicas = record.shards[shard]
    primary = replicas.nodes[0]
    leaving = (it.target for it in record.moves if (it.shard, it.source) == (shard, primary))
    return ReplicaSet(
        primary,
        tuple(replicas.followers),
        tuple(replicas.in_sync),
        replicas.epoch,
        replicas.revision,
        replicas.min_copies,
        next(leaving, ""),
        view.head.restores,
        tuple(sorted(awaited)),
    )


def is_outdated(view: View, record: ResourceRecord, shard: int) -> bool:
    """Whether etcd was restored, so that any one of the replicas may have the latest writes."""
    return bool(view.head.restores) and replica_set(view, record, shard).is_outdated


def store(record: ResourceRecord, shard: int, new: ReplicaSet) -> None:
    replicas = record.shards[shard]
    replicas.nodes[:], replicas.followers[:] = [new.primary], new.followers
    replicas.in_sync[:], replicas.epoch = new.in_sync, new.epoch
    revise(record, shard)


def revise(record: ResourceRecord, shard: int) -> None:
    """Ends each edit of a set, so that no swap that was planned before it can be made."""
    replicas = record.shards[shard]
    replicas.revision += 1
    # It rises only as followers catch up, or asking for more replicas would stop the writes.
    reached = max(replicas.min_copies, len(copies(replicas)))
    replicas.min_copies = min(needed_copies(record), reached)


def add_follower(record: ResourceRecord, shard: int, node: str) -> None:
    if node not in holders(record.shards[shard]):
        record.shards[shard].followers.append(node)
        revise(record, shard)


def drop_replica(record: ResourceRecord, shard: int, node: str) -> None:
    """Takes a static replica or a follower away, and tells its node to delete the files."""
    replicas = record.shards[shard]
    for nodes in (
        (replicas.followers, replicas.in_sync) if record.spec.mutable else (replicas.nodes,)
    ):
        if node in nodes:
            nodes.remove(node)
    if record.spec.mutable:
        revise(record, shard)
    add_tombstone(record, shard, node)


def add_tombstone(record: ResourceRecord, shard: int, node: str) -> None:
    """Tells a node to delete its files of one shard."""
    tombstone = ResourceRecord.Tombstone(shard=shard, node=node)
    if tombstone not in record.tombstones:
        record.tombstones.append(tombstone)
