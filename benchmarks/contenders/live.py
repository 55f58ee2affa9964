"""A trainer, and a serving process with a live mirror of its table."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tensortable as tt
from benchmarks.contenders.client import Call
from benchmarks.contenders.ours import TensorTableClient
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task, WrongAnswerError

_LOOK_SECONDS = 0.0002


def _counter_key(dataset: Dataset) -> Array:
    """A key past the dataset's own, whose row counts the trainer's steps."""
    keys: Array = dataset.keys(np.array([dataset.rows]))
    return keys


class Trainer(TensorTableClient):
    """Its gradients are zeros but for the counter's, so readers can go on checking the rows."""

    def load(self, dataset: Dataset) -> None:
        super().load(dataset)
        self._dataset, self._table = dataset, self._client.open_table(dataset.name)
        self._table.insert(_counter_key(dataset), np.zeros((1, dataset.width), np.float32))
        self._table.configure(optimizer=tt.Sgd(1))
        self._steps, self._random = 0, np.random.default_rng(0)
        self._stop = threading.Event()

    def change(self, rows: int, count: int) -> int:
        """Takes steps on so many rows in all. Gives the count of steps so far."""
        for start in range(0, rows, count):
            self._step(min(count, rows - start))
        return self._steps

    def start(self, count: int) -> None:
        """Takes steps without pause."""

        def train() -> list[tuple[int, float, float]]:
            steps = [self._step(count)]
            while not self._stop.is_set():
                steps.append(self._step(count))
            return steps

        self._stop.clear()
        self._training = ThreadPoolExecutor(1).submit(train)

    def stop(self) -> list[tuple[int, float, float]]:
        """Each step's number, and when it began and was acknowledged."""
        self._stop.set()
        return self._training.result()

    def _step(self, count: int) -> tuple[int, float, float]:
        dataset = self._dataset
        keys = dataset.keys(self._random.integers(dataset.rows, size=count))
        gradients = np.zeros((count, dataset.width), np.float32)
        keys[:1], gradients[0] = _counter_key(dataset), -1
        start = time.monotonic()
        self._table.apply_gradients(keys, gradients)
        self._steps += 1
        return self._steps, start, time.monotonic()


class LiveClient(TensorTableClient):
    def open(self, dataset: Dataset, steps: int, is_afresh: bool = False) -> float:
        """The seconds until its mirror answers with all those steps."""
        cache = self._folder / "live"
        if is_afresh:
            shutil.rmtree(cache, ignore_errors=True)
        self._counter, start = _counter_key(dataset), time.monotonic()
        self._mirror = self._client.mirror_table(dataset.name, cache, live=True)
        if self._steps_seen() < steps:
            raise WrongAnswerError("a new live mirror lacks steps")
        return time.monotonic() - start

    def close(self) -> None:
        self._mirror.close()

    def forms(self, task: Task) -> Mapping[str, Call]:
        return {"find": lambda keys: self._mirror.find(keys, 0)}

    def watch(self, seconds: float) -> list[tuple[int, float]]:
        """Each count of steps that reads saw, and when they first did."""
        seen, end = [(self._steps_seen(), time.monotonic())], time.monotonic() + seconds
        while len(seen) < 3 or time.monotonic() < end:
            time.sleep(_LOOK_SECONDS)
            if (steps := self._steps_seen()) < seen[-1][0]:
                raise WrongAnswerError("a live mirror went back")
            if steps > seen[-1][0]:
                seen.append((steps, time.monotonic()))
        return seen

    def _steps_seen(self) -> int:
        row = self._mirror.find(self._counter)
        if row.min() != row.max():
            raise WrongAnswerError("a read saw a part of a write")
        return int(row[0, 0])
