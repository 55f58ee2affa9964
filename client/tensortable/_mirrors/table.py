"""The mirror of a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.inputs import to_keys
from tensortable._arrays.outputs import Rows
from tensortable._arrays.records import to_defaults
from tensortable._mirrors.mirror import Mirror, collect
from tensortable._values import CombinerName, Default, OovBuckets
from tensortable_core.kernels.columns import NumberColumn
from tensortable_core.kernels.readings import Contains, Find, Scan
from tensortable_core.kernels.table import TableContents


class TableMirror(Mirror):
    """Made by `Table.mirror`. Its reads are the table's, and give the same answers."""

    def find(
        self, keys: ArrayLike, default: Default = None, *, timeout: float | None = None
    ) -> NDArray[Any]:
        if (values := self._find_usual(keys, default)) is not None:
            return values
        return self._read(lambda table: self._find(table, keys, default, False), timeout)[0]

    def _find_usual(self, keys: Any, default: Default) -> NDArray[Any] | None:
        """Straight to the kernels, as the general path's checks are a third of a small find.

        None unless keys and default need no converting, and nothing is to be refused.
        """
        copy = self._state[1]
        if copy is None or type(keys) is not np.ndarray or keys.ndim != 1:
            return None
        table = copy.contents
        spec, column = table.spec, table.values[0]
        if not (spec.key_dtype.is_integer and keys.dtype is spec.key_dtype.numpy):
            return None
        is_zero = type(default) is int and not default
        if (
            spec.is_record
            or not isinstance(column, NumberColumn)
            or not (is_zero or default is None)
        ):
            return None
        rows = table.locate(keys)
        values = column.take(rows)
        if np.count_nonzero(missing := rows < 0):
            if not is_zero:
                return None
            values[missing] = 0
        return values

    def find_with_mask(
        self, keys: ArrayLike, default: Default, *, timeout: float | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        values, found = self._read(
            lambda table: self._find(table, keys, default, True), timeout, mask=True
        )
        return values, found

    def _find(self, table: TableContents, keys: Any, default: Default, with_mask: bool) -> Find:
        spec = table.spec
        key_array = to_keys(keys, spec.key_dtype, strict=self._strict)
        if default is None or isinstance(default, OovBuckets):
            return Find(table, key_array, {}, default.n if default else 0, with_mask=with_mask)
        arrays = to_defaults(default, spec, strict=self._strict)
        defaults = {field.name: array for field, array in zip(spec.fields, arrays, strict=True)}
        return Find(table, key_array, defaults, with_mask=with_mask)

    def contains(self, keys: ArrayLike, *, timeout: float | None = None) -> NDArray[np.bool_]:
        def reading(table: TableContents) -> Contains:
            return Contains(table, to_keys(keys, table.spec.key_dtype, strict=self._strict))

        return self._read(reading, timeout, mask=True, values=False)[0]

    def pool(
        self,
        keys: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        missing: Literal["skip"] | None = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        return self._pool(
            keys,
            offsets,
            timeout,
            combiner=combiner,
            weights=weights,
            max_norm=max_norm,
            missing=missing,
        )

    def export(self, *, timeout: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        table = self._contents(timeout)
        keys, values = collect(
            Scan(table), [(table.spec.key_field,), table.spec.fields], table.size
        )
        return keys.result(), values.result()

    def scan(
        self, batch_rows: int = 65536, *, timeout: float | None = None
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        step = checked_integer(batch_rows, "batch_rows", least=1)
        table = self._contents(timeout)

        def batches() -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
            # A copy was built from distinct keys, so all its rows are live.
            for start in range(0, table.size, step):
                rows = np.arange(start, min(start + step, table.size))
                keys, values = (
                    Rows((table.spec.key_field,), len(rows)),
                    Rows(table.spec.fields, len(rows)),
                )
                keys.add([table.columns[0].take(rows)])
                values.add([column.take(rows) for column in table.values])
                yield keys.result(), values.result()

        return batches()
