"""Several features in one round trip, and reading ahead."""

import collections

import numpy as np
import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")

Pair = collections.namedtuple("Pair", "keys label")


def zeros(client, name, key_dtype="int64", optimizer=None):
    return client.create_table(
        name,
        key_dtype=key_dtype,
        value_dtype="float32",
        initializer=tt.Zeros(),
        optimizer=optimizer or tt.Sgd(1),
    )


def test_features_share_one_round_trip_and_their_keys_are_read_once(client, calls, tmp_path):
    words = zeros(client, "words", "str")
    words.insert(["a", "b", "c"], [1, 2, 4])
    matrix = client.create_embedding("matrix", [[0.5], [1.5]])
    title, body = ttt.RemoteEmbedding(words), ttt.RemoteEmbeddingBag(client.open_table("words"))
    remote, local = ttt.RemoteEmbedding(matrix), ttt.RemoteEmbedding(matrix.mirror(tmp_path))
    features = [
        (title, ["c", "a"]),
        (remote, [1]),
        (local, [0]),
        (body, [["b", "c"]]),
        (title, "a"),
    ]
    modules = [module for module, _ in features]
    calls.clear()
    fetched = ttt.fetch(*features)
    assert ttt.fetch(*zip(modules, fetched, strict=True)) == fetched
    rows = [module(keys).tolist() for module, keys in zip(modules, fetched, strict=True)]
    assert rows == [[4, 1], [[1.5]], [[0.5]], [3], 1]
    assert calls == ["RunBatch"]
    assert words.info().hits == 3


def test_a_feature_that_goes_unused_moves_no_row(client):
    table = zeros(client, "t")
    module = ttt.RemoteEmbedding(table)
    used, _ = ttt.fetch((module, [1]), (module, [2]))
    (module(used) + module(used)).sum().backward()
    ttt.step(module)
    assert [part.tolist() for part in table.export()] == [[1], [-2]]


def test_prefetched_rows_are_exactly_one_step_old(client):
    module, seen = ttt.RemoteEmbedding(zeros(client, "t")), []
    for batch in ttt.prefetch([{"id": torch.tensor([7])}] * 40, {"id": module}):
        rows = module(batch["id"])
        seen.append(-rows.item())
        rows.sum().backward()
        ttt.step(module)
    assert seen == [0, *range(39)]
    assert module([7]).item() == -40


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("kind", [list, tuple, Pair._make, lambda pair: dict(enumerate(pair))])
def test_prefetch_keeps_the_batches_their_order_and_their_type(client, kind, count):
    table = zeros(client, "t")
    table.insert(range(3), [10, 11, 12])
    module = ttt.RemoteEmbedding(table)
    batches = [kind((np.array([number]), number)) for number in range(count)]
    results = list(ttt.prefetch(batches, {0: module}))
    assert [(module(b[0]).item(), b[1]) for b in results] == [(10, 0), (11, 1), (12, 2)][:count]
    for given, result in zip(batches, results, strict=True):
        assert type(result) is type(given)
        assert result[0].keys is given[0]


def test_a_failed_read_raises_where_its_rows_are_used(client):
    module = ttt.RemoteEmbedding(client.create_embedding("matrix", [[0.5]]))
    (fetched,) = ttt.fetch((module, [41]))
    with pytest.raises(tt.InvalidArgumentError, match="41"):
        module(fetched)


def test_keys_fetched_for_another_resource_are_refused(client):
    users, items = (ttt.RemoteEmbedding(zeros(client, name)) for name in ("users", "items"))
    (fetched,) = ttt.fetch((users, [1]))
    with pytest.raises(tt.InvalidArgumentError, match=r"'items'.*'users'"):
        items(fetched)
    with pytest.raises(tt.InvalidArgumentError, match="a pair"):
        ttt.fetch(users, [1])
