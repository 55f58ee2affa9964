"""Brings a shard that refused or missed a step up to the step count of the others.

Counts also differ while a step is on its way. So they are only changed while steps are paused.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.instants import Instant
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.instants_pb2 import InstantRequest, TakenSteps
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire import methods
from tensortable_core.wire.write_ids import id_of_batch

# How long a step that another client left half done may go unnoticed.
_PERIOD_SECONDS = 30.0
_MAX_REMEMBERED = 10_000
# A time that is always due.
_AFTER_A_FAILURE = -1.0
# A node may wait three seconds for a step that it lacks.
_COUNT_SECONDS, _LEVEL_SECONDS = 1.0, 5.0


def note_uneven(cluster: Cluster, found: Sequence[ShardMap]) -> None:
    """Has the counts compared before the next step, as one may have reached only some shards."""
    for each in found:
        cluster.steps_due[each.description.uid] = _AFTER_A_FAILURE


def level_if_due(
    cluster: Cluster, found: Sequence[ShardMap], deadline: Deadline, head: WriteBatchRequest | None
) -> None:
    """Compares the counts if it is time to. `head` is that of a batch that is about to be sent."""
    now, times = time.monotonic(), cluster.steps_due
    due = [it for it in found if len(it.shards) > 1 and times.get(it.description.uid, 0) <= now]
    if not due:
        return
    has_failed = any(times.get(it.description.uid) == _AFTER_A_FAILURE for it in due)
    try:
        look = _look(_instant(cluster, due, deadline, _COUNT_SECONDS))
    except TensorTableError:
        # The step itself waits for a shard that is away, and the next one tries this again.
        return
    if len(times) > _MAX_REMEMBERED:
        times.clear()
    times.update(dict.fromkeys((it.description.uid for it in due), now + _PERIOD_SECONDS))
    about_to_send = id_of_batch(head) if head else None

    def level() -> None:
        # Shards know only a writer's latest step, so this client's next would hide its failed one.
        if has_failed or _is_lasting(look, _unhurried(cluster, due), about_to_send):
            _level(_unhurried(cluster, due), about_to_send)

    if any(len(set(counts)) > 1 for counts in look.counts):
        _run_on_a_thread(cluster, due, deadline, level)


class _Look(NamedTuple):
    """What the nodes answer to CountSteps."""

    # For each resource, those of its shards.
    counts: list[list[int]]
    taken: TakenSteps
    has_missed_a_step: bool


def _look(instant: Instant) -> _Look:
    responses = instant.run(methods.COUNT_STEPS)
    return _Look(
        [[origin.steps for origin in shards] for shards in instant.origins(responses)],
        TakenSteps(steps=[step for each in responses for step in each.head.taken.steps]),
        any(each.head.has_missed_a_step for each in responses),
    )


def _is_lasting(first: _Look, instant: Instant, about_to_send: WriteId | None) -> bool:
    """Whether a shard stays behind once the steps that were on their way have had time to come.

    Counts alone cannot tell. A slow shard is always behind, and later steps hide a missed one.
    """
    if _is_retry(first.taken, about_to_send):
        return False
    for request in instant.requests.values():
        request.awaited.CopyFrom(first.taken)
    second = _look(instant)
    pairs = zip(first.counts, second.counts, strict=True)
    return second.has_missed_a_step or any(min(now) < max(before) for before, now in pairs)


def _is_retry(taken: TakenSteps, about_to_send: WriteId | None) -> bool:
    """Whether an earlier attempt at the caller's own step may be the one that some shards lack."""
    return any(step.id == about_to_send for step in taken.steps)


def _run_on_a_thread(
    cluster: Cluster, found: list[ShardMap], deadline: Deadline, level: Callable[[], None]
) -> None:
    """It must outlast a short deadline. Pauses that were left behind would starve every step."""

    def run() -> None:
        try:
            level()
        except TensorTableError:
            note_uneven(cluster, found)
        finally:
            cluster.levelling.release()

    if cluster.levelling.acquire(blocking=False):
        thread = threading.Thread(target=run, name="tensortable-levelling", daemon=True)
        thread.start()
        soon = deadline.within((deadline.at - time.monotonic()) / 2)
        while thread.is_alive() and not soon.has_passed:
            thread.join(0.05)


def _unhurried(cluster: Cluster, found: list[ShardMap]) -> Instant:
    return new_instant(Attempt(cluster, found, None, Deadline(_LEVEL_SECONDS), _LEVEL_SECONDS))


def _instant(
    cluster: Cluster, found: list[ShardMap], deadline: Deadline, seconds: float
) -> Instant:
    """Its calls are tried once, and leave at least half of the time for the step."""
    seconds = min(seconds, (deadline.at - time.monotonic()) / 2)
    return new_instant(Attempt(cluster, found, None, deadline.within(seconds), seconds))


def _level(instant: Instant, about_to_send: WriteId | None) -> None:
    instant.pause()
    is_retry = _is_retry(next(iter(instant.requests.values())).after, about_to_send)
    raise_steps(instant, () if is_retry else list(map(max, count_steps(instant))))


def new_instant(attempt: Attempt) -> Instant:
    return Instant(attempt, InstantRequest(id=secrets.token_bytes(16)))


def count_steps(instant: Instant) -> list[list[int]]:
    """The counts of each resource's shards. After a pause, no step is on its way."""
    return _look(instant).counts


def raise_steps(instant: Instant, counts: Sequence[int] = ()) -> None:
    """Raises each resource's shards to any count given, and ends the pause."""
    for node, request in instant.requests.items():
        request.ClearField("after")
        request.steps[:] = [counts[place] if counts else 0 for place, _ in instant.shards[node]]
    instant.run(methods.RAISE_STEPS)
