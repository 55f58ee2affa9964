"""A resource's whole contents as a stream, on their way into or out of a backup."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensortable_core.arrays import Array, raw_bytes
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings


@dataclass(frozen=True)
class Dump:
    """Contents that are read a part at a time, so that they may be larger than memory."""

    spec: Spec
    size: int = 0
    progress: Progress = NO_PROGRESS
    # Gives one or more runs of rows, each the stored fields and then the state. Each part of a map
    # is one array, with the next bytes of its encoding. None for a table that awaits its rows.
    parts: Callable[[], Iterator[list[Array]]] | None = None


@dataclass(frozen=True)
class ClusterResource:
    """A resource that a cluster's backup is to have."""

    uid: str
    container: str
    names: list[str]
    spec: Spec
    sharding: Sharding
    # Starts to read all the shards as of one step. The dump's parts can be read once.
    open: Callable[[], Dump]


def joined_bytes(parts: Iterator[list[Array]]) -> bytes:
    """A map's encoding, from the parts of its dump."""
    return b"".join(raw_bytes(part) for (part,) in parts if not isinstance(part, Strings))
