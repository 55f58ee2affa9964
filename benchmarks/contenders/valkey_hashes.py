"""Valkey or Redis, holding a feature table as a hash for each row, with values in binary."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

import hiredis
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.contenders.columns import Reader
from benchmarks.contenders.valkey import open_connection
from benchmarks.datasets import Array

# Each run of commands is sent as soon as it is packed, so that the server works meanwhile.
_RUN = 512


class Hashes(Reader):
    """A null is NaN, NaT or an empty string, so every hash has every field.

    A small hash keeps the order of its fields. So it reads with HVALS, which is faster than HMGET.
    """

    def connect(self, address: str, folder: Path) -> None:
        self._connection = open_connection(address)

    def load(self, rows: int) -> None:
        self.make_rows(rows)
        names, cells = self.rows.column_names, map(_encoded, self.rows.columns)
        commands = [
            (b"HSET", key, *chain(*zip(names, values, strict=True)))
            for key, *values in zip(self.keys.view("V8").tolist(), *cells, strict=True)
        ]
        for start in range(0, rows, 4096):
            self._pipeline(commands[start : start + 4096])

    def _pipeline(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        for start in range(0, len(commands), _RUN):
            packed = b"".join(map(hiredis.pack_command, commands[start : start + _RUN]))
            self._connection.send_packed_command([packed], check_health=False)
        return [self._connection.read_response() for _ in commands]

    def read(self, keys: Array) -> Any:
        replies = self._pipeline([(b"HVALS", key) for key in keys.view("V8").tolist()])
        flat, schema = list(chain.from_iterable(replies)), self.rows.schema
        columns = {
            field.name: _decoded(flat[number :: len(schema)], field.type)
            for number, field in enumerate(schema)
        }
        return pd.DataFrame(columns, copy=False)


def _encoded(column: Any) -> list[bytes]:
    if pa.types.is_string(column.type):
        return [(each or "").encode() for each in column.to_pylist()]
    values = column.to_numpy()
    if pa.types.is_list(column.type):
        return [each.tobytes() for each in values]
    cells: list[bytes] = values.view(f"V{values.itemsize}").tolist()
    return cells


def _decoded(cells: list[bytes], kind: Any) -> Any:
    if pa.types.is_string(kind):
        return pa.array([each or None for each in cells], kind).to_pandas()
    if pa.types.is_list(kind):
        offsets = np.append(0, np.fromiter(map(len, cells), np.int32).cumsum() // 8)
        values = np.frombuffer(b"".join(cells), np.int64)
        return pa.LargeListArray.from_arrays(offsets, values).to_pandas()
    return np.frombuffer(b"".join(cells), kind.to_pandas_dtype())
