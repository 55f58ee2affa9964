"""A client that remembers a layout, after another client has published over its name."""

import numpy as np
import pytest

import tensortable as tt


def rows(count, **options):
    return {"matrix": np.arange(count, dtype="float32")[:, None], "shards": 3, **options}


def in_a_batch(client, embedding):
    batch = client.batch()
    batch.lookup(embedding, [19])
    return batch.run()[0]


def after_a_step(client, embedding):
    other = client.create_embedding(None, np.ones((1, 1)), mutable=True, optimizer=tt.Sgd(1))
    batch = client.batch()
    batch.lookup(embedding, [19])
    batch.apply_gradients(other, [0], [[1.0]])
    return batch.run()[0]


@pytest.mark.parametrize(
    "read",
    [
        lambda client, embedding: embedding.lookup([19]),
        lambda client, embedding: embedding.pool([[19]]),
        in_a_batch,
        after_a_step,
    ],
    ids=["lookup", "pool", "batch", "batch with a write"],
)
def test_the_new_ids_of_a_larger_embedding_are_served(client, other, read):
    embedding = client.create_embedding("e", **rows(10))
    embedding.lookup([9])
    other.publish({"e": other.create_embedding(None, **rows(20))})
    assert read(client, embedding).tolist() == [[19]]
    with pytest.raises(tt.InvalidArgumentError, match="20"):
        embedding.lookup([20])


def test_assign_is_served_once_the_name_means_one_shard(client, other):
    spec = {"key_dtype": "int64", "value_dtype": "int64"}
    table = client.create_table("t", **spec, shards=3)
    table.insert([1], [1])
    other.publish({"t": other.create_table(**spec)})
    table.assign([2], [2])
    assert other.open_table("t").export()[0].tolist() == [2]


def test_a_write_is_served_once_the_name_means_a_mutable_resource(client, other):
    embedding = client.create_embedding("e", **rows(10))
    embedding.lookup([9])
    other.publish({"e": other.create_embedding(None, **rows(20, mutable=True))})
    embedding.update([19], [[-1]])
    assert embedding.lookup([19]).tolist() == [[-1]]
