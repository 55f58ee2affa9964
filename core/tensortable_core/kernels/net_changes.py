"""What a run of changes comes to: each key's last row, or its removal."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensortable_core.arrays import Array, Mask
from tensortable_core.fields import Field
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.pending import joined
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import MIB

_LEAST_PENDING_BYTES = 32 * MIB
# What Python takes for each array beyond its bytes.
_ARRAY_OVERHEAD = 128


class NetChanges:
    """Gathers changes in order, in memory that follows the count of distinct keys."""

    def __init__(self, key: Field, others: Sequence[Field]) -> None:
        """`others` are the fields of the values, and of any state."""
        self._key, self._others = key, others
        # Each run has the keys, the other arrays, and whether each key is removed.
        self._runs: list[list[Array]] = []
        self._merged_bytes = self._pending_bytes = 0

    def add(self, change: Change) -> None:
        if change.evicted is not None:
            self._remove(change.evicted)
        if change.values:
            arrays = [change.keys, *change.values, *change.state]
            self.add_rows(arrays, np.zeros(len(change.keys), np.bool_))
        else:
            self._remove(change.keys)

    def _remove(self, keys: Array) -> None:
        blanks = [field.zeros(keys.shape) for field in self._others]
        self.add_rows([keys, *blanks], np.ones(len(keys), np.bool_))

    def add_rows(self, arrays: Sequence[Array], is_removed: Mask) -> None:
        """Adds the keys and the other arrays. The row of a removed key counts for nothing."""
        self._runs.append(run := [*arrays, is_removed])
        self._pending_bytes += sum(array.nbytes + _ARRAY_OVERHEAD for array in run)
        if self._pending_bytes > max(self._merged_bytes, _LEAST_PENDING_BYTES):
            self.result()

    def result(self) -> tuple[list[Array], Mask]:
        """The distinct keys with the other arrays, and whether each key is removed."""
        if not self._runs:
            self._remove(self._key.zeros((0,)))
        columns = list(zip(*self._runs, strict=True))
        kept = KeyBatch(joined(columns[0]), np.uint64(0)).distinct()
        run = [array if kept is None else take_rows(array, kept) for array in map(joined, columns)]
        self._runs, self._pending_bytes = [run], 0
        self._merged_bytes = sum(array.nbytes for array in run)
        return run[:-1], np.asarray(run[-1])
