"""Feature tables of mixed columns, and TensorTable's reads of them."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import tensortable as tt
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import WrongAnswerError

_CITIES = np.array(["Oslo", "Lima", "New York", "Rio de Janeiro", "Johannesburg", "Kyoto"])


def _gaps(random: np.random.Generator, rows: int) -> Array:
    return random.random(rows) < 0.1


def mixed_columns(rows: int) -> dict[str, Any]:
    random, columns = np.random.default_rng(0), dict[str, Any]()

    def add(values: Any, *, has_nulls: bool = False) -> None:
        columns[f"c{len(columns)}"] = pa.array(values, mask=_gaps(random, rows) & has_nulls)

    for dtype in ["float32"] * 5 + ["float64"] * 2:
        add(random.random(rows).astype(dtype), has_nulls=True)
    for dtype in ("float32", "int64", "int64", "int64", "int32", "int32", "bool"):
        add(random.integers(2 if dtype == "bool" else 10_000, size=rows).astype(dtype))
    for has_nulls in (False, True):
        add(random.integers(10**15, size=rows).astype("M8[us]"), has_nulls=has_nulls)
        add(random.choice(_CITIES, rows).tolist(), has_nulls=True)
    add([f"user-{number}@example.com" for number in random.integers(10**7, size=rows)])
    offsets = np.append(0, random.integers(9, size=rows).cumsum()).astype(np.int32)
    columns["c19"] = pa.ListArray.from_arrays(offsets, random.integers(10**6, size=offsets[-1]))
    return columns


class Reader:
    """Each round gives the seconds of its calls, and checks them once the clock has stopped."""

    def columns(self, rows: int) -> dict[str, Any]:
        return mixed_columns(rows)

    def make_rows(self, rows: int) -> None:
        self.keys = Dataset("features", rows).keys(np.arange(rows))
        self.rows = pa.table(self.columns(rows))

    def read(self, keys: Array) -> Any:
        """A DataFrame or an Arrow table."""
        raise NotImplementedError

    def round(self, seed: int, count: int, calls: int) -> list[float]:
        random, times = np.random.default_rng(seed), []
        # The first call wakes processes that slept through the other contenders' rounds.
        for _ in range(calls + 1):
            numbers = random.integers(len(self.rows), size=count)
            keys = self.keys[numbers]
            start = time.monotonic()
            answer = self.read(keys)
            times.append(time.monotonic() - start)
            self._check(answer, self.rows.take(numbers))
            # Otherwise the next call would be charged for freeing it.
            del answer
        return times[1:]

    def _check(self, answer: Any, wanted: Any) -> None:
        if isinstance(answer, pd.DataFrame):
            answer = pa.Table.from_pandas(answer, preserve_index=False).cast(wanted.schema)
        if not answer.equals(wanted):
            raise WrongAnswerError("a wrong answer from a feature table")


class AsArrow(Reader):
    fields: list[str] | None = None

    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address, timeout=300, transport="direct")

    def load(self, rows: int, mutable: bool = True) -> None:
        """Mutable by default, as the peer's hashes are."""
        self.make_rows(rows)
        self._source = self.rows.add_column(0, "id", pa.array(self.keys))
        self._table = self._client.load_table(type(self).__name__, self._source, mutable=mutable)
        self.rows = self.rows.select(self.fields or self.rows.column_names)

    def arrow_bytes(self) -> int:
        return int(self._source.nbytes)

    def read(self, keys: Array) -> Any:
        return self._table.find_arrow(keys, self.fields)


class AsFrame(AsArrow):
    def read(self, keys: Array) -> Any:
        return super().read(keys).to_pandas(use_threads=False)


class OnlyVariable(AsArrow):
    def columns(self, rows: int) -> dict[str, Any]:
        every = mixed_columns(rows).items()
        return {name: each for name, each in every if not pa.types.is_primitive(each.type)}


class AllOfFew(AsArrow):
    width = 3

    def columns(self, rows: int) -> dict[str, Any]:
        random = np.random.default_rng(0)
        return {
            f"c{number}": pa.array(random.random(rows, np.float32), mask=_gaps(random, rows))
            for number in range(self.width)
        }


class SomeOfMany(AllOfFew):
    width = 100

    def __init__(self) -> None:
        self.fields = ["c7", "c42", "c93"]
