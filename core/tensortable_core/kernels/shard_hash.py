"""The hash that picks a key's shard. Stored shards rely on it, so it can never change."""

from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Indices
from tensortable_core.kernels.index import Tags
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.limits import MAX_SHARDS

# These are arrays, because numpy would turn a scalar into one at each use.
_SEED: Any = np.array(0x5348415244494E47, np.uint64)
_HALF = np.array(32, np.uint64)
_COUNTS = [np.array(count, np.uint64) for count in range(MAX_SHARDS + 1)]


def shard_tags(keys: Array) -> Tags:
    """The hash of each flat key, whose first 32 bits pick its shard."""
    return KeyBatch(keys, _SEED).tags


def shards_of_tags(tags: Tags, count: int) -> Indices:
    """Turns the hashes into their shards, in place."""
    tags >>= _HALF
    tags *= _COUNTS[count]
    tags >>= _HALF
    return tags.view(np.int64)
