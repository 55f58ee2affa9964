"""Mirrors that follow a feed. These tests also run on a cluster."""

import asyncio
import gc
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensortable as tt
from tensortable.files import Progress
from tests.support.followers import rows_of
from tests.support.mirrors import (  # noqa: F401
    base_of,
    bases,
    cache,
    fetched,
    fill,
    mirror_threads,
    reason_of,
    vectors,
)
from tests.support.processes import wait_until

SHAPES = {
    "vectors": (int, lambda n: [n, -n] * 8, {"value_dtype": "float32", "value_shape": 16}),
    "text": (lambda n: f"key {n}" * (n % 3 + 1), lambda n: "é" * (n % 40), {"value_dtype": "str"}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_equals_a_model_through_random_writes_folds_and_restarts(client, shape):
    key_of, value_of, spec = SHAPES[shape]
    table = client.create_table(
        "t", key_dtype=type(key_of(0)).__name__.replace("int", "int64"), **spec
    )
    draw, every_key = random.Random(0), list(map(key_of, range(6000)))
    model = {key: value_of(0) for key in every_key[:3000]}
    table.insert(list(model), list(model.values()))
    mirror, seen = table.mirror(live=True), set()
    for step in range(45):
        keys = draw.choices(every_key, k=draw.choice([1, 50, 900]))
        if draw.random() < 0.3:
            table.remove(keys)
            model = {key: model[key] for key in model.keys() - set(keys)}
        else:
            values = [value_of(draw.randrange(1000)) for _ in keys]
            table.insert(keys, values)
            model.update(zip(keys, values, strict=True))
        if step % 20 == 10:
            mirror.close()
            mirror = table.mirror(live=True)
        if step % 5 == 4:
            mirror.sync()
            assert rows_of(mirror) == model
            assert mirror.contains(every_key).tolist() == [key in model for key in every_key]
            assert mirror.find(list(model)).tolist() == list(model.values())
            assert mirror.size() == mirror.info().size == len(model)
        if step == 40:
            wait_until(lambda: len(seen | {base_of(mirror)}) > 1, "a fold")  # noqa: B023
        seen.add(base_of(mirror))


def test_a_trained_table_s_mirror_answers_as_the_table_does(client):
    table = vectors(client, 2000, initializer=tt.Normal(1, seed=1), optimizer=tt.Sgd(0.1))
    keys, draw = np.arange(-5, 2600), np.random.default_rng(0)
    with table.mirror(live=True) as mirror:
        for _ in range(3):
            table.apply_gradients(draw.choice(keys, 500), draw.normal(size=(500, 16)))
            table.remove(draw.choice(keys, 50))
        table.configure(initializer=tt.Uniform(0, 1, seed=2))
        mirror.sync()
        queries, out = draw.normal(size=(3, 16)), np.empty((len(keys), 16), np.float32)
        for read in (
            lambda it: it.find(keys, out=out).copy(),
            lambda it: it.find(np.tile(keys, 2), 7),
            lambda it: it.pool(keys.reshape(-1, 5), missing="skip"),
            lambda it: it.top_k(queries, 3000, exclude=[3])[0],
            lambda it: it.top_k(queries, 5, "cosine")[1],
            lambda it: np.sort(np.concatenate([part for part, _ in it.scan(300)])),
        ):
            assert_array_equal(read(mirror), read(table))


def test_a_trained_embedding_s_mirror_answers_as_the_embedding_does(client):
    draw = np.random.default_rng(0)
    embedding = client.create_embedding("e", draw.normal(size=(3001, 8)), mutable=True)
    ids, query = draw.integers(3001, size=(100, 5)), draw.normal(size=8)
    with embedding.mirror(live=True) as mirror:
        first = base_of(mirror)
        for count in (20, 2000):
            embedding.add(draw.integers(3001, size=count), draw.normal(size=(count, 8)))
            mirror.sync()
            for read in (
                lambda it: it.export(),
                lambda it: it.lookup(ids, max_norm=2),
                lambda it: it.pool(np.where(ids % 2, ids, 10**9), padding_id=10**9),
                lambda it: it.top_k(query, 3001)[0],
            ):
                assert_array_equal(read(mirror), read(embedding))
        wait_until(lambda: base_of(mirror) != first, "a fold")
        assert_array_equal(mirror.export(), embedding.export())


def test_it_has_a_length_a_head_and_a_download_s_progress(client):
    table, progress = vectors(client, 20), Progress()
    with table.mirror(live=True, progress=progress) as mirror:
        table.remove(np.arange(19))
        mirror.sync()
        assert (progress.done, len(mirror), 19 in mirror, 0 in mirror) == (20, 1, True, False)
        assert (mirror.head()[0].tolist(), mirror.shape, mirror.dtype) == ([19], (None, 16), "f4")


def test_it_follows_records_through_updates_and_new_fields(client):
    pa = pytest.importorskip("pyarrow")
    schema = pa.schema({"id": pa.int64(), "at": pa.int64(), "tags": pa.list_(pa.string())})
    table = client.create_table("t", schema=schema, key_column="id", event_time="at")
    table.insert([1, 2], {"at": [5, 5], "tags": [["a"], None]})
    with table.mirror(live=True) as mirror:
        table.insert([1, 2, 3], {"at": [4, 6, 1], "tags": [[], ["b", "c"], None]})
        mirror.sync()
        assert mirror.find_arrow([3, 2, 1, 0]) == table.find_arrow([3, 2, 1, 0])
        table.add_fields({"score": "float32"})
        table.update([3], {"at": [2], "score": [0.5]})
        mirror.sync()
        assert mirror.export_arrow().sort_by("id") == table.export_arrow().sort_by("id")


@pytest.mark.parametrize("evict", ["oldest", "least_frequent"])
def test_it_drops_the_rows_that_are_evicted(client, evict):
    table = vectors(client, 10, max_rows=10, evict=evict)
    with table.mirror(live=True) as mirror:
        for start in range(5, 30, 4):
            fill(table, [0, *range(start, start + 5)], start)
        mirror.sync()
        assert rows_of(mirror) == rows_of(table)


def test_it_drops_the_rows_that_expire(client, clock):
    table = vectors(client, 5, ttl=10)
    with table.mirror(live=True) as mirror:
        clock.advance(6)
        fill(table, [3], 1)
        clock.advance(6)
        wait_until(lambda: list(rows_of(mirror)) == [3])


def test_it_follows_an_assign_and_each_publish_by_itself(client, cache):  # noqa: F811
    table = vectors(client, 3, shards=1)
    with table.mirror(live=True) as mirror:
        table.assign([7], np.ones((1, 16)))
        wait_until(lambda: list(rows_of(mirror)) == [7])
        client.publish({"t": table.copy(quantize="int8")}, replace=True)
        wait_until(lambda: mirror.info().quantize == "int8")
        assert_array_equal(mirror.find([7]), table.find([7]))
        words = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
        words.initialize(["oak"], [0])
        client.publish({"t": words})
        wait_until(lambda: mirror.info().uid == words.info().uid)
        assert mirror.find(["oak", "elm"], tt.OovBuckets(1)).tolist() == [0, 1]
        wait_until(lambda: len(bases(cache)) == 1, "the old copies to go")


def test_a_pinned_handle_s_mirror_keeps_its_resource(client):
    with vectors(client, 1).pin() as pinned:
        mirror = pinned.mirror(live=True)
    client.open_table("t").delete()
    vectors(client, 2)
    mirror.sync()
    assert mirror.size() == 1


def test_a_restart_fetches_only_what_changed(client, fetched):  # noqa: F811
    table = vectors(client, 2000)
    with table.mirror(live=True) as mirror:
        fill(table, [1, 2, 3], 1)
        table.remove([4])
        mirror.sync()
    fill(table, [3, 5000], 2)
    fetched.clear()
    with client.mirror_table("t", live=True) as mirror:
        assert rows_of(mirror) == rows_of(table)
    assert sum(fetched) == 2


def test_an_unpickled_one_shares_the_base_and_follows(client, fetched):  # noqa: F811
    table = vectors(client, 2000)
    with table.mirror(live=True) as mirror:
        pickled = pickle.dumps(mirror)
        assert len(pickled) < 1500
        fetched.clear()
        with pickle.loads(pickled) as other:
            assert base_of(other) == base_of(mirror)
            assert sum(fetched) == 0
            fill(table, [1], 5)
            wait_until(lambda: other.find(1)[0] == 5)


def test_endless_writes_are_folded_into_bases_that_mirrors_share(client, cache):  # noqa: F811
    table, seen = vectors(client, 2000), set()
    with table.mirror(live=True) as one, table.mirror(live=True) as other:
        for turn in range(1, 4):
            seen.add(base_of(one))
            fill(table, np.arange(2000) + 2000 * turn, turn)
            table.remove(np.arange(2000) + 2000 * (turn - 1))
            wait_until(lambda: base_of(one) == base_of(other) not in seen, "a shared new base")
        wait_until(lambda: len(bases(cache)) == 1, "the old bases to go")
        other.sync()
        assert rows_of(other) == rows_of(table)


def test_a_scan_is_of_one_instant_and_holds_up_no_change(client):
    table = vectors(client, 3000, width=256)
    with table.mirror(live=True) as mirror:
        batches = mirror.scan(100)
        first = next(batches)
        fill(table, np.arange(4000), 1, width=256)
        mirror.sync()
        values = np.concatenate([rows for _, rows in (first, *batches)])
        assert (len(values), values.any(), mirror.find(2999)[0]) == (3000, False, 1)


def test_reads_raise_while_the_name_is_deleted_or_of_another_kind(client):
    table = vectors(client, 1)
    with table.mirror(live=True) as mirror:
        table.delete()
        wait_until(lambda: reason_of(mirror.size) == "RESOURCE_NOT_FOUND")
        assert reason_of(mirror.sync) == mirror.error.reason == "RESOURCE_NOT_FOUND"
        other = client.create_embedding("t", [[1]])
        wait_until(lambda: reason_of(mirror.size) == "WRONG_KIND")
        other.delete()
        vectors(client, 2)
        mirror.sync()
        assert (mirror.size(), mirror.error) == (2, None)


def test_closing_or_dropping_it_ends_its_threads(client):
    table, before = vectors(client, 1), mirror_threads()
    gc.disable()
    try:
        closed, dropped = table.mirror(live=True), table.mirror(live=True)
        assert len(mirror_threads() - before) == 4
        closed.close()
        del dropped
        fill(table, [0], 1)
        wait_until(lambda: mirror_threads() <= before)
    finally:
        gc.enable()
    assert reason_of(closed.size) == reason_of(closed.sync) == "CLOSED"


@pytest.mark.parametrize(
    "options",
    [{"live": 1}, {"max_staleness": 5}, *({"live": True, "max_staleness": it} for it in (0, "1"))],
)
def test_bad_options_are_refused(client, options):
    with pytest.raises(tt.InvalidArgumentError, match=list(options)[-1]):
        vectors(client, 0).mirror(**options)


def test_it_works_in_asyncio(server, client, container):
    table = vectors(client, 1)

    async def main():
        async with (
            tt.aio.connect(server.address, container=container) as awaited,
            await awaited.mirror_table("t", live=True, max_staleness=60) as mirror,
        ):
            fill(table, [0], 3)
            await mirror.sync()
            assert (mirror.lag < 60, mirror.error) == (True, None)
            return await mirror.find(0), await mirror.find([0] * 5000)

    assert all((rows == 3).all() for rows in asyncio.run(main()))


def test_a_remote_module_reads_it_and_never_learns(client):
    torch = pytest.importorskip("torch")
    from tensortable.torch import RemoteEmbedding

    table = vectors(client, 2, optimizer=tt.Sgd(1))
    with table.mirror(live=True) as mirror:
        module = RemoteEmbedding(mirror)
        table.apply_gradients([1], -np.ones((1, 16)))
        mirror.sync()
        rows = module(torch.tensor([0, 1]))
        assert (rows[:, 0].tolist(), rows.requires_grad) == ([0, 1], False)
        assert not list(module.parameters())
