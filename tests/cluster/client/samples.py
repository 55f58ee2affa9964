"""Small resources, and where their shards are."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tensortable as tt
from tensortable import admin
from tensortable_core.sharding import shards_of_keys
from tests.support.processes import wait_until

KEYS = np.arange(60)
SHARDS = shards_of_keys(KEYS, 3)
ONES = np.ones(len(KEYS))


def counters(client, name, shards=3, **options):
    """A table of zeros, in which a step subtracts its gradients."""
    table = client.create_table(
        name,
        key_dtype="int64",
        value_dtype="float64",
        optimizer=tt.Sgd(1),
        shards=shards,
        **options,
    )
    table.insert(KEYS, 0 * ONES)
    return table


def filled(client, name, value, **options):
    """An embedding that has `value` everywhere."""
    return client.create_embedding(name, np.full((len(KEYS), 1), value), **options)


def addresses_of(client, handle):
    """For each shard, where its replicas are."""
    uid, status = handle.info().uid, admin.cluster_status(client)
    addresses = {node.id: node.address for node in status.nodes}
    (layout,) = [it.layout for it in status.resources if it.layout.description.uid == uid]
    return [[addresses[node] for node in shard.nodes] for shard in layout.shards]


@contextlib.contextmanager
def repeating(*jobs, pause=0):
    """Repeats each on a thread. It gives a function that waits until all have run some more."""
    stop, counts = threading.Event(), [0] * len(jobs)

    def repeat(number):
        while not stop.wait(pause):
            jobs[number]()
            counts[number] += 1

    def run_more(times):
        goal = np.add(counts, times)
        wait_until(lambda: all(counts >= goal) or any(each.done() for each in running))

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, number) for number in range(len(jobs))]
        try:
            yield run_more
        finally:
            stop.set()
    for each in running:
        each.result()
