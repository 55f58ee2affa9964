"""Runs reads on the event loop. Whatever would block it goes to the client's threads.

That is opening a connection, gRPC, a cluster, a retry, and a read so large that converting its
keys or its answer would take long.
"""

from __future__ import annotations

import asyncio
import math
import threading
import traceback
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensortable._operations import reads
from tensortable._operations.previous import Previous
from tensortable._operations.reads import ReadStep
from tensortable._session import Connection, Context, Session, needs_span
from tensortable._tracing import span_of_steps
from tensortable._transport.background import MAX_THREADS
from tensortable._transport.pool import Exchange
from tensortable._transport.retries import Attempts, TunnelError
from tensortable.aio._bridge import continue_in_thread
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.limits import MIB

_MAX_KEYS = 1 << 17
_MAX_ANSWER_BYTES = 32 * MIB


class _Turns(threading.local):
    """Limits each client's reads at once. A semaphore belongs to one loop, and so to one thread."""

    def __init__(self) -> None:
        self._loop: object = None
        self._semaphores: weakref.WeakKeyDictionary[Connection, asyncio.Semaphore]

    def of(self, connection: Connection) -> asyncio.Semaphore:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._semaphores = loop, weakref.WeakKeyDictionary()
        if (semaphore := self._semaphores.get(connection)) is None:
            semaphore = self._semaphores[connection] = asyncio.Semaphore(MAX_THREADS)
        return semaphore


_turns = _Turns()


async def run(
    session: Session, context: Context, steps: Sequence[ReadStep], *, is_batch: bool
) -> list[Any]:
    """Each step's result, as from the blocking client."""
    if needs_span():
        with span_of_steps(context, steps):
            return await run(session, context, steps, is_batch=is_batch)
    turns = _turns.of(context.connection)
    if turns.locked():
        await _wait_for_turn(turns, context)
    else:
        await turns.acquire()
    try:
        if (results := await _try_on_loop(context, steps, is_batch)) is not None:
            return results
        job = partial(reads.run, context, steps, is_batch=is_batch)
        return await continue_in_thread(session, job, context.deadline)
    finally:
        turns.release()


async def _wait_for_turn(turns: asyncio.Semaphore, context: Context) -> None:
    seconds = context.deadline.timeout
    try:
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await turns.acquire()
    except TimeoutError:
        raise DeadlineExceededError(
            f"the call to {context.connection.tunnels.address} was not sent within {seconds:g} s, "
            f"as it waited for one of the client's {MAX_THREADS} other reads",
            Reason.TIMED_OUT,
        ) from None


async def _try_on_loop(
    context: Context, steps: Sequence[ReadStep], is_batch: bool
) -> list[Any] | None:
    """Makes one attempt on an open direct connection. None leaves the reads to a thread."""
    tunnels, deadline = context.connection.tunnels, context.deadline
    if deadline.has_passed or not (tunnel := tunnels.take_direct()):
        return None
    bound = None
    try:
        bound = _bound_if_small(steps, context.strict)
    finally:
        if not bound:
            tunnels.give_back(tunnel)
    if not bound:
        return None
    call = reads.call_for(bound, None, is_batch)
    try:
        results: list[Any] = await Exchange(tunnels, tunnel, call).run_awaited(deadline)
    except (TunnelError, UnavailableError) as error:
        tunnels.check_open()
        if deadline.has_passed:
            raise Attempts(call, deadline, tunnels.address, wait=False).failure_for(error) from None
        return None
    except TensorTableError as error:
        if error.reason in reads.STALE_TARGET:
            return None
        # As in Connection.call.
        traceback.clear_frames(error.__traceback__)
        raise
    return results


def _bound_if_small(steps: Sequence[ReadStep], strict: bool) -> list[reads.Bound] | None:
    """The steps with their arrays converted, unless they are large or one is refused."""
    bound: list[reads.Bound] = []
    keys = nbytes = 0
    for target, operation, options, arrays, out in steps:
        keys += 0 if type(arrays[0]) is Previous else key_count(arrays[0])
        if keys > _MAX_KEYS or target.is_closed:
            return None
        try:
            step = reads.bind(target.resolved, operation, options, arrays, out, strict, bound)
        except TensorTableError:
            # The arguments may suit what the name means now, which takes a call to learn.
            return None
        bound.append(step)
        nbytes += (count := math.prod(step.key_shape)) * target.resolved.spec.row_bytes
        keys += count if step.link else 0
    return bound if keys <= _MAX_KEYS and nbytes <= _MAX_ANSWER_BYTES else None


def key_count(keys: Any) -> int:
    """About how many keys there are, without converting them."""
    if type(keys) is list and keys and type(keys[0]) in (int, str):
        return len(keys)
    try:
        if hasattr(keys, "shape"):
            return int(math.prod(keys.shape))
        if isinstance(keys, Mapping):
            return sum(map(key_count, keys.values()))
        if isinstance(keys, list | tuple):
            return len(keys) and len(keys) * key_count(keys[0])
        return len(keys) if hasattr(keys, "__len__") and not isinstance(keys, str | bytes) else 1
    except (TypeError, ValueError, RecursionError):
        # A ragged or lazy array has no known size, so a thread converts it or refuses it.
        return _MAX_KEYS + 1
