"""Keys with their repeats taken out. Strings are held as bytes, so "a" and b"a" are one key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tensortable.adapters import to_keys
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings


@dataclass(frozen=True)
class Keys:
    """The keys as given are `distinct[positions]`."""

    distinct: Numbers
    positions: Numbers

    @staticmethod
    def of(given: Any, dtype: DType, *, strict: bool) -> Keys:
        array = to_keys(given.cpu() if torch.is_tensor(given) else given, dtype, strict=strict)
        flat = as_objects(array.to_bytes()) if isinstance(array, Strings) else array.reshape(-1)
        keys = Keys.joined([flat])
        return Keys(keys.distinct, keys.positions.reshape(array.shape))

    @staticmethod
    def joined(parts: Sequence[Numbers]) -> Keys:
        """The keys of several flat arrays of one dtype, laid end to end."""
        # Mixed integers could otherwise meet as floats.
        flat = np.concatenate(parts, casting="no")
        if not flat.dtype.hasobject:
            return _of_integers(flat)
        seen: dict[bytes, int] = {}
        positions = [seen.setdefault(key, len(seen)) for key in flat.tolist()]
        return Keys(as_objects(list(seen)), np.array(positions, np.int64))

    def without(self, padding: Numbers) -> Keys:
        """These keys without the one in `padding`. It gets position 0, and the rest start at 1."""
        is_kept = self.distinct != padding
        renumbered = np.cumsum(is_kept) * is_kept
        return Keys(self.distinct[is_kept], np.asarray(renumbered[self.positions]))


def _of_integers(flat: Numbers) -> Keys:
    """As np.unique gives them. Ids from a narrow range are marked, which is quicker than a sort."""
    if not len(flat) or int(flat.max()) - int(least := flat.min()) > 4 * len(flat):
        return Keys(*np.unique(flat, return_inverse=True))
    places = (flat - least).astype(np.intp, copy=False)
    is_used = np.bincount(places) > 0
    distinct = np.flatnonzero(is_used).astype(flat.dtype) + least
    return Keys(distinct, (np.cumsum(is_used) - 1)[places])


def as_objects(items: list[bytes]) -> Numbers:
    return np.array(items, object)
