"""All that the protocol needs of the world. A call that fails raises a TensorTableError."""

from __future__ import annotations

from collections.abc import Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from tensortable_server.replication.messages import (
    Beat,
    Records,
    ReplicaSet,
    Reply,
    Request,
    ShardId,
    Snapshot,
)
from tensortable_server.storage.timeline import Timeline


class Clock(Protocol):
    """A monotonic clock, in seconds."""

    def now(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...


class Peers(Protocol):
    """The other nodes. A request may be lost, late or repeated."""

    async def send(self, node: str, request: Request, timeout: float) -> Reply: ...

    async def beat(self, node: str, beats: Sequence[Beat], timeout: float) -> Sequence[int]:
        """Gives what Host.answer_beats() does on that node."""


class Arbiter(Protocol):
    """The store of replica sets."""

    @property
    def is_usable(self) -> bool: ...

    async def swap(self, shard: ShardId, old: ReplicaSet, new: ReplicaSet) -> ReplicaSet | None:
        """Stores `new` at the next revision and gives it, or gives None if `old` is not current.

        After an error, the swap may have been made, or may yet be.
        """

    async def report(self, shard: ShardId, node: str, problem: str, *, answers: bool) -> None:
        """Says that a follower keeps failing to catch up, so that another may take its place."""


class Log(Protocol):
    """This node's replica of one shard. Only the holder of its turn changes it."""

    @property
    def timeline(self) -> Timeline | None:
        """Its history, or None if it is missing or damaged."""

    @property
    def is_writable(self) -> bool: ...

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Shuts out every other change, the primary's own writes included."""

    async def lead(self, epoch: int) -> None:
        """Gets ready to serve, and to write under this epoch. It takes the turn itself."""

    async def read(self, after: int) -> Records | None:
        """Some records from the position after this one, or None if that one is not kept."""

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        """Its contents at one instant. It takes the turn itself, but only to begin."""

    async def append(self, records: Records) -> None:
        """Syncs and applies the records."""

    async def install(self, snapshot: Snapshot) -> None:
        """Replaces all the contents, or else changes nothing."""

    async def cut(self, position: int) -> None:
        """Drops the records after the position, if it can."""


class Tasks(Protocol):
    """Runs coroutines in the background, until the node stops."""

    def start(self, job: Coroutine[Any, Any, None]) -> Task: ...


class Task(Protocol):
    """A coroutine that has been started."""

    def cancel(self) -> object: ...

    def done(self) -> bool: ...


def is_running(task: Task | None) -> bool:
    return task is not None and not task.done()


@dataclass(frozen=True)
class World:
    """One node's id and surroundings."""

    node: str
    clock: Clock
    peers: Peers
    arbiter: Arbiter
    tasks: Tasks
