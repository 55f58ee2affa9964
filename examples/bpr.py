"""Trains BPR on MovieLens-100K, promotes an int8 copy, and recommends from it with top_k.

    python examples/bpr.py

It needs the `torch` extra, and starts a durable server of its own.
"""

import tempfile
from collections.abc import Iterator
from typing import Any

import movielens
import numpy as np
import torch
from movielens import Ids, Split

import tensortable as tt
from tensortable.torch import RemoteEmbedding, RemoteOptimizer, fetch, prefetch
from tensortable_testing import ServerProcess

BATCH = 2048
EPOCHS = 40


class Bpr(torch.nn.Module):  # type: ignore[misc]
    """A user should score a film that they rated above one that they did not."""

    def __init__(self, client: tt.Client) -> None:
        super().__init__()
        self.users, self.films = (
            RemoteEmbedding(
                client.create_table(
                    name,
                    key_dtype="int64",
                    value_dtype="float32",
                    value_shape=64,
                    initializer=tt.Normal(0.03, seed=seed),
                    optimizer=tt.Adam(0.005, weight_decay=0.5),
                )
            )
            for seed, name in enumerate(("users", "films"))
        )

    def forward(self, users: Any, films: Any) -> Any:
        users, films = fetch((self.users, users), (self.films, films))
        rated, unrated = (self.films(films) * self.users(users)).sum(-1)
        return -torch.nn.functional.logsigmoid(rated - unrated).mean()


def batches(pairs: Ids, seed: int) -> Iterator[tuple[Any, Any]]:
    """Users, and for each a film that they rated and one that they did not."""
    random = np.random.default_rng(seed)
    users, films = random.permutation(pairs).T
    is_rated = np.zeros(pairs.max(0) + 1, bool)
    is_rated[users, films] = True
    others = films.copy()
    while (again := is_rated[users, others]).any():
        others[again] = random.integers(1, is_rated.shape[1], again.sum())
    both = torch.from_numpy(np.stack([films, others]))
    return zip(torch.from_numpy(users.copy()).split(BATCH), both.split(BATCH, 1), strict=True)


def train_an_epoch(model: Bpr, optimizer: RemoteOptimizer, loader: Any) -> None:
    for users, films in loader:
        optimizer.zero_grad()
        model(users, films).backward()
        optimizer.step()
    optimizer.wait()


def accuracy(users: Any, films: Any, seen: Ids, wanted: Ids) -> tuple[float, float]:
    """Recall@10 and NDCG@10, among all the films that a user has not seen."""
    queries = users.find(np.unique(wanted[:, 0]))
    best, _ = films.top_k(queries, 10, exclude=movielens.by_user(seen))
    return movielens.recall_and_ndcg(best, movielens.by_user(wanted))


def train(client: tt.Client, data: Split, epochs: int) -> tuple[Any, Any]:
    """Gives copies of the users and the films from the epoch that did best in validation."""
    model = Bpr(client)
    optimizer, best = RemoteOptimizer(model, blocking=False), -1.0
    for epoch in range(1, epochs + 1):
        loader = prefetch(batches(data.train, epoch), {0: model.users, 1: model.films})
        train_an_epoch(model, optimizer, loader)
        tables = model.users.resource, model.films.resource
        if (ndcg := accuracy(*tables, data.train, data.validation)[1]) > best:
            best, copies = ndcg, client.copy(*tables, initializer=None)
        if epoch % 10 == 0:
            print(f"Epoch {epoch}: validation NDCG@10 {ndcg:.4f}")
    return copies


def main() -> None:
    data = movielens.load()
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(data_dir=folder) as server,
        tt.connect(server.address) as client,
    ):
        exact = train(client, data, EPOCHS)
        serving = client.container("serving")
        small = serving.copy(*exact, quantize="int8")
        serving.publish({"users": small[0], "films": small[1]})
        print(f"Promoted step {small[1].info().copied_at_step:,}.")
        seen = np.concatenate([data.train, data.validation])
        for label, (users, films) in {"float32": exact, "int8": small}.items():
            recall, ndcg = accuracy(users, films, seen, data.test)
            print(f"{label}: test Recall@10 {recall:.4f}, NDCG@10 {ndcg:.4f}")


if __name__ == "__main__":
    main()
