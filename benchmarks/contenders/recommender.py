"""The BPR example, as a trainer whose epochs are timed. It needs torch."""

from __future__ import annotations

import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import tensortable as tt
from benchmarks.tasks import WrongAnswerError

sys.path.append(str(Path(__file__).parents[2] / "examples"))
bpr, movielens = import_module("bpr"), import_module("movielens")


class BprTrainer:
    def connect(self, address: str, container: str, is_overlapped: bool) -> None:
        self._client, self._data = tt.connect(address, container=container), movielens.load()
        self._model, self._is_overlapped = bpr.Bpr(self._client), is_overlapped
        self._optimizer = bpr.RemoteOptimizer(self._model, blocking=not is_overlapped)

    def round(self, seed: int, epochs: int) -> list[float]:
        """The mean time of so many epochs, which spreads the snapshots over them."""
        model, films = self._model, self._model.films.resource
        steps, start = films.info().steps, time.monotonic()
        for epoch in range(epochs):
            loader = bpr.batches(self._data.train, epochs * seed + epoch)
            if self._is_overlapped:
                loader = bpr.prefetch(loader, {0: model.users, 1: model.films})
            bpr.train_an_epoch(model, self._optimizer, loader)
        seconds = time.monotonic() - start
        if films.info().steps - steps != epochs * -(-len(self._data.train) // bpr.BATCH):
            raise WrongAnswerError("a step was lost or doubled")
        return [seconds / epochs]

    def accuracy(self, epochs: int) -> list[tuple[float, float]]:
        """Recall@10 and NDCG@10 on the test set, of float32 rows and then of int8."""
        client, data = self._client.container("accuracy"), self._data
        exact, seen = bpr.train(client, data, epochs), np.concatenate([data.train, data.validation])
        copies = (exact, client.copy(*exact, quantize="int8"))
        return [bpr.accuracy(*each, seen, data.test) for each in copies]
