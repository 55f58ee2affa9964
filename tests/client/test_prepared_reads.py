"""A read that is made again reuses what both ends prepared, and must give the same answers."""

import copy
import pickle

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.support.proxy import Proxy


def keys(*numbers, dtype="int64"):
    return np.array(numbers, dtype)


def warmed(read, *arguments):
    for _ in range(3):
        answer = read(*arguments)
    return answer


def table_of(client, name, value, dtype="float32", **spec):
    table = client.create_table(name, key_dtype="int64", value_dtype=dtype, **spec)
    table.insert([1, 2], [value, 2 * value])
    return table


def test_each_call_gets_its_own_keys_and_default(client):
    table = table_of(client, "t", 1.5)
    for _ in range(3):
        for default in (0, 0.0, -0.0, 7, 7.5, np.nan, True):
            for asked in (keys(1, 9), keys(9, 2), keys(2, 9, 1, 9)[::2], keys(9, 1, dtype=">i8")):
                expected = [{1: 1.5, 2: 3.0}.get(key, float(default)) for key in asked.tolist()]
                assert repr(table.find(asked, default).tolist()) == repr(expected)


def test_shapes_are_kept_and_answers_are_the_callers_own(client):
    embedding = client.create_embedding("e", np.arange(12, dtype="float16").reshape(4, 3))
    ids = keys(3, 0, 1, 2)
    for asked in (ids, ids.reshape(2, 2), ids.reshape(2, 2).T, ids.astype("int32"), np.array(2)):
        rows = warmed(embedding.lookup, asked)
        assert rows.tolist() == np.arange(12).reshape(4, 3)[asked].tolist()
        assert (rows.flags.writeable, rows.flags.aligned, rows.flags.c_contiguous) == (True,) * 3


def test_tables_whose_requests_are_as_long_are_told_apart(client):
    tables = [table_of(client, name, value) for value, name in enumerate("abc", 1)]
    for _ in range(3):
        assert [table.find(keys(1))[0] for table in tables] == [1, 2, 3]


def test_errors_are_as_the_first_time_and_counted_as_nothing(client):
    table, embedding = table_of(client, "t", 1), client.create_embedding("e", np.eye(2))
    warmed(table.find, keys(1, 2))
    warmed(embedding.lookup, keys(0, 1))
    with pytest.raises(tt.NotFoundError, match=r"table 't'.*key 9 at position 1"):
        table.find(keys(1, 9))
    for bad in (2, -1):
        with pytest.raises(tt.InvalidArgumentError, match=f"id {bad} at position 0"):
            embedding.lookup(keys(bad, 1))
    table.find(keys(1, 9), 0)
    assert (table.info().hits, table.info().misses, embedding.info().hits) == (7, 1, 6)


def test_it_follows_writes_and_names(client):
    table = table_of(client, "t", 1)
    warmed(table.find, keys(1, 3), 0)
    table.insert([3], [5])
    assert table.find(keys(1, 3), 0).tolist() == [1, 5]
    for successor in (
        table_of(client, None, 2),
        table_of(client, None, 3, "int32"),
        table_of(client, None, 4, initializer=tt.Zeros()),
    ):
        client.publish({"t": successor})
        found, expected = table.find(keys(1, 3), 0), successor.find([1, 3], 0)
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
        warmed(table.find, keys(1, 3), 0)
    table.delete()
    with pytest.raises(tt.NotFoundError):
        table.find(keys(1, 3), 0)


def test_an_expired_row_is_a_miss(client, clock):
    table = table_of(client, "t", 1, ttl=10)
    warmed(table.find, keys(1), -1)
    clock.advance(11)
    assert table.find(keys(1), -1).tolist() == [-1]


def test_closing_ends_it_and_copies_go_on(client):
    pinned = table_of(client, "t", 1).pin()
    warmed(pinned.find, keys(2))
    for other in (copy.copy(pinned), pickle.loads(pickle.dumps(pinned))):
        assert warmed(other.find, keys(2)).tolist() == [2]
        other.close()
        with pytest.raises(tt.NotFoundError, match="closed"):
            other.find(keys(2))
    assert pinned.find(keys(1)).tolist() == [1]


def test_it_times_out_and_reconnects(tmp_path):
    with (
        Server(data_dir=tmp_path) as server,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address) as client,
    ):
        table = table_of(client, "t", 1)
        warmed(table.find, keys(1))
        proxy.replies.hold()
        with pytest.raises(tt.DeadlineExceededError, match=r"within 0\.2 s"):
            table.find(keys(1), timeout=0.2)
        # The answer that was held back must not be taken for the next call's.
        proxy.replies.open()
        assert warmed(table.find, keys(2)).tolist() == [2]
        server.stop()
        server.start()
        assert table.find(keys(1)).tolist() == [1]


def test_a_default_that_is_changed_in_place_is_another_default(client):
    table = client.create_table("t", key_dtype="int64", value_dtype="float32", value_shape=2)
    for default in (np.zeros(2, "float32"), np.zeros(2), [0.0, 0.0]):
        assert warmed(table.find, keys(9), default).tolist() == [[0, 0]]
        default[1] = -0.0
        assert repr(table.find(keys(9), default).tolist()) == "[[0.0, -0.0]]"
        assert repr(table.find(keys(9), np.zeros(2, "float32")).tolist()) == "[[0.0, 0.0]]"
    assert table.find(keys(9), np.ones(2, "int32").view("float32")).tolist() != [[1, 1]]
    assert table.find(keys(9), np.ones(2, "int32")).tolist() == [[1, 1]]


def test_a_default_for_each_key_is_checked_against_each_calls_keys(client):
    table = table_of(client, "t", 1)
    assert warmed(table.find, keys(1, 8, 9), [5, 6, 7]).tolist() == [1, 6, 7]
    with pytest.raises(tt.InvalidArgumentError, match="one row for each key"):
        table.find(keys(8, 9), [5, 6, 7])


def test_prepared_reads_are_bounded(client):
    table = table_of(client, "t", 1)
    assert [table.find(9, default) for default in range(300)] == list(range(300))
    table.find(np.arange(2000), np.ones(2000))
    assert len(table._target.resolved.reads) == 300 - 256


@pytest.mark.parametrize("as_given", [np.asarray, np.ndarray.tolist, list])
def test_a_large_default_is_not_kept_however_it_is_nested(client, as_given):
    table = client.create_table("t", key_dtype="int64", value_dtype="float32", value_shape=128)
    rows = np.arange(64 * 128, dtype="float32").reshape(64, 128)
    assert np.array_equal(table.find(np.arange(64), as_given(rows)), rows)
    assert not table._target.resolved.reads
    table.find(np.arange(64), as_given(rows[0]))
    assert len(table._target.resolved.reads) == 1
