"""Gathers the batches that the ranks of a training job send for one step (see Rank)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
    quoted,
)
from tensortable_core.limits import MAX_RANKS, MAX_WRITER_BYTES
from tensortable_core.proto.batches_pb2 import Rank

Part = TypeVar("Part")

# The server cannot tell that a waiting client has left, so a live one has to send its batch again.
_WAIT_SECONDS = 5.0


@dataclass
class _Step(Generic[Part]):
    """The ranks' parts so far, and the error or None that the step ends with."""

    parts: dict[int, Part] = field(default_factory=dict)
    outcome: asyncio.Future[TensorTableError | None] = field(default_factory=asyncio.Future)


class Rendezvous(Generic[Part]):
    """The steps that some ranks have sent their parts of, and that wait for the others."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, _Step[Part]] = {}

    async def meet(
        self,
        rank: Rank,
        written: Hashable,
        part: Part,
        commit: Callable[[list[Part]], Awaitable[None]],
    ) -> None:
        """The last rank to come commits all the parts, and each rank returns or raises with it.

        Ranks meet only if their `written` are equal.
        """
        key = (rank.group, rank.sequence, rank.count, written)
        step = self._waiting.setdefault(key, _Step())
        step.parts[rank.number] = part
        if len(step.parts) == rank.count:
            del self._waiting[key]
            await _commit(step, commit)
            return
        await asyncio.wait([step.outcome], timeout=_WAIT_SECONDS)
        if len(step.parts) < rank.count:
            absent = [number for number in range(rank.count) if number not in step.parts]
            # A retry may have taken the place of this attempt.
            if step.parts.get(rank.number) is part:
                del step.parts[rank.number]
                if not step.parts:
                    del self._waiting[key]
            raise UnavailableError(
                f"the ranks {quoted(absent)} of {rank.count} have not sent their gradients for the "
                "same resources",
                Reason.WAITING_FOR_RANKS,
            )
        if error := await step.outcome:
            raise error_from_status(error.code, str(error), error.reason)


async def _commit(step: _Step[Part], commit: Callable[[list[Part]], Awaitable[None]]) -> None:
    outcome: TensorTableError | None = TensorTableError("the server hit a bug", Reason.INTERNAL)
    try:
        await commit([step.parts[number] for number in sorted(step.parts)])
        outcome = None
    except TensorTableError as error:
        # A copy has no traceback, which would keep the gradients alive.
        outcome = error_from_status(error.code, str(error), error.reason)
        raise
    finally:
        step.outcome.set_result(outcome)


def check_rank(rank: Rank) -> None:
    if not 0 < len(rank.group) <= MAX_WRITER_BYTES:
        problem = f"a rank's group must have 1 to {MAX_WRITER_BYTES} bytes"
    elif not rank.number < rank.count <= MAX_RANKS:
        problem = f"a group has 1 to {MAX_RANKS} ranks; got rank {rank.number} of {rank.count}"
    else:
        return
    raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
