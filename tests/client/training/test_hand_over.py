"""Copies and checkpoints of several resources as of one step, and putting a checkpoint back."""

import asyncio
import contextlib
import threading
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable.adapters import save_together
from tests.client.training.tables import floats, rows_of, state_of

KEYS = np.arange(60)


@pytest.fixture
def pair(client):
    """Each step of `training` takes 1 from every row of both."""
    users = floats(client, "users", optimizer=tt.Sgd(1), initializer=tt.Zeros())
    users.insert(KEYS, np.zeros(60))
    matrix = np.zeros((60, 1), "float32")
    return users, client.create_embedding("items", matrix, mutable=True, optimizer=tt.Sgd(1))


@contextlib.contextmanager
def training(background, step, trainers=2):
    stopped = threading.Event()

    def train():
        while not stopped.is_set():
            step()

    running = [background(train) for _ in range(trainers)]
    try:
        yield
    finally:
        stopped.set()
        for trainer in running:
            trainer.result()


def step_of(client, users, items):
    batch = client.batch().apply_gradients(users, KEYS, np.ones(60))
    return batch.apply_gradients(items, KEYS, np.ones((60, 1))).run


def test_copies_made_during_training_are_of_one_step(client, pair, background):
    steps = set()
    with training(background, step_of(client, *pair)):
        while len(steps) < 8:
            users, items = client.copy(*pair)
            step = users.info().copied_at_step
            assert items.info().copied_at_step == step
            assert {*users.find(KEYS).tolist(), *items.export().ravel().tolist()} == {-step}
            steps.add(step)


def test_one_copy_made_during_plain_steps_is_of_one_step(client, pair, background):
    users, steps = pair[0], set()
    with training(background, lambda: users.apply_gradients(KEYS, np.ones(60))):
        while len(steps) < 5:
            copy = users.copy(mutable=True)
            assert set(copy.find(KEYS).tolist()) == {-copy.info().steps}
            steps.add(copy.info().copied_at_step)


def test_checkpoints_saved_during_training_are_of_one_step(client, pair, background, tmp_path):
    paths, seen = [tmp_path / "users.safetensors", tmp_path / "items.safetensors"], set()
    with training(background, step_of(client, *pair)):
        while len(seen) < 4:
            step, other = save_together(dict(zip(paths, pair, strict=True)))
            users = client.load_table(None, paths[0], mutable=True)
            items = client.load_embedding(None, paths[1], mutable=True)
            assert {*users.find(KEYS).tolist(), *items.export().ravel().tolist()} == {-step}
            assert other == step
            seen.add(step)


def test_a_copy_records_its_step_and_time_and_passes_them_on(client, pair):
    step_of(client, *pair)()
    before = time.time()
    copy = pair[0].copy("copy")
    info = copy.info()
    assert (info.copied_at_step, info.steps, info.last_write) == (1, 0, None)
    assert before <= info.copied_at <= time.time()
    again = copy.copy().info()
    assert (again.copied_at_step, again.copied_at) == (1, info.copied_at)
    assert pair[0].info().copied_at is None


def test_the_last_write_moves_with_writes_alone(client):
    table = floats(client, optimizer=tt.Sgd(1))
    before = time.time()
    table.apply_gradients(KEYS, np.ones(60))
    assert before <= (written := table.info().last_write) <= time.time()
    table.find(KEYS), table.copy(), client.publish({"named": table})
    with pytest.raises(tt.InvalidArgumentError):
        table.apply_gradients([1], [np.nan])
    assert table.info().last_write == written
    table.remove([1])
    assert table.info().last_write > written


def test_copies_for_serving_go_to_another_container_without_the_initializer(
    client, pair, container
):
    serving = client.container(f"{container}-serving")
    users, items = client.copy(*pair, container=f"{container}-serving", initializer=None)
    serving.publish({"users": users, "items": items})
    assert pair[0].find(99) == 0
    with pytest.raises(tt.NotFoundError, match="key 99"):
        serving.open_table("users").find(99)
    zeros = users.copy("zeros", container=container, initializer=tt.Zeros())
    assert (zeros.container, zeros.find(99)) == (container, 0)
    serving.reset()


