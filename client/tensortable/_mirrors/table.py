"""The mirror of a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.inputs import to_keys
from tensortable._arrays.outputs import Rows
from tensortable._arrays.records import to_defaults, to_number
from tensortable._mirrors.mirror import Mirror, collect
from tensortable._values import CombinerName, Default, OovBuckets
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.kernels.buckets import Buckets
from tensortable_core.kernels.reads import Contains, Cursor, Find
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.usual import usual_find


class TableMirror(Mirror):
    """Made by `Table.mirror`. Its reads are the table's, and give the same answers."""

    def find(
        self, keys: ArrayLike, default: Default = None, *, timeout: float | None = None
    ) -> NDArray[Any]:
        table = self._contents(timeout)
        assert isinstance(table, TableContents)
        if table.spec.is_plain_numbers and (default is None or type(default) in (int, float)):
            try:
                scalar = None if default is None else to_number(default, table.spec.fields[0].dtype)
            except InvalidArgumentError as error:
                raise error.about(self._label) from None
            if found := usual_find(table, keys, scalar):
                return found[0]
        return self._read(lambda table: self._find(table, keys, default, False), timeout)[0]

    def find_with_mask(
        self, keys: ArrayLike, default: Default, *, timeout: float | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        values, found = self._read(
            lambda table: self._find(table, keys, default, True), timeout, mask=True
        )
        return values, found

    def _find(self, table: TableContents, keys: Any, default: Default, with_mask: bool) -> Cursor:
        spec = table.spec
        key_array = to_keys(keys, spec.key_dtype, strict=self._strict)
        defaults, buckets = {}, None
        if isinstance(default, OovBuckets):
            buckets = Buckets(spec, default.n, default.start)
        elif default is not None:
            arrays = to_defaults(default, spec, strict=self._strict)
            defaults = {field.name: array for field, array in zip(spec.fields, arrays, strict=True)}
        return Find(spec, defaults, buckets, with_mask=with_mask).open(table, key_array)

    def contains(self, keys: ArrayLike, *, timeout: float | None = None) -> NDArray[np.bool_]:
        def reading(table: TableContents) -> Cursor:
            return Contains(table.spec).open(
                table, to_keys(keys, table.spec.key_dtype, strict=self._strict)
            )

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
