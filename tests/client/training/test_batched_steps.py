"""Batches that write."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.client.training.tables import OPTIMIZERS, floats, rows_of, state_of
from tests.support.processes import run_function


@pytest.fixture
def pair(client):
    return [floats(client, name, optimizer=tt.Sgd(1)) for name in "ab"]


def test_a_read_sees_the_steps_before_it(client, pair):
    a, b = pair
    batch = client.batch().find(a, 1, 9).apply_gradients(a, [1], [1]).find(a, 1).find(b, 1, 9)
    batch.apply_gradients(b, [1], [1], lr=2).pool(b, [[1, 1]])
    assert batch.run() == [9, None, -1, 9, None, [-4]]
    assert batch.submit().result() == [-1, None, -2, -2, None, [-8]]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_several_steps_of_one_resource_are_as_separate_calls(client, optimizer, dtype):
    rng, batch = np.random.default_rng(0), client.batch()
    together, apart = (floats(client, value_dtype=dtype, optimizer=optimizer) for _ in range(2))
    for count in (9, 0, 3, 9):
        keys, gradients = rng.integers(0, 8, count), rng.normal(size=count)
        batch.apply_gradients(together, keys, gradients)
        apart.apply_gradients(keys, gradients)
    batch.run()
    assert state_of(together) == state_of(apart)


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda batch, a, b: batch.apply_gradients(b, [1], [np.nan]), "must be finite"),
        (lambda batch, a, b: batch.apply_gradients(b, [1], [3e38], lr=2), "not be finite"),
        (lambda batch, a, b: batch.find(b, [1]), "key 1 at position 0 is missing"),
        (lambda batch, a, b: batch.find(a, [1, 2]), "key 2 at position 1 is missing"),
        (lambda batch, a, b: batch.pool(a, [1], [0, 5]), "offsets must"),
        (lambda batch, a, b: batch.find(a, 1).apply_gradients(a, [], []), "between two"),
    ],
)
def test_one_bad_step_leaves_everything_unwritten(client, pair, spoil, error):
    with pytest.raises(tt.TensorTableError, match=f"step [12] of the batch.*{error}"):
        spoil(client.batch().apply_gradients(pair[0], [1], [1]), *pair).run()
    assert [(rows_of(each), each.info().steps) for each in pair] == [({}, 0)] * 2


def test_so_does_a_lack_of_memory():
    with Server(memory_limit="4MiB") as server, tt.connect(server.address) as client:
        small = floats(client, optimizer=tt.Sgd(1))
        large = floats(client, value_shape=1000, optimizer=tt.Adam(1))
        batch = client.batch().apply_gradients(small, [1], [1])
        with pytest.raises(tt.ResourceExhaustedError, match="step 1"):
            batch.apply_gradients(large, np.arange(400), np.ones((400, 1000))).run()
        assert small.size() == large.size() == 0


def test_batches_in_opposite_orders_never_wait_for_each_other(tmp_path):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")

        def step(number):
            first, second = (a, b) if number % 2 else (b, a)
            client.batch().apply_gradients(first, 1, 1).apply_gradients(second, 1, 1).run()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(step, range(60)))
        assert rows_of(a) == rows_of(b) == {1: -60}


def step_around_a_fork(address, container):
    client = tt.connect(address, container=container)
    batch = client.batch().apply_gradients(client.open_table("a"), 1, 1)
    batch.run()
    if not (child := os.fork()):
        batch.run()
        os._exit(0)
    os.waitpid(child, 0)
    batch.run()


def test_a_forked_child_s_batch_does_not_pass_for_its_parent_s(server, container, pair):
    run_function(step_around_a_fork, server.address, container)
    assert rows_of(pair[0]) == {1: -3}
