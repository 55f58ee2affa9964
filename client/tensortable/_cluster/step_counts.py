"""Brings a shard that refused or missed a step up to the step count of the others.

Counts also differ while a step is on its way. So they are only changed while steps are paused.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Sequence

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.instants import Instant
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.instants_pb2 import InstantRequest
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire import methods
from tensortable_core.wire.write_ids import id_of_batch

# How long a step that another client left half done may go unnoticed.
_PERIOD_SECONDS = 30.0
_MAX_REMEMBERED = 10_000
# A node may wait three seconds for a step that it lacks.
_COUNT_SECONDS, _LEVEL_SECONDS = 1.0, 5.0


def note_uneven(cluster: Cluster, found: Sequence[ShardMap]) -> None:
    """Has the counts compared before the next step, as one may have reached only some shards."""
    for each in found:
        cluster.steps_due.pop(each.description.uid, None)


def level_if_due(
    cluster: Cluster, found: Sequence[ShardMap], deadline: Deadline, head: WriteBatchRequest | None
) -> None:
    """Compares the counts if it is time to. `head` is that of a batch that is about to be sent."""
    now, times = time.monotonic(), cluster.steps_due
    due = [it for it in found if len(it.shards) > 1 and times.get(it.description.uid, 0) <= now]
    if not due:
        return
    try:
        if any(
            len(set(counts)) > 1
            for counts in count_steps(_instant(cluster, due, deadline, _COUNT_SECONDS))
        ):
            _level_on_a_thread(cluster, due, deadline, id_of_batch(head) if head else None)
    except TensorTableError:
        # The step itself waits for a shard that is away, and the next one tries this again.
        return
    if len(times) > _MAX_REMEMBERED:
        times.clear()
    times.update(dict.fromkeys((it.description.uid for it in due), now + _PERIOD_SECONDS))


def _level_on_a_thread(
    cluster: Cluster, found: list[ShardMap], deadline: Deadline, about_to_send: WriteId | None
) -> None:
    """It must outlast a short deadline. Pauses that were left behind would starve every step."""

    def level() -> None:
        try:
            attempt = Attempt(cluster, found, None, Deadline(_LEVEL_SECONDS), _LEVEL_SECONDS)
            _level(new_instant(attempt), about_to_send)
        except TensorTableError:
            note_uneven(cluster, found)
        finally:
            cluster.levelling.release()

    if cluster.levelling.acquire(blocking=False):
        thread = threading.Thread(target=level, name="tensortable-levelling", daemon=True)
        thread.start()
        soon = deadline.within((deadline.at - time.monotonic()) / 2)
        while thread.is_alive() and not soon.has_passed:
            thread.join(0.05)


def _instant(
    cluster: Cluster, found: list[ShardMap], deadline: Deadline, seconds: float
) -> Instant:
    """Its calls are tried once, and leave at least half of the time for the step."""
    seconds = min(seconds, (deadline.at - time.monotonic()) / 2)
    return new_instant(Attempt(cluster, found, None, deadline.within(seconds), seconds))


def _level(instant: Instant, about_to_send: WriteId | None) -> None:
    instant.pause()
    taken = next(iter(instant.requests.values())).after.steps
    # An earlier attempt at the caller's own step may be the one that some shards lack.
    is_retry = any(step.id == about_to_send for step in taken)
    raise_steps(instant, () if is_retry else list(map(max, count_steps(instant))))


def new_instant(attempt: Attempt) -> Instant:
    return Instant(attempt, InstantRequest(id=secrets.token_bytes(16)))


def count_steps(instant: Instant) -> list[list[int]]:
    """The counts of each resource's shards. After a pause, no step is on its way."""
    origins = instant.origins(instant.run(methods.COUNT_STEPS))
    return [[origin.steps for origin in shards] for shards in origins]


def raise_steps(instant: Instant, counts: Sequence[int] = ()) -> None:
    """Raises each resource's shards to any count given, and ends the pause."""
    for node, request in instant.requests.items():
        request.ClearField("after")
        request.steps[:] = [counts[place] if counts else 0 for place, _ in instant.shards[node]]
    instant.run(methods.RAISE_STEPS)
