"""The parts of an open load, which wait on disk or in memory for its commit."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from tensortable_core import limits
from tensortable_core.errors import InvalidArgumentError, Reason, ResourceExhaustedError
from tensortable_core.shared_errors import load_ended
from tensortable_core.spec import Spec
from tensortable_core.wire.codec import size_of
from tensortable_core.wire.fields import Pieces
from tensortable_server import work
from tensortable_server.memory import Account, MemoryBudget
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.spools import MemorySpool, Spool

# The memory that each part, and each of its messages, takes in Python objects.
_PART_BYTES = limits.KIB
_MESSAGE_BYTES = 256


@dataclass
class _Part:
    """One upload's messages, and the memory that they take."""

    spool: Spool
    memory: Account
    rows: int = 0

    async def drop(self) -> None:
        self.memory.correct_to(0)
        await work.in_thread(self.spool.close)


class LoadParts:
    """Keeps each whole upload under its id, as the messages that it came in."""

    def __init__(self, spec: Spec, budget: MemoryBudget, files: ResourceFiles | None) -> None:
        self.spec, self._budget, self._files = spec, budget, files
        self._parts: dict[int, _Part] = {}
        self.is_open = True

    async def add(self, part_id: int, messages: AsyncIterator[tuple[int, Pieces]]) -> None:
        """Keeps the messages, each given with its number of rows, unless they are cut short."""
        part = _Part(self._files.spool() if self._files else MemorySpool(), Account(self._budget))
        try:
            part.memory.reserve(_PART_BYTES)
            async for rows, pieces in messages:
                self._check_has_room()
                part.memory.reserve(_MESSAGE_BYTES + (0 if self._files else size_of(pieces)))
                await work.in_thread(partial(part.spool.append, pieces))
                part.rows += rows
            self._check_has_room()
            self._parts.setdefault(part_id, part)
        finally:
            if self._parts.get(part_id) is not part:
                await part.drop()

    def _check_has_room(self) -> None:
        if not self.is_open:
            raise load_ended()
        if len(self._parts) >= limits.MAX_LOAD_PARTS:
            raise ResourceExhaustedError(
                f"a load has at most {limits.MAX_LOAD_PARTS:,} parts; write larger ones",
                Reason.OVER_LIMIT,
            )

    def row_counts(self, part_ids: Sequence[int]) -> list[int]:
        """The rows in each of these parts. It raises unless all are here, and distinct."""
        seen: set[int] = set()
        for number, part_id in enumerate(part_ids):
            if part_id in seen or part_id not in self._parts:
                problem = "is listed twice" if part_id in seen else "was not written to this load"
                raise InvalidArgumentError(f"part {number} {problem}", Reason.BAD_ARGUMENT)
            seen.add(part_id)
        return [self._parts[part_id].rows for part_id in part_ids]

    async def drain(self, part_ids: Sequence[int]) -> AsyncGenerator[bytes, None]:
        """Yields these parts' messages. Each part is dropped once read, to leave room for rows."""
        for part_id in self._parts.keys() - set(part_ids):
            await self._parts.pop(part_id).drop()
        for part_id in part_ids:
            messages = self._parts[part_id].spool.drain()
            while (message := await work.in_thread(partial(next, messages, None))) is not None:
                if not self._files:
                    self._parts[part_id].memory.reserve(-len(message))
                yield message
            await self._parts.pop(part_id).drop()

    def close(self) -> None:
        """Frees the parts' memory. Their files go with the folder that they are in."""
        self.is_open = False
        while self._parts:
            self._parts.popitem()[1].memory.correct_to(0)
