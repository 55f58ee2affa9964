"""A user's program, for mypy --strict to check and for nothing to run.

Strict mode reports an ignore that is not needed, so each one here proves that a mistake is caught.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, assert_type

import numpy as np
from numpy.typing import NDArray

import tensortable as tt
from tensortable_server import Server
from tensortable_testing import ServerProcess

Array = NDArray[Any]
Mask = NDArray[np.bool_]


def connecting() -> None:
    with Server(lease_seconds=5) as server, tt.connect(server.address, timeout=None) as client:
        assert_type(server, Server)
        assert_type(client, tt.Client)
        assert_type(client.container("other"), tt.Client)
        assert_type(client.list_resources(), list[tt.ResourceInfo])
        assert_type(client.list_containers(), list[str])


def restarting() -> None:
    with ServerProcess(data_dir="data") as server:
        assert_type(server.address, str)


def tables(client: tt.Client) -> None:
    table = client.create_table("t", key_dtype=str, value_dtype=np.float32, value_shape=(2,))
    assert_type(table, tt.Table)
    table.insert(["a"], [[1.0, 2.0]])
    table.initialize_from_file(Path("vocab.txt"), key_column=0, value_column="line_number")
    assert_type(table.find([["a"], ["b"]], default=0), Array)
    assert_type(table.find(b"a", tt.OovBuckets(3)), Array)
    assert_type(table.find_with_mask(np.arange(3), 0), tuple[Array, Mask])
    assert_type(table.contains("a"), Mask)
    assert_type(table.pool(["a"], [0, 1], combiner="mean", missing="skip"), Array)
    assert_type(table.export(), tuple[Array, Array])
    assert_type(table.scan(), Iterator[tuple[Array, Array]])


def records(client: tt.Client) -> None:
    table = client.create_table(key_dtype="int64", value_dtype={"a": "str", "b": ("int8", (2,))})
    table.insert([1], {"a": ["x"], "b": np.zeros((1, 2))})
    assert_type(table.find([1], {"a": "?"}), Array)


def embeddings(client: tt.Client) -> None:
    embedding = client.create_embedding(None, np.eye(3), mutable=True)
    assert_type(embedding, tt.Embedding)
    embedding.update([0], [[1, 2, 3]])
    assert_type(embedding.lookup([[0, 1]], max_norm=1), Array)
    assert_type(embedding.pool([[0, 1]], padding_id=0), Array)
    assert_type(embedding.export(), Array)


def batches(client: tt.Client, table: tt.Table, embedding: tt.Embedding) -> tt.Batch:
    ids, rows = client.batch().find(table, ["a"], 0).lookup(embedding, tt.Previous()).run()
    assert_type((ids, rows), tuple[Array, Array])
    [(values, found)] = client.batch().find_with_mask(table, ["a"], 0).submit().result()
    assert_type((values, found), tuple[Array, Mask])
    assert_type(client.batch().find_with_mask(table, ["a"], 0).find(table, "a").run(), list[Any])
    empty, begun = client.batch(), client.batch().pool(embedding, [[0]])
    for key in range(3):
        empty.find_with_mask(table, key, 0)
        begun = begun.lookup(embedding, key)
    assert_type(empty.run(), list[Any])
    assert_type(begun.run()[3], Array)
    begun = begun.apply_gradients(embedding, [0], [[1]])
    empty.apply_gradients(table, tt.Previous(), [1])  # type: ignore[arg-type]
    return begun


async def awaited_batches(client: tt.aio.Client, table: tt.aio.Table) -> None:
    batch = client.batch().find(table, ["a"]).find(table, tt.Previous(0, "id"))
    assert_type(await batch.run(), list[Array])


def maps(client: tt.Client) -> None:
    entries = client.create_map()
    assert_type(entries.insert([1, 2], "a"), bool)
    assert_type(entries.has_key(1), bool)
    assert_type(entries.lookup(1), Array)
    assert_type(entries.items(), list[tuple[Array, Array]])
    assert_type(entries.copy().add(entries.zeros_like()), tt.TensorMap)
    assert_type(client.decode_map(entries.encode()), tt.TensorMap)


def lifetimes(client: tt.Client) -> None:
    table, embedding = client.open_table("t"), client.open_embedding("e")
    assert_type(client.pin(table, embedding), tuple[tt.Table, tt.Embedding])
    with table.pin() as pinned:
        assert_type(pinned, tt.Table)
    assert_type(table.info().kind, Literal["table", "embedding", "map"])
    assert_type(table.size(), int)
    client.publish({"a": table, "b": embedding}, expect={"a": table.info().uid, "b": None})


def errors(error: tt.NotFoundError) -> tuple[tt.TensorTableError, LookupError]:
    assert_type(error.reason, tt.Reason)
    return error, error


def mistakes(client: tt.Client, table: tt.Table) -> None:
    tt.connect(casting="unsafe")  # type: ignore[arg-type]
    table.pool([[1]], combiner="median")  # type: ignore[arg-type]
    table.find([1], defualt=0)  # type: ignore[call-arg]
    client.open_embedding("e").find([1])  # type: ignore[attr-defined]
