"""Tells from etcd's own log whether etcd has been restored from a snapshot.

Each revision takes at least one entry of the log. A restore keeps the revision and starts a new
log, which is then too short for the revisions. No election, restart, compaction or change of
members shortens it.
"""

from __future__ import annotations

from typing import NamedTuple

from tensortable_core.proto.cluster_records_pb2 import EtcdLogRecord
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import Etcd, Operation


class LogCheck(NamedTuple):
    """The outcome of comparing etcd's log with the record of it."""

    is_restored: bool
    # Whether the record is missing or old. A restored log takes longer to outgrow a recent one.
    is_due: bool
    present: EtcdLogRecord

    @property
    def new_record(self) -> Operation:
        return Operation(keys.ETCD_LOG, self.present.SerializeToString())


def check_log(etcd: Etcd) -> LogCheck:
    """It blocks, as etcd's calls do."""
    entry = etcd.get(keys.ETCD_LOG)
    status = etcd.status(least_revision=entry.revision if entry else 0)
    present = EtcdLogRecord(cluster_id=status.header.cluster_id, index=status.raft_index)
    if entry is None:
        return LogCheck(False, True, present)
    recorded = EtcdLogRecord.FromString(entry.value or b"")
    # The record's own entry came after its index, and each later revision has taken one more.
    least_index = recorded.index + 1 + status.header.revision - entry.revision
    is_short = bool(recorded.index) and 0 < present.index < least_index
    is_restored = is_short or present.cluster_id != recorded.cluster_id
    return LogCheck(is_restored, present.index > 2 * recorded.index, present)
