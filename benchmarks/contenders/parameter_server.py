"""TensorFlow's DenseHashTable behind tf.distribute.Server."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from benchmarks.contenders.client import Call, Client
from benchmarks.datasets import Dataset
from benchmarks.isolation import is_isolated
from benchmarks.processes import free_port
from benchmarks.tasks import Task


class TensorFlowServer:
    def listen(self) -> str:
        if not is_isolated():
            raise RuntimeError("TensorFlow's server runs only in a network namespace")
        address = f"127.0.0.1:{free_port()}"
        self._server = tf.distribute.Server({"ps": [address]}, protocol="grpc")
        return address


class TensorFlowClient(Client):
    """The session's master is the server itself, so a call makes only one hop."""

    def connect(self, address: str, folder: Path) -> None:
        tf.compat.v1.disable_eager_execution()
        self._session = tf.compat.v1.Session(f"grpc://{address}")
        self._tables: dict[Dataset, Any] = {}

    def load(self, dataset: Dataset) -> None:
        has_strings = dataset.kind == "strings"
        table = self._tables[dataset] = tf.lookup.experimental.DenseHashTable(
            tf.string if has_strings else tf.int64,
            tf.int64 if has_strings else tf.float32,
            default_value=0 if has_strings else np.zeros(dataset.width, np.float32),
            empty_key="" if has_strings else 0,
            deleted_key="-" if has_strings else -1,
            # At most half full, like ours. Left alone, it fills to 0.8 and probes further.
            initial_num_buckets=1 << (2 * dataset.rows - 1).bit_length(),
            name=dataset.name,
        )
        feeds = [tf.compat.v1.placeholder(dtype) for dtype in (table.key_dtype, table.value_dtype)]
        insert = table.insert(*feeds)
        for piece in dataset.pieces(65_536):
            self._session.run(insert, dict(zip(feeds, piece, strict=True)))

    def forms(self, task: Task) -> Mapping[str, Call]:
        tables = [self._tables[dataset] for dataset in task.datasets]
        feeds = [tf.compat.v1.placeholder(table.key_dtype, [None]) for table in tables]
        fetches = [table.lookup(feed) for table, feed in zip(tables, feeds, strict=True)]
        options = CallableOptions(
            feed=[feed.name for feed in feeds], fetch=[fetch.name for fetch in fetches]
        )

        def adapt(run: Any) -> Call:
            if task.action == "batch":
                return lambda keys_of_each: run(*keys_of_each)
            if task.dataset.kind == "strings":
                return lambda keys: run(np.array(keys, object))[0]
            return lambda keys: run(keys)[0]

        return {
            "make_callable": adapt(self._session.make_callable(fetches, feeds)),
            "CallableOptions": adapt(self._session._make_callable_from_options(options)),
        }
