"""Clients of a cluster, which count the processor time that their calls take."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.contenders.client import Call, Client
from benchmarks.contenders.ours import TensorTableClient
from benchmarks.contenders.training import ADAGRAD, TensorTableTrainer
from benchmarks.datasets import Dataset
from benchmarks.tasks import Task
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tables_pb2 import FindRequest, FindResponse
from tensortable_core.proto.tensor_pb2 import DTYPE_FLOAT32, DTYPE_INT64, Tensor
from tensortable_core.wire.methods import FIND
from tensortable_core.wire.options import CLIENT_OPTIONS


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


class PlainReader(_Metered):
    """Makes the unary call of stock stubs, which the first node forwards to the shards."""

    def connect(self, address: str, folder: Path) -> None:
        self._channel = grpc.insecure_channel(address, CLIENT_OPTIONS)

    def forms(self, task: Task) -> Mapping[str, Call]:
        table = Ref(name=task.dataset.name)
        zero = Tensor(dtype=DTYPE_FLOAT32, data=bytes(4))
        stub: Any = self._channel.unary_unary(
            FIND.path, FindRequest.SerializeToString, FindResponse.FromString
        )

        def find(keys: Any) -> Any:
            tensor = Tensor(dtype=DTYPE_INT64, shape=keys.shape, data=keys.tobytes())
            (rows,) = stub(FindRequest(table=table, keys=tensor, defaults=[zero])).values
            return np.frombuffer(rows.data, np.float32).reshape(rows.shape)

        return {"find": find}


class ClusterTrainer(_Metered, TensorTableTrainer):
    pass
