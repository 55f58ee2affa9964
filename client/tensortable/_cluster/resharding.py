"""The calls that give a resource new shards: `reshard`, and `assign` on a table of several."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.creation import as_new_table
from tensortable._cluster.delivery import start_over
from tensortable._cluster.descriptions import counted, shard_sizes
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.scans import open_scan
from tensortable._cluster.successors import (
    OutdatedError,
    Responses,
    Successor,
    key_column_of,
    successor_of,
)
from tensortable._cluster.writes import prepare_write
from tensortable._errors import NO_ANSWER, about
from tensortable._transport import uploads
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline
from tensortable._transport.scans import scanned_arrays
from tensortable_core.arrays import Array, flatten
from tensortable_core.errors import FailedPreconditionError, Reason, UnavailableError
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.net_changes import NetChanges
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.proto.resource_pb2 import Description, Destination, Done
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.proto.tables_pb2 import RemoveRequest
from tensortable_core.proto.training_pb2 import Progress
from tensortable_core.sharding import Sharding, check_shares, shards_of_keys
from tensortable_core.spec import ROW_KINDS, Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message, settings_from_message

# How often the new shards are made afresh, and how often the old ones are fenced for each set.
_MOST_ATTEMPTS = 5
_LOST_FENCE = "the last writes were not copied within the time of a fence"


def reshard(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    head = call.first_request.head
    (old,) = cluster.resolver.resolve([head.resource], deadline, afresh=True)
    with about(old.label):
        old.spec.check_kind(*ROW_KINDS)
        Sharding(head.shard_count, old.sharding.replicas).check(old.spec)
    old.check_has_rows()
    job = partial(_reshard, cluster, head.shard_count, deadline)
    try:
        _until_swapped(cluster, old, job, deadline)
    except FailedPreconditionError as error:
        if error.reason != Reason.SHARDED:
            raise
        raise error.about(f"{old.label} is as it was") from None
    deadline.renew()
    return Packet(cluster.read([old.by_uid], deadline, counted))


def assign(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Done]:
    """A single shard replaces its own rows. Several are replaced together."""

    def prepare(found: list[ShardMap]) -> Callable[[], Any]:
        (old,) = found
        if len(old.shards) <= 1:
            return prepare_write(cluster, call, deadline, found)
        with about(old.label):
            old.spec.check_kind(Kind.TABLE)
            old.spec.check_mutable()
        return partial(send, old)

    def send(remembered: ShardMap) -> Packet[Done]:
        # No shard checks the name, so it is looked up now.
        if cluster.newer([remembered], [ref], deadline):
            raise start_over()
        _until_swapped(cluster, remembered, partial(_assign, cluster, call, deadline), deadline)
        return Packet(Done())

    ref = call.first_request.head.table
    done: Packet[Done] = cluster.write([ref], deadline, prepare)
    return done


def _until_swapped(
    cluster: Cluster, named: ShardMap, job: Callable[[ShardMap], None], deadline: Deadline
) -> None:
    """Runs the job on the resource's present layout, and again if it could not follow a change."""
    for _ in range(_MOST_ATTEMPTS):
        deadline.renew()
        (old,) = cluster.resolver.resolve([named.by_uid], deadline, afresh=True)
        old.label = named.label
        try:
            return job(old)
        except OutdatedError as error:
            cause = str(error)
    raise UnavailableError(
        f"{named.label} is as it was: its new shards could not take over in {_MOST_ATTEMPTS} "
        f"attempts, and in the last, {cause}",
        Reason.RESHARDING,
    )


def _assign(cluster: Cluster, call: Call[Any], deadline: Deadline, old: ShardMap) -> None:
    settings = cluster.read_at([old], deadline, counted).progress.settings
    requests = partial(as_new_table, old, call, Progress(settings=settings))
    rows: Call[Any] = Call(methods.CREATE_TABLE, requests, only_response)
    # Each shard has other write ids, and this one holds through any change of the shards.
    write_id = cluster.write_id_for(old, -1, 0)

    def read_rest(fenced: ShardMap) -> Responses:
        return new.read_old([None] * len(old.shards), fenced)

    with about(old.label), successor_of(cluster, old, len(old.shards), rows, deadline) as new:
        for _ in range(_MOST_ATTEMPTS):
            if new.take_over(settings, read_rest, is_a_copy=False, write_id=write_id):
                return
    raise OutdatedError(_LOST_FENCE)


