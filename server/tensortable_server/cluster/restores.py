"""Plans the changes by which the nodes report what a restored catalog does not know.

A mutable shard may have gone to any node since the snapshot, even to one that joined later. So it
waits until every node has reported. Each reports its copies, and the nodes that it knew.
"""

from __future__ import annotations

from tensortable_core.proto.cluster_records_pb2 import ResourceRecord, RestoreRecord
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd_catalog import Changes, editable_copy
from tensortable_server.cluster.identity import Identity
from tensortable_server.cluster.replica_sets import is_waiting, replica_set, store
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.cluster.view import View


def plan_report(
    view: View, catalog: ShardCatalog, identity: Identity | None, changes: Changes
) -> bool:
    """Plans the next part of this node's report, and returns whether it is the last."""
    node = catalog.node_id
    if view.restore is None or node in view.restore.reported:
        return True
    if identity:
        # Clients may still ask for any version that this node has seen.
        changes.version = max(changes.version, identity.head.version + 1)
    for uid, record in view.resources.items():
        if (edited := _with_copies(view, catalog, record)) != record:
            changes.put_resource(uid, edited)
            if changes.is_full:
                return False
    reported = {node, *view.restore.reported}
    known = (identity.peers if identity else {}) | view.addresses
    awaited = {it: address for it, address in known.items() if it not in reported}
    if awaited:
        changes.put(keys.RESTORE, RestoreRecord(awaited=awaited, reported=sorted(reported)))
    else:
        changes.delete(keys.RESTORE)
    return True


def _with_copies(view: View, catalog: ShardCatalog, record: ResourceRecord) -> ResourceRecord:
    """The record, with this node among the replicas of each waiting shard that it has."""
    node, record = catalog.node_id, editable_copy(record)
    for shard, replicas in enumerate(record.shards):
        if not (is_waiting(view, record, shard) and catalog.local(record, shard)):
            continue
        # A copy that an earlier restore left aside would outrank a history that has no epochs.
        if not replicas.epoch and catalog.is_protected(record, shard):
            continue
        if (new := (old := replica_set(view, record, shard)).with_copy_on(node)) != old:
            store(record, shard, new)
        if (tombstone := ResourceRecord.Tombstone(shard=shard, node=node)) in record.tombstones:
            record.tombstones.remove(tombstone)
    return record


def end_needless_wait(view: View, changes: Changes) -> None:
    """Stops waiting for nodes once no shard does, as when every loss has been accepted."""
    if view.restore is not None and not any(
        is_waiting(view, record, shard)
        for record in view.resources.values()
        for shard in range(len(record.shards))
    ):
        changes.delete(keys.RESTORE)
