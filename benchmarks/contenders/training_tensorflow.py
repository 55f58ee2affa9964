"""Adagrad on a TensorFlow parameter server."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from benchmarks.contenders.client import Call
from benchmarks.contenders.parameter_server import TensorFlowClient
from benchmarks.contenders.training import ADAGRAD, Trainer
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task


class TensorFlowTrainer(Trainer, TensorFlowClient):
    """A DenseHashTable from key to row number, before two variables and the fused kernel.

    That is TensorFlow's fastest form, though unlike ours it cannot take a new key.
    """

    def load(self, dataset: Dataset) -> None:
        index = tf.lookup.experimental.DenseHashTable(
            tf.int64,
            tf.int64,
            default_value=-1,
            empty_key=0,
            deleted_key=-1,
            initial_num_buckets=1 << (2 * dataset.rows - 1).bit_length(),
            name=dataset.name,
        )
        shape = dataset.rows, dataset.width
        values = tf.Variable(tf.zeros(shape))
        accumulators = tf.Variable(tf.fill(shape, ADAGRAD.initial_accumulator))
        self._tables[dataset] = index, values, accumulators
        self._session.run([values.initializer, accumulators.initializer])
        feeds = [tf.compat.v1.placeholder(dtype) for dtype in (tf.int64, tf.int64, tf.float32)]
        fill = [
            index.insert(*feeds[:2]),
            tf.raw_ops.ResourceScatterUpdate(
                resource=values.handle, indices=feeds[1], updates=feeds[2]
            ),
        ]
        for rows in np.array_split(np.arange(dataset.rows), -(-dataset.rows // 65_536)):
            piece = dataset.keys(rows), rows, dataset.values(rows)
            self._session.run(fill, dict(zip(feeds, piece, strict=True)))

    def forms(self, task: Task) -> Mapping[str, Call]:
        index, values, accumulators = self._tables[task.dataset]
        keys = tf.compat.v1.placeholder(tf.int64, [None])
        gradients = tf.compat.v1.placeholder(tf.float32, [None, task.dataset.width])
        slots = index.lookup(keys)
        rows = values.sparse_read(slots)
        step = tf.raw_ops.ResourceSparseApplyAdagradV2(
            var=values.handle,
            accum=accumulators.handle,
            lr=ADAGRAD.lr,
            epsilon=ADAGRAD.epsilon,
            grad=gradients,
            indices=slots,
        )

        def joined(read: Any, apply: Any) -> Call:
            def train(question: tuple[Array, Array]) -> Any:
                (answer,) = read(question[0])
                apply(*question)
                return answer

            return train

        plain, from_options = self._session.make_callable, self._session._make_callable_from_options
        return {
            "make_callable": joined(plain([rows], [keys]), plain(step, [keys, gradients])),
            "CallableOptions": joined(
                from_options(CallableOptions(feed=[keys.name], fetch=[rows.name])),
                from_options(CallableOptions(feed=[keys.name, gradients.name], target=[step.name])),
            ),
        }
