"""TensorFlow's out-of-vocabulary buckets."""

from __future__ import annotations

from typing import Any

import farmhash
import numpy as np

from tensortable_core.arrays import Array, Numbers
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.table import TableContents
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings


class Buckets:
    """Gives a missing key one of `count` ids, which begin at `start` or at the table's size."""

    def __init__(self, spec: Spec, count: int, start: int | None) -> None:
        field = spec.fields[0]
        if spec.mutable or spec.is_record or field.shape or not field.dtype.is_integer:
            raise InvalidArgumentError(
                f"OOV buckets need a static table of scalar integers; this is a {spec}",
                Reason.BAD_ARGUMENT,
            )
        self._dtype, self._count, self._start = field.dtype, count, start

    def check(self, table: TableContents) -> None:
        """Refuses buckets whose ids do not fit in the table's dtype, or are in the table."""
        start, count = table.size if self._start is None else self._start, self._count
        if start < 0 or start + count - 1 > np.iinfo(self._dtype.numpy).max:
            raise InvalidArgumentError(
                f"{count:,} OOV buckets from the id {start:,} do not fit in {self._dtype}",
                Reason.BAD_VALUE,
            )
        if (taken := table.least_value_from(start)) is not None and taken < start + count:
            raise InvalidArgumentError(
                f"OOV buckets from the id {start:,} would give unknown keys the id {taken:,}, "
                "which a key in the table has; give OovBuckets a start past its largest id",
                Reason.BAD_VALUE,
            )

    def ids_of(self, keys: Array, table_size: int) -> Numbers:
        # FarmHash has no batch call, so each key costs one call into C.
        spellings: list[Any] = (
            keys.to_bytes() if isinstance(keys, Strings) else keys.astype("S20").tolist()
        )
        hashes = np.fromiter(map(farmhash.fingerprint64, spellings), np.uint64, len(spellings))
        start = table_size if self._start is None else self._start
        return hashes % np.uint64(self._count) + np.uint64(start)
