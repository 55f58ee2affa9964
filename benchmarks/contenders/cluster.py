"""Clients of a cluster, which count the processor time that their calls take."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from benchmarks.contenders.client import Call, Client
from benchmarks.contenders.ours import TensorTableClient
from benchmarks.contenders.training import ADAGRAD, TensorTableTrainer
from benchmarks.datasets import Dataset
from benchmarks.tasks import Task


class _Metered(Client):
    def metered_round(
        self, task: Task, seed: int, seconds: float
    ) -> tuple[list[float], int, float]:
        """The timed calls' times, the number of all calls, and the CPU seconds of all."""
        self._made, self._seconds_in_calls = 0, 0.0
        process, thread = time.process_time(), time.thread_time()
        times = self.round(task, seed, seconds, 2)
        # Outside the calls, this thread only draws keys and checks answers. gRPC's threads may
        # still be working for a call then, so all of their time counts.
        checking = time.thread_time() - thread - self._seconds_in_calls
        return times, self._made, time.process_time() - process - checking

    def prepare(self, task: Task) -> str:
        form = super().prepare(task)
        self._calls[task] = partial(self._metered, self._calls[task])
        return form

    def _metered(self, call: Call, question: Any) -> Any:
        start = time.thread_time()
        answer = call(question)
        self._seconds_in_calls += time.thread_time() - start
        self._made += 1
        return answer


class ClusterReader(_Metered, TensorTableClient):
    def load_in_shards(self, dataset: Dataset, shards: int) -> None:
        table = self._client.create_table(
            dataset.name,
            key_dtype="int64",
            value_dtype="float32",
            value_shape=dataset.width,
            optimizer=ADAGRAD,
            shards=shards,
        )
        for keys, values in dataset.pieces():
            table.insert(keys, values)


class ClusterTrainer(_Metered, TensorTableTrainer):
    pass
