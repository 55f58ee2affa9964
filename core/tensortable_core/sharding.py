"""Which shard a row belongs to. Stored shards rely on it, so version 1 can never change."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from tensortable_core.arrays import Array, Indices
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.kernels.shard_hash import shard_tags, shards_of_tags
from tensortable_core.limits import MAX_REPLICAS, MAX_SHARDS
from tensortable_core.settings import Settings
from tensortable_core.spec import Kind, Spec

SHARD_HASH_VERSION = 1


def shards_of_keys(keys: Array, count: int) -> Indices:
    """Returns the shard of each of a table's flat keys."""
    return shards_of_tags(shard_tags(keys), count)


def grouped_by_shard(shards: Indices, count: int) -> tuple[Indices, list[slice]]:
    """The positions, sorted by shard, and each shard's span of them.

    Each shard's positions stay in order, so a repeated key's last row wins.
    """
    # Sorting bytes takes one pass.
    order = shards.astype(np.uint8).argsort(kind="stable")
    stops = [*accumulate(np.bincount(shards, minlength=count).tolist())]
    return order, [*map(slice, [0, *stops], stops)]


def check_shares(max_rows: int, sizes: Indices) -> None:
    """Raises unless shards of these sizes can each keep all their rows within `max_rows`."""
    count, most = len(sizes), int(sizes.max())
    if most > (share := max_rows // count):
        raise FailedPreconditionError(
            f"rows would be evicted, as each of {count} shards keeps {share:,} under "
            f"max_rows={max_rows:,}, and one would get {most:,}; first raise max_rows to at least "
            f"{most * count:,}, or keep the count of shards that the rows had",
            Reason.SHARDED,
        )


def uid_tag(uid: str) -> int:
    """The number by which a batch names a resource that it writes on other nodes too."""
    return int(uid[:16], 16)


@dataclass(frozen=True)
class Sharding:
    """A resource's numbers of shards and of replicas."""

    shards: int = 1
    replicas: int = 1
    # Whether nothing has chosen the count of replicas, so that the node's default applies.
    takes_default_replicas: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        counts = (("shards", self.shards, MAX_SHARDS), ("replicas", self.replicas, MAX_REPLICAS))
        for what, count, most in counts:
            if not 1 <= count <= most:
                raise InvalidArgumentError(
                    f"{what} must be from 1 to {most}; got {count}", Reason.BAD_ARGUMENT
                )

    def in_place_of(self, found: Sharding) -> Sharding:
        """These counts, to compare with a resource's. Any count of replicas suits the default."""
        return Sharding(self.shards, found.replicas) if self.takes_default_replicas else self

    def check(self, spec: Spec) -> None:
        """Raises if a resource of this specification cannot have these shards and replicas."""
        if self.shards > 1 and spec.kind is Kind.MAP:
            raise InvalidArgumentError("a map has one shard", Reason.BAD_ARGUMENT)
        self.check_settings(spec.settings)

    def check_settings(self, settings: Settings) -> None:
        if settings.max_rows is not None and settings.max_rows < self.shards:
            raise FailedPreconditionError(
                f"max_rows is divided among the shards, so with {self.shards} it must be at least "
                f"{self.shards}; got {settings.max_rows}",
                Reason.SHARDED,
            )

    def __str__(self) -> str:
        return f"shards={self.shards} and replicas={self.replicas}"
