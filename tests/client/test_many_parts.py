"""Answers and writes that are too large for one message."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import ATOMIC_BYTES, MIB
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import ScanRequest
from tests.client.samples import as_dict, assert_identical
from tests.support.plain import Stubs
from tests.support.proxy import Proxy

COUNT = 6000


@pytest.mark.parametrize("mutable", [False, True])
def test_defaults_and_the_mask_stay_with_their_keys_across_parts(client, mutable):
    table = client.create_table(
        key_dtype="int64", value_dtype="int64", value_shape=100, mutable=mutable
    )
    keys, rows = np.arange(COUNT), np.arange(COUNT * 100).reshape(COUNT, 100)
    (table.assign if mutable else table.initialize)(keys[::3], rows[::3])
    values, found = table.find_with_mask(keys.reshape(2, -1), -rows.reshape(2, -1, 100))
    assert_identical(found, (keys % 3 == 0).reshape(2, -1))
    assert_identical(values, np.where(keys[:, None] % 3, -rows, rows).reshape(2, -1, 100))


@pytest.mark.parametrize("mutable", [False, True])
def test_strings_of_very_different_lengths_cross_parts(client, mutable):
    table = client.create_table(key_dtype="str", value_dtype="str", mutable=mutable)
    entries = {f"k{n}": f"é{n}" * (n % 300) for n in range(0, COUNT, 2)} | {"k8": "x" * 3 * MIB}
    (table.assign if mutable else table.initialize)(list(entries), list(entries.values()))
    keys = [f"k{n}" for n in range(COUNT)]
    expected = [entries.get(key, key * 99) for key in keys]
    assert table.find(keys, [key * 99 for key in keys]).tolist() == expected
    assert as_dict(table) == entries


def test_oov_buckets_and_missing_keys_keep_their_positions_across_parts(client):
    table = client.create_table(key_dtype="int64", value_dtype="int64", mutable=False)
    table.initialize([0], [0])
    keys, buckets = np.zeros(300_000, np.int64), tt.OovBuckets(10**9)
    keys[-3:] = 1, 2, 3
    assert table.find(keys, buckets)[-4:].tolist() == table.find([0, 1, 2, 3], buckets).tolist()
    with pytest.raises(tt.NotFoundError, match="key 1 at position 299997"):
        table.find(keys)


def test_contains_crosses_parts(client):
    table = client.create_table(key_dtype="int32", value_dtype="bool", mutable=False)
    table.initialize([3], [True])
    keys = np.arange(1_200_000, dtype=np.int32) % 7
    assert_identical(table.contains(keys), keys == 3)


def test_a_write_past_the_atomic_size_is_checked_whole_and_applied_in_order(client):
    table = client.create_table(key_dtype="str", value_dtype="uint8", value_shape=MIB)
    count = ATOMIC_BYTES // MIB + 2
    keys = [str(n % 5) for n in range(count)]
    rows = np.arange(count, dtype=np.uint8).repeat(MIB).reshape(count, MIB)
    with pytest.raises(tt.InvalidArgumentError, match="UTF-8"):
        table.insert([*keys[:-1], b"\xff"], rows)
    assert table.size() == 0
    table.insert(keys, rows)
    assert_identical(table.find(keys[-5:]), rows[-5:])


def test_a_conflict_in_the_last_part_of_initialize_leaves_nothing(client):
    table = client.create_table(
        key_dtype="int64", value_dtype="int64", value_shape=100, mutable=False
    )
    with pytest.raises(tt.FailedPreconditionError, match=f"positions 0 and {COUNT - 1}"):
        table.initialize(np.arange(COUNT) % (COUNT - 1), np.arange(COUNT * 100).reshape(-1, 100))
    assert not table.info().initialized


@pytest.mark.parametrize("mutable", [False, True])
def test_a_matrix_is_uploaded_looked_up_pooled_and_exported_in_parts(client, mutable):
    matrix = np.arange(COUNT * 100.0).reshape(COUNT, 100)
    embedding = client.create_embedding(None, matrix, mutable=mutable)
    ids = np.random.default_rng(0).integers(0, COUNT, (COUNT, 2))
    assert_identical(embedding.export(), matrix)
    assert_identical(embedding.lookup(ids), matrix[ids])
    assert_identical(embedding.pool(ids), matrix[ids].sum(1))


def test_a_map_is_listed_and_encoded_in_parts(client):
    tensors = client.create_map()
    for key in range(5):
        tensors.insert(key, np.full(MIB // 8, key))
    items = client.decode_map(tensors.encode()).items()
    assert sorted(key.item() for key, _ in items) == [0, 1, 2, 3, 4]
    for key, value in items:
        assert_identical(value, np.full(MIB // 8, key))


def test_a_table_of_many_columns_travels_in_runs_that_grow_with_them(client, server, container):
    columns, keys = {f"c{number}": "int64" for number in range(900)}, np.arange(1100)
    table = client.create_table("wide", key_dtype="int64", value_dtype=columns, mutable=False)
    table.initialize(keys, dict.fromkeys(columns, -keys))
    assert table.copy().export()[1]["c899"].tolist() == (-keys).tolist()
    request = ScanRequest(resource=Ref(container=container, name="wide"), large_parts=True)
    with Stubs(server.address) as stubs:
        large = stubs.complete("Scan", request)
        request.large_parts = False
        small = stubs.complete("Scan", request)
    assert [part.keys.shape[0] for part in large] == [512, 512, 76]
    assert max(part.ByteSize() for part in small) < 1.1 * 2**20


@pytest.mark.parametrize("write", ["insert", "remove"])
def test_a_write_neither_waits_for_a_stalled_reader_nor_shows_in_its_answer(
    client, server, container, background, write
):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", value_shape=1024)
    table.insert([0, 1], np.ones((2, 1024), np.int64))
    keys = np.arange(ATOMIC_BYTES // 8192) % 2
    with Proxy(server.address) as proxy, tt.connect(proxy.address, container=container) as slow:
        theirs = slow.open_table("t")
        proxy.replies.hold(after=MIB)
        found = background(theirs.find, keys)
        proxy.replies.wait_until_holding()
        table.remove([1]) if write == "remove" else table.insert([1], np.zeros((1, 1024), np.int64))
        assert not table.find([1], 0).any()
        proxy.replies.open()
        assert (found.result() == 1).all()


def test_a_key_that_a_stalled_reader_lacks_fails_its_read_and_not_a_write(
    client, server, container, background
):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", value_shape=1024)
    table.insert([0], np.ones((1, 1024), np.int64))
    keys = np.zeros(ATOMIC_BYTES // 8192, np.int64)
    keys[-1] = 1
    with Proxy(server.address) as proxy, tt.connect(proxy.address, container=container) as slow:
        theirs = slow.open_table("t")
        proxy.replies.hold(after=MIB)
        found = background(theirs.find, keys)
        proxy.replies.wait_until_holding()
        table.insert([1], np.ones((1, 1024), np.int64))
        proxy.replies.open()
        with pytest.raises(tt.NotFoundError, match="key 1 at position 8191"):
            found.result()


@pytest.mark.parametrize("count", [3, 30_001])
@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_an_answer_is_aligned_and_writable_and_no_later_call_changes_it(client, dtype, count):
    embedding = client.create_embedding(None, np.arange(6).reshape(2, 3).astype(dtype))
    rows = embedding.lookup(np.ones(count, np.int64))
    embedding.lookup(np.zeros(count, np.int64))
    rows += 1
    assert rows.flags.carray
    assert (rows == [4, 5, 6]).all()
