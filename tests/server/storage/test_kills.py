"""A real server process is killed under concurrent writers, and loses nothing acknowledged."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import tensortable as tt
from tensortable._transport.retries import Attempts, TunnelError
from tests.server.storage.serving import folders
from tests.support.processes import ServerProcess, wait_until

# Wide, so that the journals outgrow their slack and snapshots run all the time.
WIDTH = 2048
KEYS = 64


def rows_of(stamps):
    return np.repeat(np.array(list(stamps), np.int64)[:, None], WIDTH, axis=1)


def stamps_of(keys, rows):
    assert np.all(rows == rows[:, :1]), "a torn row"
    return dict(zip(keys, rows[:, 0].tolist(), strict=True))


def table_in(client, name):
    return client.create_table(name, key_dtype="int64", value_dtype="int64", value_shape=(WIDTH,))


def table_stamps(table):
    keys, rows = table.export()
    return stamps_of(keys.tolist(), rows)


class Writer:
    """The only writer of some keys. Each write fills its rows with a stamp of its own."""

    def __init__(self, client, seed):
        self.client, self.rng = client, random.Random(seed)
        self.acknowledged = self.in_doubt = self.read()
        self.stamp = self.writes = 0

    def batch(self, keys=range(KEYS)):
        return dict.fromkeys(self.rng.sample(keys, 16), self.stamp)

    def run(self, is_killed):
        try:
            while True:
                self.stamp += 1
                self.in_doubt, write = self.plan()
                write()
                self.acknowledged = self.in_doubt
                self.writes += 1
        except tt.TensorTableError:
            if not is_killed.is_set():
                raise

    def check(self, client):
        self.client = client
        found = self.read()
        assert found in (self.acknowledged, self.in_doubt), type(self).__name__
        self.acknowledged = found


class SharedTableWriter(Writer):
    def __init__(self, client, seed):
        self.keys = range(seed * KEYS, (seed + 1) * KEYS)
        super().__init__(client, seed)

    def read(self):
        self.table = table_in(self.client, "shared")
        return {key: stamp for key, stamp in table_stamps(self.table).items() if key in self.keys}

    def plan(self):
        batch = self.batch(self.keys)
        if self.rng.random() < 0.3:
            rest = {key: stamp for key, stamp in self.acknowledged.items() if key not in batch}
            return rest, lambda: self.table.remove(list(batch))
        rows = rows_of(batch.values())
        return self.acknowledged | batch, lambda: self.table.insert(list(batch), rows)


class Assigner(Writer):
    def read(self):
        self.table = table_in(self.client, "assigned")
        return table_stamps(self.table)

    def plan(self):
        batch = self.batch()
        rows = rows_of(batch.values())
        if self.rng.random() < 0.3:
            return batch, lambda: self.table.assign(list(batch), rows)
        return self.acknowledged | batch, lambda: self.table.insert(list(batch), rows)


class EmbeddingWriter(Writer):
    def __init__(self, client, seed):
        client.create_embedding("embedding", rows_of([0] * KEYS), mutable=True)
        super().__init__(client, seed)

    def read(self):
        self.embedding = self.client.open_embedding("embedding")
        return stamps_of(range(KEYS), self.embedding.export())

    def plan(self):
        batch = self.batch()
        rows = rows_of(batch.values())
        return self.acknowledged | batch, lambda: self.embedding.update(list(batch), rows)


class MapWriter(Writer):
    def read(self):
        self.map = self.client.create_map("map")
        items = self.map.items()
        assert all(np.all(value == value[0, 0]) for _, value in items), "a torn value"
        return {key.item(): value[0, 0].item() for key, value in items}

    def plan(self):
        key, value = self.rng.randrange(8), rows_of([self.stamp] * 16)
        if key in self.acknowledged and self.rng.random() < 0.3:
            rest = {each: stamp for each, stamp in self.acknowledged.items() if each != key}
            return rest, lambda: self.map.erase(key)
        return self.acknowledged | {key: self.stamp}, lambda: self.map.insert(key, value)


class Publisher(Writer):
    """Two names that must always move together."""

    def read(self):
        names = {each.name for each in self.client.list_resources()} & {"left", "right"}
        return {
            name: stamps_of([0, 1], self.client.open_embedding(name).export())[0] for name in names
        }

    def plan(self):
        rows = rows_of([self.stamp] * 2)

        def publish():
            left = self.client.create_embedding(None, rows)
            right = self.client.create_embedding(None, rows, mutable=True)
            self.client.publish({"left": left, "right": right})

        return {"left": self.stamp, "right": self.stamp}, publish


@pytest.mark.parametrize(
    "kills", [3, pytest.param(200, marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_sigkills_under_concurrent_writers_lose_nothing_acknowledged(data, monkeypatch, kills):
    rng, is_killed, pause_after = random.Random(0), threading.Event(), Attempts.pause_after

    def give_up_once_killed(attempts, error):
        # A retry that reached the next server would hide what the recovery found.
        if is_killed.is_set():
            raise attempts.failure_for(error) if isinstance(error, TunnelError) else error
        return pause_after(attempts, error)

    monkeypatch.setattr(Attempts, "pause_after", give_up_once_killed)
    kinds = [SharedTableWriter, SharedTableWriter, Assigner, EmbeddingWriter, MapWriter, Publisher]
    in_snapshot = 0
    with (
        ThreadPoolExecutor(len(kinds)) as pool,
        ServerProcess(data_dir=data) as server,
        ExitStack() as clients,
    ):

        def connect():
            clients.close()
            return clients.enter_context(tt.connect(server.address, wait_for_ready=False))

        client = connect()
        writers = [kind(client, seed) for seed, kind in enumerate(kinds)]
        for _ in range(kills):
            goals = [(writer, writer.writes + 1) for writer in writers]
            runs = [pool.submit(writer.run, is_killed) for writer in writers]
            try:
                wait_until(
                    lambda goals=goals, runs=runs: (
                        all(writer.writes >= goal for writer, goal in goals)
                        or any(run.done() for run in runs)
                    ),
                    "every writer to write",
                )
                time.sleep(rng.uniform(0, 0.3))
            finally:
                is_killed.set()
                server.kill()
            for run in runs:
                run.result()
            in_snapshot += any(
                len(list(folder.glob("*.journal"))) > 1 for folder in data.glob("resources/*")
            )
            server.start()
            client = connect()
            is_killed.clear()
            for writer in writers:
                writer.check(client)
            assert folders(data) == sorted(each.uid for each in client.list_resources())
    writes = sum(writer.writes for writer in writers)
    print(
        f"{kills} kills, {in_snapshot} amid a snapshot; {writes:,} writes acknowledged, none lost"
    )
