"""Handles, pins and mirrors in the workers of a real DataLoader."""

import contextlib
import multiprocessing
import os
import threading

import pytest

import tensortable as tt
from tensortable_server import Server
from tests.client.frameworks.readers import KEYS, Readers
from tests.support.processes import PATIENCE, run_function, wait_until

torch = pytest.importorskip("torch")


@contextlib.contextmanager
def another_thread_in_calls(table):
    stop, answers = threading.Event(), set()

    def read():
        while not stop.is_set():
            answers.add(int(table.find(KEYS).sum()))

    # Not a pool's thread, which a child would try to join as it exits.
    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    wait_until(lambda: answers)
    yield
    assert reader.is_alive()
    stop.set()
    reader.join()
    assert answers == {10 * KEYS.sum()}


def readers_of(client, cache):
    def static(name):
        table = client.create_table(name, key_dtype="int64", value_dtype="int64", mutable=False)
        table.initialize(KEYS, 10 * KEYS)
        return table

    # Nothing but the parent's pins keeps these two.
    pinned, private = static("gone").pin(), client.create_embedding(None, 10 * KEYS[:, None])
    client.open_table("gone").delete()
    named = static("named")
    return Readers(client, named, pinned, private, named.mirror(cache))


def load(readers, method, rounds):
    # A spawned worker imports torch, which is most of its cost, and shares nothing with another.
    workers = 1 if method == "spawn" else 2
    loader = torch.utils.data.DataLoader(
        readers, None, num_workers=workers, multiprocessing_context=method, timeout=2 * PATIENCE
    )
    for _ in range(rounds):
        with another_thread_in_calls(readers.pinned):
            batches = iter(loader)
        pids, rows = zip(*batches, strict=True)
        assert len(set(pids) - {os.getpid()}) == workers
        for index, each in enumerate(rows):
            assert (each.numpy() == 10 * KEYS[index::4]).all()
        assert readers.pinned.info().refcount == readers.private.info().refcount == 1


def play(address, container, cache, forks, forkservers, spawns):
    multiprocessing.set_forkserver_preload(["torch", "tensortable"])
    load(readers_of(tt.connect(address, container=container), cache), "fork", forks)
    # These two also work in a process that hosts its server, where fork does not.
    with Server() as hosted:
        readers = readers_of(tt.connect(hosted.address), cache)
        load(readers, "forkserver", forkservers)
        load(readers, "spawn", spawns)
    print("done")


@pytest.mark.parametrize(
    "rounds",
    [(3, 2, 1), pytest.param((100, 100, 100), marks=[pytest.mark.long, pytest.mark.timeout(3000)])],
    ids=["a few rounds", "a hundred rounds"],
)
def test_workers_read_however_they_start(server, client, container, tmp_path, rounds):
    arguments = server.address, container, str(tmp_path), *rounds
    output, errors = run_function(play, *arguments, timeout=3000)
    assert output == "done\n"
    for trouble in ("Traceback", "RuntimeWarning", "skipping fork() handlers"):
        assert trouble not in errors
