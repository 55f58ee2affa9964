"""The usual find and lookup, with few steps: flat integers, to rows of plain numbers.

Each gives None for anything else, or anything wrong, which a Reading then answers or refuses.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensortable_core.arrays import Indices, Numbers
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.table import TableContents

_INT64 = np.dtype(np.int64)


def usual_find(table: TableContents, keys: Any, default: Any) -> tuple[Numbers, int] | None:
    """The rows, and how many keys were missing. `default` is None or a scalar array."""
    is_usual = is_usual_find(table, keys, default)
    return usual_values(table, table.locate(keys), default) if is_usual else None


def is_usual_find(table: TableContents, keys: Any, default: Any) -> bool:
    spec = table.spec
    is_usual = spec.is_plain_numbers and spec.key_dtype.is_integer and type(keys) is np.ndarray
    if not (is_usual and keys.ndim == 1 and keys.dtype is spec.key_dtype.numpy):
        return False
    return default is None or (not default.ndim and default.dtype is spec.fields[0].dtype.numpy)


def usual_values(table: TableContents, rows: Indices, default: Any) -> tuple[Numbers, int] | None:
    """The rest of usual_find(), once its keys are located."""
    values: Any = table.values[0].take(rows)
    if misses := np.count_nonzero(missing := rows < 0):
        if default is None:
            return None
        values[missing] = default
    return values, int(misses)


def is_usual_lookup(matrix: MatrixContents, ids: Any) -> bool:
    is_usual = matrix.spec.is_plain_numbers and type(ids) is np.ndarray and ids.dtype.kind == "i"
    return is_usual and ids.ndim == 1 and len(ids) > 0


def usual_lookup(matrix: MatrixContents, ids: Any) -> Numbers | None:
    if not is_usual_lookup(matrix, ids):
        return None
    if ids.dtype is not _INT64:
        ids = ids.astype(_INT64)
    # As unsigned, a negative id is past the end too.
    if int(np.maximum.reduce(ids.view(np.uint64))) >= matrix.size:
        return None
    rows = matrix.values[0].take(ids)
    return rows if isinstance(rows, np.ndarray) else None
