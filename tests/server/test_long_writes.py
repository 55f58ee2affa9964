"""A long write is applied in steps. Between them, readers see all of it, and scans wait."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels import rows, table
from tensortable_server import Server, work
from tensortable_server.resources import resource, writer

KEYS = np.arange(300)


class Pauses:
    """Makes every write a long one, with steps of a few rows, and calls a reader between them."""

    def __init__(self, monkeypatch):
        self.reader, self.seen = None, []
        monkeypatch.setattr(writer, "_LONG_EDIT_COST", -1)
        monkeypatch.setattr(resource, "_TURN_SECONDS", 0)
        monkeypatch.setattr(rows, "BLOCK", 40)
        monkeypatch.setattr(table, "_ROWS_FREED_IN_A_STEP", 40)
        mutate = resource.Resource.mutate

        async def mutate_and_pause(target, cost, job):
            has_more = await mutate(target, cost, job)
            if has_more and self.reader:
                self.seen.append(await work.in_thread(self.reader))
            return has_more

        monkeypatch.setattr(resource.Resource, "mutate", mutate_and_pause)

    def during(self, write, reader):
        self.reader, self.seen = reader, []
        write()
        self.reader = None
        return self.seen


@pytest.fixture
def pauses(monkeypatch):
    return Pauses(monkeypatch)


def spelled(numbers, dtype):
    return [f"{n}" + "." * (n % 11) for n in numbers] if dtype == "str" else list(map(int, numbers))


@pytest.mark.parametrize("dtype", ["int64", "str"])
@pytest.mark.parametrize("most", [None, 120])
def test_readers_see_all_of_each_write_between_its_steps(client, pauses, dtype, most):
    handle = client.create_table(key_dtype=dtype, value_dtype=dtype, max_rows=most)
    other = client.create_table(key_dtype="int64", value_dtype="int64")
    random, model, pause_count = np.random.default_rng(0), {}, 0
    every_key, [default] = spelled(KEYS, dtype), spelled([-1], dtype)

    def read():
        values, _ = client.batch().find(handle, every_key, default).find(other, [1], 0).run()
        return values.tolist(), handle.contains(every_key).tolist(), handle.size()

    for number in range(12):
        keys = spelled(random.choice(KEYS, random.integers(50, 250)), dtype)
        values = spelled(random.integers(0, 10**6, len(keys)), dtype)
        is_removal = number % 3 == 2
        for key, value in zip(keys, values, strict=True):
            model.pop(key, None)
            model |= {} if is_removal else {key: value}
        model = dict(list(model.items())[-(most or len(KEYS)) :])
        write = (handle.remove, keys) if is_removal else (handle.insert, keys, values)
        seen = pauses.during(lambda write=write: write[0](*write[1:]), read)
        expected = [model.get(key, default) for key in every_key]
        after = expected, [key in model for key in every_key], len(model)
        assert all(each == after for each in [*seen, read()])
        pause_count += len(seen)
    assert pause_count > 24


@pytest.mark.parametrize("first_most", [None, 1000])
def test_a_smaller_max_rows_evicts_at_one_instant(client, pauses, first_most):
    handle = client.create_table(key_dtype="int64", value_dtype="int64", max_rows=first_most)
    handle.insert(KEYS, KEYS)
    seen = pauses.during(
        lambda: handle.configure(max_rows=10),
        lambda: (handle.contains(KEYS).nonzero()[0].tolist(), handle.size()),
    )
    assert len(seen) > 5
    assert all(each == (KEYS[-10:].tolist(), 10) for each in seen)


def test_rows_go_on_expiring_between_the_steps_of_a_write(client, pauses, clock):
    handle = client.create_table(key_dtype="int64", value_dtype="int64", ttl=10)
    handle.insert(KEYS, KEYS)
    clock.advance(7.5)
    handle.insert([5], [5])
    clock.advance(7.5)

    def read():
        clock.advance(1)
        return handle.contains(KEYS).nonzero()[0].tolist(), handle.size()

    seen = pauses.during(lambda: handle.insert([7], [7]), read)
    assert seen[:4] == [([5, 7], 2), ([5, 7], 2), ([7], 1), ([7], 1)]


@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_a_gradient_step_is_seen_whole_by_lookups_and_pools(client, pauses, kind):
    matrix, options = np.arange(600, dtype="f4").reshape(300, 2), {"optimizer": tt.Sgd(1)}
    if kind == "table":
        handle = client.create_table(
            key_dtype="int64", value_dtype="float32", value_shape=(2,), **options
        )
        handle.insert(KEYS, matrix)
    else:
        handle = client.create_embedding(None, matrix, mutable=True, **options)
    read_rows = handle.find if kind == "table" else handle.lookup
    seen = pauses.during(
        lambda: handle.apply_gradients(KEYS[::-2], np.ones((150, 2), "f4")),
        lambda: (read_rows(KEYS.astype("i4")), handle.pool(KEYS.reshape(-1, 3), combiner="sum")),
    )
    matrix[1::2] -= 1
    assert len(seen) > 2
    for found, pooled in seen:
        assert np.array_equal(found, matrix)
        assert np.array_equal(pooled, matrix.reshape(-1, 3, 2).sum(1))


def test_an_export_or_a_copy_that_begins_between_steps_has_all_of_the_write(client, pauses):
    handle = client.create_table(key_dtype="int64", value_dtype="int64")
    handle.insert(KEYS, KEYS)
    with ThreadPoolExecutor(8) as threads:

        def begin():
            started = [
                threads.submit(handle.export),
                threads.submit(lambda: handle.copy().export()),
            ]
            return wait(started, 0.02).not_done

        seen = pauses.during(lambda: handle.insert(KEYS[:100], -KEYS[:100]), begin)
        assert [len(waiting) for waiting in seen] == [2, 2, 2]
        for future in set().union(*seen):
            keys, values = future.result()
            assert np.array_equal(values, np.where(keys < 100, -keys, keys))


def test_a_stored_table_is_the_same_after_long_writes_and_a_restart(tmp_path, pauses):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        handle = client.create_table("t", key_dtype="int64", value_dtype="int64", max_rows=200)
        handle.insert(KEYS, KEYS)
        handle.remove(KEYS[::2])
        handle.configure(max_rows=30)
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        assert sorted(client.open_table("t").export()[0]) == KEYS[1::2][-30:].tolist()


def test_a_large_map_is_freed_in_a_thread_and_a_write_that_needs_its_room_retries(monkeypatch):
    may_free, discard = threading.Event(), resource._discard
    monkeypatch.setattr(resource, "_discard", lambda held: may_free.wait(30) and discard(held))
    value = np.zeros(10 << 20, np.uint8)
    with Server(memory_limit="16MiB") as server, tt.connect(server.address) as client:
        first, second = client.create_map("first"), client.create_map("second")
        first.insert(0, value)
        first.delete()
        with ThreadPoolExecutor(1) as threads:
            inserting = threads.submit(second.insert, 0, value)
            assert wait([inserting], 0.2).not_done
            assert not second.has_key(0)
            may_free.set()
            assert inserting.result()
        with pytest.raises(tt.ResourceExhaustedError):
            second.insert(1, value)