def _reshard(cluster: Cluster, shards: int, deadline: Deadline, old: ShardMap) -> None:
    if len(old.shards) == shards:
        return None
    whole, spec = ScanResponse(), old.spec

    def requests() -> Iterator[Packet[Any]]:
        head = ScanRequest(large_parts=True, accepts_packed=True, accepts_quantized=True)
        head.at_one_instant = head.with_state = head.with_cursor = spec.mutable
        first, responses = cluster.read_at([old], deadline, partial(scan, head))
        whole.CopyFrom(first)
        progress = replace(progress_from_message(first.progress), waiting=b"")
        Sharding(shards).check_settings(progress.settings)
        parts = partial(map, scanned_arrays, responses)
        resumed = progress if spec.mutable else None
        try:
            yield from uploads.create(Destination(), spec, parts, progress=resumed).requests()
        except NO_ANSWER as error:
            raise OutdatedError(str(error)) from None

    def scan(head: ScanRequest, attempt: Attempt) -> Any:
        if attempt.found[0].generation != old.generation:
            raise OutdatedError("another call gave it new shards")
        return open_scan(attempt, head)

    method = methods.CREATE_TABLE if spec.kind is Kind.TABLE else methods.CREATE_EMBEDDING
    with successor_of(cluster, old, shards, Call(method, requests, only_response), deadline) as new:
        if not spec.mutable:
            return new.swap(old)
        follower = _Follower(new, whole)
        for _ in range(_MOST_ATTEMPTS):
            follower.catch_up()
            if new.take_over(whole.progress.settings, follower.catch_up, is_a_copy=True):
                return None
    raise OutdatedError(_LOST_FENCE)


class _Follower:
    """Brings the writes that the old shards took after their scan to the new shards."""

    def __init__(self, new: Successor, scanned: ScanResponse) -> None:
        self._new, self._old = new, new.old
        self._cursors = list(scanned.cursors)
        self._settings = settings_from_message(scanned.progress.settings)

    def catch_up(self, fenced: ShardMap | None = None) -> Responses:
        """Copies until a round reaches the end of every feed, and gives that round's responses."""
        least, gained_at = math.inf, 0.0
        while True:
            responses = self._new.read_old(self._cursors, fenced)
            self._apply(responses)
            self._cursors = [each.head.cursor for each in responses]
            behind = sum(it.head.latest.position - it.head.cursor.position for it in responses)
            if not behind:
                return responses
            if behind < least:
                least, gained_at = behind, time.monotonic()
            elif time.monotonic() - gained_at > self._new.deadline.timeout:
                raise UnavailableError(
                    f"{self._old.label} is as it was: it is written faster than this client can "
                    "copy the writes to its new shards",
                    Reason.RESHARDING,
                )

    def _apply(self, responses: Responses) -> None:
        spec, settings = self._old.spec, self._settings
        net = NetChanges(key_column_of(self._old), (*spec.fields, *spec.state_fields(settings)))
        for shard, response in enumerate(responses):
            if response.head.reset:
                raise OutdatedError("its rows were replaced, or its feed no longer had every write")
            for record in response.children["records"]:
                for change in self._changes(shard, record):
                    net.add(change)
        arrays: Any
        arrays, is_removed = net.result()
        # The keys that are about to be stored go too, so that each is counted once under max_rows.
        if len(removed := np.flatnonzero(is_removed | bool(settings.max_rows))):
            self._new.write(
                methods.REMOVE, Packet(RemoveRequest(), keys=take_rows(arrays[0], removed))
            )
        if len(stored := np.flatnonzero(~is_removed)):
            if settings.max_rows:
                self._check_room(settings.max_rows, take_rows(arrays[0], stored))
            if settings.is_timed:
                stored = stored[arrays[-1][stored].argsort(kind="stable")]
            self._new.transfer([take_rows(array, stored) for array in arrays])

    def _check_room(self, max_rows: int, keys: Array) -> None:
        """Raises if a new shard would evict a row to store these keys, which it does not have."""
        new = self._new
        sizes = new.cluster.read([new.ref], new.deadline, shard_sizes)
        added = np.bincount(shards_of_keys(keys, len(sizes)), minlength=len(sizes))
        check_shares(max_rows, added + sizes)

    def _changes(self, shard: int, record: Packet[JournalRecord]) -> Iterator[Change]:
        progress = record.head.progress
        if (
            record.head.HasField("progress")
            and settings_from_message(progress.settings) != self._settings
        ):
            raise OutdatedError("its settings changed")
        for keys in (*record.repeated("expired"), *record.repeated("evicted")):
            yield Change(keys, [])
        ids: Any = flatten(record.required("keys"))
        if self._old.spec.kind is Kind.EMBEDDING:
            ids = ids.astype(np.int64) * len(self._cursors) + shard
        state: list[Any] = [*record.repeated("state")]
        if state and self._settings.is_scored:
            state[-2] = state[-2] - progress.age
        yield Change(ids, record.repeated("values"), state)
