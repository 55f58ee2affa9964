"""The mirror of a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.outputs import Rows
from tensortable._mirrors.mirror import Mirror, collect
from tensortable._reading import TableReads
from tensortable_core.kernels.scans import Scan


class TableMirror(Mirror, TableReads):
    """Made by `Table.mirror`. Its reads are the table's, and give the same answers."""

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
