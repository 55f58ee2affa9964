"""TensorTable, through its public client."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import tensortable as tt
import tensortable.aio
from benchmarks.contenders.client import AwaitingClient, Call, Client, Span
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task

_WRITE_ROWS = 16_384


class TensorTableClient(Client):
    _transport: Literal["direct", "grpc"] = "direct"

    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address, timeout=300, transport=self._transport)
        self._folder = folder

    def load(self, dataset: Dataset) -> None:
        if dataset.kind == "matrix":
            self._client.create_embedding(dataset.name, dataset.values(np.arange(dataset.rows)))
            return
        table = self._create(dataset)
        for keys, values in dataset.pieces():
            table.insert(keys, values)

    def _create(self, dataset: Dataset, *, mutable: bool = True) -> tt.Table:
        """Mutable by default, as the peers' tables are."""
        has_strings = dataset.kind == "strings"
        return self._client.create_table(
            dataset.name,
            key_dtype="str" if has_strings else "int64",
            value_dtype="int64" if has_strings else "float32",
            value_shape=() if has_strings else (dataset.width,),
            mutable=mutable,
        )

    def forms(self, task: Task) -> Mapping[str, Call]:
        if task.dataset.kind == "matrix":
            embedding = self._client.open_embedding(task.dataset.name)
            if task.action == "fetch and pool":
                return {
                    "sum": lambda ids: embedding.lookup(ids).sum(axis=1),
                    "einsum": lambda ids: np.einsum("ijk->ik", embedding.lookup(ids)),
                }
            return {task.action: embedding.pool if task.action == "pool" else embedding.lookup}
        tables = [self._client.open_table(dataset.name) for dataset in task.datasets]

        def batch(keys_of_each: list[Array]) -> Any:
            steps = self._client.batch()
            for table, keys in zip(tables, keys_of_each, strict=True):
                steps.find(table, keys, 0)
            return steps.run()

        table, row = tables[0], np.zeros(task.dataset.width, np.float32)
        reads: dict[str, Call] = {
            "With a mask": lambda keys: table.find_with_mask(keys, 0)[0],
            "A row as default": lambda keys: table.find(keys, row),
            "A batch of one": lambda keys: self._client.batch().find(table, keys, 0).run()[0],
        }
        calls: dict[str, Call] = {
            "read": reads.get(task.form, lambda keys: table.find(keys, 0)),
            "insert": lambda rows: table.insert(*rows),
            "batch": batch,
        }
        return {task.action: calls[task.action]}


class GrpcClient(TensorTableClient):
    _transport = "grpc"


class AsyncioClient(AwaitingClient, TensorTableClient):
    def connect(self, address: str, folder: Path) -> None:
        super().connect(address, folder)
        self._awaited = tensortable.aio.connect(address, timeout=300, transport="direct")

    def forms(self, task: Task) -> Mapping[str, Call]:
        table = self._loop.run_until_complete(self._awaited.open_table(task.dataset.name))
        return {"find": lambda keys: table.find(keys, 0)}


class MirrorClient(TensorTableClient):
    def forms(self, task: Task) -> Mapping[str, Call]:
        name, cache = task.dataset.name, self._folder / "mirrors"
        if task.dataset.kind == "matrix":
            return {"lookup": self._client.open_embedding(name).mirror(cache).lookup}
        static = self._create(replace(task.dataset, name=f"static {name}"), mutable=False)
        if not static.size():
            rows = np.arange(task.dataset.rows)
            static.initialize(task.dataset.keys(rows), task.dataset.values(rows))
        mirror = static.mirror(cache)
        return {"find": lambda keys: mirror.find(keys, 0)}


class Writer(TensorTableClient):
    """Brings about the states and events that reads are measured in."""

    def churn(self, dataset: Dataset, turnovers: int) -> None:
        """Replaces every key that many times, in random order, ending with the dataset's own."""
        table, random = self._create(dataset), np.random.default_rng(0)
        for generation in range(turnovers, -1, -1):
            order = random.permutation(dataset.rows) + generation * dataset.rows
            for rows in np.array_split(order, -(-dataset.rows // _WRITE_ROWS)):
                table.remove(dataset.keys(rows + dataset.rows))
                table.insert(dataset.keys(rows), dataset.values(rows))
        self._expect_size(table, dataset.rows)

    def overwrite(self, dataset: Dataset, count: int) -> None:
        table, random = self._client.open_table(dataset.name), np.random.default_rng()
        step = min(_WRITE_ROWS, dataset.rows // 64)
        for _ in range(-(-count // step)):
            rows = (np.arange(step) + random.integers(dataset.rows)) % dataset.rows
            table.insert(dataset.keys(rows), dataset.values(rows))

    def count_writes(
        self, action: str, dataset: Dataset, count: int, seed: int, window: Span
    ) -> int:
        """Inserts or adds rows of ones under random keys. It counts the writes that it began."""
        write = getattr(self._client.open_table(dataset.name), action)
        rows = np.random.default_rng(seed).integers(dataset.rows, size=1024 * count)
        keys, ones = dataset.keys(rows).reshape(-1, count), np.ones((count, dataset.width), "f4")
        time.sleep(max(window[0] - time.monotonic(), 0))
        writes = 0
        while not writes or time.monotonic() < window[1]:
            write(keys[writes % len(keys)], ones)
            writes += 1
        return writes

    def first_column_sum(self, dataset: Dataset) -> float:
        _, values = self._client.open_table(dataset.name).export()
        return float(np.asarray(values)[:, 0].sum(dtype=np.float64))

    def fill_to_brim(self, dataset: Dataset) -> None:
        """Goes on to the next power of two rows, where the index is full."""
        rows = np.arange(1 << dataset.rows.bit_length())
        self._create(dataset).assign(dataset.keys(rows), dataset.values(rows))

    def rehash(self, dataset: Dataset) -> Span:
        """For a table from fill_to_brim()."""
        table = self._client.open_table(dataset.name)
        before, rows = table.info(), np.array([table.size()])
        start = time.monotonic()
        table.insert(dataset.keys(rows), dataset.values(rows))
        end = time.monotonic()
        if table.info().nbytes - before.nbytes < 8 * before.size:
            raise RuntimeError(f"the index did not grow at {before.size:,} rows")
        return start, end

    def load_at_once(self, dataset: Dataset) -> Span:
        table, rows = self._create(dataset, mutable=False), np.arange(dataset.rows)
        keys, values = dataset.keys(rows), dataset.values(rows)
        start = time.monotonic()
        table.initialize(keys, values)
        end = time.monotonic()
        self._expect_size(table, dataset.rows)
        return start, end

    def first_answer(self, task: Task) -> float:
        """When it came."""
        table = self._client.open_table(task.dataset.name)
        rows = task.draw(np.random.default_rng(0))
        answer = table.find(task.question(rows))
        answered = time.monotonic()
        task.check(rows, answer)
        self._expect_size(table, task.dataset.rows)
        return answered

    def delete(self, name: str) -> None:
        self._client.open_table(name).delete()

    @staticmethod
    def _expect_size(table: tt.Table, rows: int) -> None:
        if table.size() != rows:
            raise RuntimeError(f"{table.name} has {table.size():,} rows, not {rows:,}")