def test_static_sources_and_repeats_are_copied_too(client, pair):
    static = pair[0].copy()
    copies = client.copy(pair[0], static, pair[0], mutable=True)
    assert len({each.info().uid for each in copies}) == 3
    assert [rows_of(each) for each in copies] == [rows_of(static)] * 3
    assert client.copy() == ()


def test_copies_follow_a_name_that_has_moved(client, pair):
    new = floats(client, optimizer=tt.Sgd(1))
    new.insert([5], [7])
    client.publish({"users": new})
    assert rows_of(client.copy(*pair)[0]) == {5: 7}


def test_a_refused_copy_names_its_cause(client, pair):
    with pytest.raises(tt.FailedPreconditionError, match=r"'empty'.*it is empty"):
        client.copy(pair[1], floats(client, "empty"))
    with pytest.raises(tt.InvalidArgumentError, match="found a map"):
        client.copy(pair[0], client.create_map())
    with pytest.raises(tt.InvalidArgumentError, match="only a table has an initializer"):
        client.copy(*pair, initializer=tt.Zeros())


def test_asyncio_copies_and_restores(server, container, pair, tmp_path):
    async def main():
        async with tt.aio.connect(server.address, container=container) as client:
            users, items = await client.open_table("users"), await client.open_embedding("items")
            await users.save(path := tmp_path / "users.safetensors", state=True)
            await users.apply_gradients([1], [1])
            copy, _ = await client.copy(users, items)
            await users.restore(path)
            return await copy.find(1), await users.find(1)

    assert asyncio.run(main()) == (-1, 0)


@pytest.mark.parametrize(
    "keys", [[3, 10**15, -1], ["a", "", "é" * 2**20, "a\0"]], ids=["int", "str"]
)
def test_a_restore_rolls_a_table_back_in_place_any_number_of_times(client, tmp_path, keys):
    dtype = "str" if isinstance(keys[0], str) else "int64"
    table = floats(client, "t", key_dtype=dtype, optimizer=tt.Adam(0.1), ttl=1e6)
    pinned, ones = table.pin(), np.ones(len(keys))
    table.apply_gradients(keys[1:], ones[1:])
    table.save(path := tmp_path / "t.safetensors", state=True)
    saved, uid = state_of(table), table.info().uid
    table.apply_gradients(keys, ones)
    later = state_of(table)
    for _ in range(2):
        table.configure(optimizer=tt.Sgd(1), ttl=None)
        table.restore(path)
        assert (state_of(pinned), table.info().uid) == (saved, uid)
        pinned.apply_gradients(keys, ones)
        assert state_of(table) == later


def test_a_private_embedding_and_an_empty_table_are_restored(client, tmp_path):
    matrix = np.arange(14, dtype="float32").reshape(7, 2)
    embedding = client.create_embedding(None, matrix, mutable=True, optimizer=tt.Adagrad(0.1))
    table = floats(client, key_dtype="str", optimizer=tt.Adagrad(0.1))
    for resource, keys, rows in ((embedding, [6], [[1, 1]]), (table, ["a"], [1])):
        resource.save(path := tmp_path / "saved.safetensors", state=True)
        saved = state_of(resource)
        resource.apply_gradients(keys, rows)
        resource.restore(path)
        assert state_of(resource) == saved


def test_a_checkpoint_of_something_else_changes_nothing(client, pair, tmp_path):
    users, items = pair
    path, before = tmp_path / "other.safetensors", [*map(state_of, pair)]
    taller = client.create_embedding(None, np.ones((61, 1), "float32"), mutable=True)
    for target, source, state, problem in [
        (items, taller, True, "it has 60 rows, and the checkpoint has 61"),
        (users, floats(client, value_shape=2), True, r"holds a .*float32\[2\], and not"),
        (users, floats(client), True, r"initializer=None, not Zeros\(\); configure"),
        (items, items, False, "state=True"),
    ]:
        path.unlink(missing_ok=True)
        source.save(path, state=state)
        with pytest.raises(tt.InvalidArgumentError, match=problem):
            target.restore(path)
    assert [*map(state_of, pair)] == before
