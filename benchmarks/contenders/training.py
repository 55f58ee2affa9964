"""A lookup and then an Adagrad step: what the contenders share, and ours."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Mapping

import numpy as np

import tensortable as tt
from benchmarks.contenders.client import Call, Client, Span
from benchmarks.contenders.ours import TensorTableClient
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task, WrongAnswerError

ADAGRAD = tt.Adagrad(0.1)
# A row always gets the same one of these, so its value follows from how many steps it has had.
_GRADIENTS = 0.5 + np.random.default_rng(1).random((61, 64), np.float32)


class Trainer(Client):
    """Its calls take keys and their gradients, and give the rows from before the step.

    The two are separate round trips, as a real gradient is computed from the rows.
    """

    def __init__(self) -> None:
        super().__init__()
        self._steps: dict[Dataset, Array] = {}
        # How far a row has moved, by its number of steps and its gradient.
        self._moves = np.zeros((1, *_GRADIENTS.shape))

    def _spans(self, task: Task, seed: int, check_every: int = 1) -> Iterator[Span]:
        call, random, dataset = self._calls[task], np.random.default_rng(seed), task.dataset
        steps = self._steps.setdefault(dataset, np.zeros(dataset.rows, np.int64))
        for number in itertools.count():
            # Distinct, as a framework sends them, which spares TensorFlow the summing of repeats.
            rows = random.choice(dataset.rows, task.draw_count(random), replace=False)
            question = dataset.keys(rows), _GRADIENTS[rows % len(_GRADIENTS)]
            # A round's first call is not timed. Repeating it shows the step's result at once.
            for _ in range(1 if number else 2):
                start = time.monotonic()
                answer = call(question)
                end = time.monotonic()
                self._check(dataset, rows, steps[rows], answer)
                steps[rows] += 1
                del answer
            yield start, end

    def _check(self, dataset: Dataset, rows: Array, steps: Array, answer: Array) -> None:
        if steps.max() >= len(self._moves):
            counts = np.arange(1, 2 * steps.max() + 1).reshape(-1, 1, 1)
            roots = np.sqrt(ADAGRAD.initial_accumulator + counts * _GRADIENTS**2) + ADAGRAD.epsilon
            moves = np.cumsum(ADAGRAD.lr * _GRADIENTS / roots, axis=0)
            self._moves = np.concatenate([self._moves[:1], moves])
        wanted = dataset.values(rows) - self._moves[steps, rows % len(_GRADIENTS)]
        is_alike = answer.dtype == np.float32 and answer.shape == wanted.shape
        if not (is_alike and np.allclose(answer, wanted, rtol=1e-4, atol=1e-4)):
            raise WrongAnswerError(f"a wrong answer after Adagrad's steps on {dataset.name}")


class TensorTableTrainer(Trainer, TensorTableClient):
    def _create(self, dataset: Dataset, *, mutable: bool = True) -> tt.Table:
        return self._client.create_table(
            dataset.name,
            key_dtype="int64",
            value_dtype="float32",
            value_shape=dataset.width,
            optimizer=ADAGRAD,
        )

    def forms(self, task: Task) -> Mapping[str, Call]:
        table = self._client.open_table(task.dataset.name)

        def train(question: tuple[Array, Array]) -> Array:
            rows = table.find(question[0])
            table.apply_gradients(*question)
            return rows

        return {"train": train}


class GrpcTrainer(TensorTableTrainer):
    _transport = "grpc"
