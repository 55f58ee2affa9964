"""Scans. Every shard's stream opens at the start, and holds it whatever becomes of its name."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.resumption import Responses, resuming
from tensortable._cluster.splitting import in_order
from tensortable._transport.calls import Call, streamed
from tensortable._transport.deadlines import Deadline
from tensortable._transport.scans import check_checksum, scanned_arrays
from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, FailedPreconditionError, Reason, UnavailableError
from tensortable_core.limits import MIB
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.proto.training_pb2 import Progress
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import scan_checksum
from tensortable_core.wire.settings import settings_from_message


def scan(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    """A call with a reader starts over if a node fails. Any other has given some rows by then."""
    head = call.first_request.head

    def job(attempt: Attempt) -> Any:
        return call.result_of(open_scan(attempt, head, None if call.reader else deadline)[1])

    return cluster.read([head.resource], deadline, job)


def open_scan(
    attempt: Attempt, head: ScanRequest, deadline: Deadline | None = None
) -> tuple[ScanResponse, Responses]:
    """Starts a scan, and returns what every response says of the whole, and the responses.

    Give the call's `deadline` if the responses are taken after the attempt has ended.
    """
    (found,) = attempt.found
    found.check_has_rows()
    node_calls = attempt.on_each_shard(streamed(methods.SCAN, head, None))
    opened = attempt.run(node_calls)
    streams = [attempt.watched(*pair) for pair in zip(node_calls, opened, strict=True)]
    if found.may_fail_over and (head.instant or head.at_one_instant or head.with_state):
        if deadline or head.instant:
            streams = [_ending_the_instant(each, deadline) for each in streams]
    # The rows of a replica whose files are yet to be verified may be damaged.
    elif deadline and found.sharding.replicas > 1 and not head.verifies_files:
        streams = [resuming(attempt, head, deadline, *each) for each in enumerate(streams)]
    return joined(found.spec.kind, streams, with_checksum=head.with_checksum)


def joined(
    kind: Kind, opened: Sequence[Responses], *, with_checksum: bool = False
) -> tuple[ScanResponse, Responses]:
    """Joins the scans of all a resource's shards, in the order of their numbers."""
    firsts = [next(stream) for stream in opened]
    whole = _whole([first.head for first in firsts])
    streams = [chain([first], rest) for first, rest in zip(firsts, opened, strict=True)]
    if kind is Kind.EMBEDDING and len(streams) > 1:
        return whole, _interleaved(streams, whole, with_checksum=with_checksum)
    return whole, _in_turn(streams, whole)


def _ending_the_instant(responses: Responses, deadline: Deadline | None) -> Responses:
    """Has a save whose primary fails start over, as another node is about to take its place."""
    try:
        yield from responses
    except UnavailableError as error:
        if deadline and deadline.has_passed:
            raise
        raise FailedPreconditionError(str(error), Reason.INSTANT_ENDED) from None


def _whole(heads: Sequence[ScanResponse]) -> ScanResponse:
    """The size and progress of the whole resource, from those of its shards."""
    whole = ScanResponse(size=sum(head.size for head in heads), shards=len(heads))
    whole.cursors.extend(cursor for head in heads for cursor in head.cursors)
    if heads[0].HasField("progress"):
        if any(head.progress.settings != heads[0].progress.settings for head in heads):
            raise UnavailableError(
                "its shards have different settings; if a configure was cut short, make it again",
                Reason.CATCHING_UP,
            )
        whole.progress.CopyFrom(max((head.progress for head in heads), key=lambda it: it.steps))
        whole.progress.ClearField("shards")
        whole.progress.waiting = b"".join(head.progress.waiting for head in heads)
    return whole


def _in_turn(streams: Sequence[Responses], whole: ScanResponse) -> Responses:
    """Each shard's responses after those of the one before. Only the first has waiting keys."""
    later = copy.deepcopy(whole)
    if later.progress.waiting:
        later.progress.ClearField("waiting")
    for number, response in enumerate(chain(*streams)):
        checksum, progress = response.head.checksum, response.head.progress
        state: list[Any] = response.repeated("state")
        if state and progress.age != whole.progress.age and _is_scored(progress):
            # A score counts from the age of its own shard.
            state[-2] = state[-2] + (whole.progress.age - progress.age)
        response.head.CopyFrom(later if number else whole)
        response.head.checksum = checksum
        yield response


def _is_scored(progress: Progress) -> bool:
    return settings_from_message(progress.settings).is_scored


class _Shard:
    """One shard's rows, each an embedding's values and then its state, as they come."""

    def __init__(self, responses: Responses, *, with_checksum: bool) -> None:
        self._responses, self._with_checksum = responses, with_checksum
        self._arrays = self._next()
        self.row_bytes = sum(array.nbytes for array in self._arrays) // max(len(self._arrays[0]), 1)

    def _next(self) -> list[Array]:
        response = next(self._responses, None)
        if response is None:
            raise DataLossError("a shard has fewer rows than its share", Reason.DAMAGED)
        if self._with_checksum:
            check_checksum(response)
        return scanned_arrays(response)

    def take(self, count: int) -> list[list[Array]]:
        """For each column, the parts that have its next `count` rows."""
        runs = []
        while count > len(self._arrays[0]):
            runs.append(self._arrays)
            count, self._arrays = count - len(self._arrays[0]), self._next()
        runs.append([array[:count] for array in self._arrays])
        self._arrays = [array[count:] for array in self._arrays]
        return [list(parts) for parts in zip(*runs, strict=True)]


def _interleaved(
    streams: Sequence[Responses], whole: ScanResponse, *, with_checksum: bool
) -> Responses:
    """An embedding's rows in the order of their ids, which takes one from each shard in turn."""
    shards, count = [_Shard(each, with_checksum=with_checksum) for each in streams], len(streams)
    step = count * max(2 * MIB // (count * max(shards[0].row_bytes, 8)), 1)
    for start in range(0, max(whole.size, 1), step):
        rows = min(step, whole.size - start)
        positions = [np.arange(number, rows, count) for number in range(count)]
        taken = [shard.take(len(places)) for shard, places in zip(shards, positions, strict=True)]
        values, *state = (in_order(positions, parts) for parts in zip(*taken, strict=True))
        response = Packet(whole, values=values, state=state).with_new_head()
        response.head.checksum = scan_checksum([values]) if with_checksum else 0
        yield response
