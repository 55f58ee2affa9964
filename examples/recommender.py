"""Trains a film recommender on two ranks, through a crash of the server, and serves it all along.

It needs torch: pip install '.[torch]'
"""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ratings import FILMS, TRUE_RATINGS, USERS, Ratings, create_catalog

import tensortable as tt
from tensortable.torch import RemoteEmbedding, RemoteEmbeddingBag, RemoteOptimizer, prefetch
from tensortable_testing import ServerProcess

RANKS = 2
STEPS = 100
TABLES = {"users": "int64", "films": "int64", "genres": "str"}


def create_tables(client: tt.Client) -> list[tt.Table]:
    """Every process makes these calls. The first creates each table, and the others find it."""
    return [
        client.create_table(
            f"training/{name}",
            key_dtype=key_dtype,
            value_dtype="float32",
            value_shape=8,
            initializer=tt.Normal(0.1, seed=seed),
            optimizer=tt.Adagrad(0.2, initial_accumulator=1e-4),
        )
        for seed, (name, key_dtype) in enumerate(TABLES.items())
    ]


class Recommender(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, client: tt.Client) -> None:
        super().__init__()
        users, films, genres = create_tables(client)
        self.users, self.films = RemoteEmbedding(users), RemoteEmbedding(films)
        self.genres = RemoteEmbeddingBag(genres, mode="mean")
        self.usual_rating = torch.nn.Parameter(torch.tensor(2.5))

    def forward(self, user: Any, film: Any, genres: Any) -> Any:
        style = self.films(film) + self.genres(genres)
        return self.usual_rating + (self.users(user) * style).sum(dim=1)


def train(rank: int, client: tt.Client, meeting: str, halfway: Event, killed: Event) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, world_size=RANKS, rank=rank)
    model = Recommender(client)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = RemoteOptimizer(model, local=torch.optim.SGD(model.parameters(), lr=0.1))
    ratings = Ratings(client.open_table("catalog"), rank, STEPS)
    loader = torch.utils.data.DataLoader(ratings, batch_size=None, num_workers=2)
    features = {"user": model.users, "film": model.films, "genres": model.genres}

    for number, batch in enumerate(prefetch(loader, features), 1):
        predicted = parallel(batch["user"], batch["film"], batch["genres"])
        loss = torch.nn.functional.mse_loss(predicted, batch["rating"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

        if rank == 0 and (number == 1 or number % 20 == 0):
            print(f"step {number:3}: loss {loss.item():.3f}", flush=True)
        # Only to time the crash. Getting through it takes no code at all.
        if rank == 0 and number == STEPS // 2:
            halfway.set()
            killed.wait()
    # If this outlived the group, it would join gloo's threads with the GIL held, which can hang.
    del parallel
    dist.destroy_process_group()


def train_through_a_crash(server: ServerProcess, client: tt.Client, folder: Path) -> None:
    halfway, killed = multiprocessing.Event(), multiprocessing.Event()
    arguments = client, (folder / "meeting").as_uri(), halfway, killed
    method = multiprocessing.get_start_method()
    ranks = torch.multiprocessing.start_processes(
        train, arguments, RANKS, join=False, start_method=method
    )
    # This raises if a rank fails.
    while not ranks.join(timeout=0.05):
        if halfway.is_set() and not killed.is_set():
            server.kill()
            print("Killed the server.", flush=True)
            killed.set()
            server.start()
            print("Started it again.", flush=True)
    steps = client.open_table("training/users").info().steps
    print(f"The server took {steps} of {STEPS} steps.")


def publish(client: tt.Client) -> None:
    """A release has static copies, and serving switches to all three at one instant."""
    copies = client.copy(*(client.open_table(f"training/{name}") for name in TABLES))
    client.publish(dict(zip(TABLES, copies, strict=True)))
    print(f"Published {', '.join(TABLES)}.")


def rating_of_recommendations(users: Any, films: Any, genres: Any, catalog: Any) -> float:
    """Recommends a film to each user, from tables or mirrors. It needs no torch."""
    styles = films.find(FILMS) + genres.pool(catalog.find(FILMS), combiner="mean")
    best = np.argmax(users.find(USERS) @ styles.T, axis=1)
    return float(TRUE_RATINGS[np.arange(len(USERS)), best].mean())


def serve_live(client: tt.Client, cache: Path, serving: Event, trained: Event) -> None:
    """Answers from its own memory while the rows are trained, and while the server is down."""
    names = [*(f"training/{name}" for name in TABLES), "catalog"]
    mirrors = [client.mirror_table(name, cache, live=True) for name in names]
    first, answers = rating_of_recommendations(*mirrors), 0
    serving.set()
    while not trained.wait(0.05):
        rating_of_recommendations(*mirrors)
        answers += 1
    for mirror in mirrors:
        mirror.sync()
    last = rating_of_recommendations(*mirrors)
    print(f"Live mirrors answered {answers} times, rated {first:.2f} and at last {last:.2f}.")


def serve_the_release(client: tt.Client) -> None:
    with client.follow(*TABLES) as release:
        users, films, genres = release.current()
        liked = rating_of_recommendations(users, films, genres, client.open_table("catalog"))
    print(f"Users rate their recommendation {liked:.2f}, and any film {TRUE_RATINGS.mean():.2f}.")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(data_dir=Path(folder, "data")) as server,
        tt.connect(server.address, container="films", timeout=120) as client,
    ):
        create_catalog(client)
        create_tables(client)
        serving, trained = multiprocessing.Event(), multiprocessing.Event()
        arguments = client, Path(folder, "mirrors"), serving, trained
        (live := multiprocessing.Process(target=serve_live, args=arguments, daemon=True)).start()
        if not serving.wait(120):
            raise TimeoutError("the serving process did not start")
        train_through_a_crash(server, client, Path(folder))
        trained.set()
        live.join()
        publish(client)
        serve_the_release(client)


if __name__ == "__main__":
    main()
