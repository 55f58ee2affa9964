"""A client that gives the server long jobs, and one that reads meanwhile."""

from __future__ import annotations

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import tensortable as tt
from benchmarks.contenders.ours import Writer
from benchmarks.datasets import Dataset
from benchmarks.tasks import WrongAnswerError
from tensortable_core.kernels.tensor_map import Entry
from tensortable_core.wire.map_encoding import encode_map


class LongJobs(Writer):
    """Each job checks that it had its effect."""

    def create(self, dataset: Dataset, rows: int, settings: dict[str, Any]) -> None:
        """Makes a table with the first `rows` of the dataset."""
        table, numbers = self._create(dataset), np.arange(rows)
        table.configure(**settings)
        table.assign(dataset.keys(numbers), dataset.values(numbers))

    def insert_at_once(self, dataset: Dataset) -> None:
        table, rows = self._client.open_table(dataset.name), np.arange(dataset.rows)
        table.insert(dataset.keys(rows), dataset.values(rows))
        self._expect_size(table, dataset.rows)

    def grow(self, dataset: Dataset) -> None:
        table = self._client.open_table(dataset.name)
        for keys, values in dataset.pieces():
            table.insert(keys, values)
        self._expect_size(table, dataset.rows)

    def assign(self, dataset: Dataset) -> None:
        table, rows = self._client.open_table(dataset.name), np.arange(dataset.rows)
        table.assign(dataset.keys(rows), dataset.values(rows))
        self._expect_size(table, dataset.rows)

    def train(self, dataset: Dataset) -> None:
        """The gradients are zeros, so that the reader can go on checking the rows."""
        table, keys = self._client.open_table(dataset.name), dataset.keys(np.arange(dataset.rows))
        table.configure(optimizer=tt.Adagrad(0.1))
        table.apply_gradients(keys, np.zeros((dataset.rows, dataset.width), np.float32))
        if table.info().steps != 1:
            raise RuntimeError(f"{dataset.name} has not taken one step")

    def remove_at_once(self, dataset: Dataset, count: int) -> None:
        table = self._client.open_table(dataset.name)
        table.remove(dataset.keys(np.arange(count)))
        self._expect_size(table, dataset.rows - count)

    def expire(self, dataset: Dataset) -> None:
        """Shortens the ttl so that every row has expired, which frees them."""
        table = self._client.open_table(dataset.name)
        table.configure(ttl=1e-6)
        self._expect_size(table, 0)

    def limit_rows(self, dataset: Dataset, most: int) -> None:
        table = self._client.open_table(dataset.name)
        table.configure(max_rows=most)
        self._expect_size(table, most)

    def copy_and_publish(self, dataset: Dataset, name: str) -> None:
        with self._client.open_table(dataset.name).copy() as copy:
            self._client.publish({name: copy})
        self._expect_size(self._client.open_table(name), dataset.rows)

    def encode_map(self, entries: int) -> None:
        row = np.zeros(16, np.float32)
        self._encoded = b"".join(encode_map(Entry.of(np.array(key), row) for key in range(entries)))

    def publish_map(self, name: str) -> None:
        """For the bytes from encode_map()."""
        with self._client.decode_map(self._encoded) as decoded:
            self._client.publish({name: decoded})

    def change_a_copy_of_map(self, name: str, entries: int) -> None:
        with self._client.open_map(name).copy() as copy:
            copy.insert(-1, 0)
            if len(copy.stack_keys("int64")) != entries + 1:
                raise RuntimeError(f"the copy of {name} lacks keys")

    def delete_map(self, name: str) -> None:
        self._client.open_map(name).delete()


class Reader(Writer):
    """Finds keys without pause, and keeps the longest time that a call took."""

    def start(self, dataset: Dataset, count: int) -> None:
        table, self._stop = self._client.open_table(dataset.name), threading.Event()
        table.find(dataset.keys(np.arange(count)), -1)
        # Its own pauses are not the server's.
        gc.freeze()
        self._longest = ThreadPoolExecutor(1).submit(self._read, table, dataset, count)

    def stop(self) -> float:
        self._stop.set()
        return self._longest.result()

    def _read(self, table: tt.Table, dataset: Dataset, count: int) -> float:
        longest, random = 0.0, np.random.default_rng(0)
        while not (longest and self._stop.is_set()):
            rows = random.integers(dataset.rows, size=count)
            keys, start = dataset.keys(rows), time.monotonic()
            answer = np.asarray(table.find(keys, -1))
            longest = max(longest, time.monotonic() - start)
            answer, wanted = answer.reshape(count, -1), dataset.values(rows).reshape(count, -1)
            if not ((answer == wanted).all(1) | (answer == -1).all(1)).all():
                raise WrongAnswerError(f"a row of {dataset.name} is neither right nor missing")
        return longest
