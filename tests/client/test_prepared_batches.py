"""A batch that is run again reuses what both ends prepared, and must give the same answers."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.test_prepared_reads import keys, table_of, warmed


def finds(client, *steps):
    batch = client.batch()
    for step in steps:
        batch.find(*step)
    return [rows.tolist() for rows in batch.run()]


def test_any_mix_of_steps_and_shapes_agrees_with_numpy(client):
    random = np.random.default_rng(0)
    matrices = [random.random((50, *shape)).astype("float32") for shape in ((), (3,), (2, 2))]
    tables = []
    for matrix, dtype in zip(matrices, ("int64", "int32", "int64"), strict=True):
        spec = {"key_dtype": dtype, "value_dtype": "float32", "value_shape": matrix.shape[1:]}
        tables.append(client.create_table(f"t{matrix.ndim}", **spec))
        tables[-1].insert(np.arange(50) - 25, matrix)
    embedding = client.create_embedding("e", matrices[1])
    for _ in range(150):
        batch, expected = client.batch(), []
        for number in random.integers(4, size=random.integers(1, 6)):
            shape = [(), (1,), (5,), (6,), (2, 3), (300,)][random.integers(6)]
            rows = random.integers(60, size=shape, dtype="int32" if number == 1 else "int64")
            if number == 3:
                batch.lookup(embedding, np.asarray(rows % 50))
                expected.append(matrices[1][rows % 50])
                continue
            default = [0, -0.0, 7.5][random.integers(3)]
            batch.find(tables[number], np.asarray(rows - 25), default)
            padded = np.full((60, *matrices[number].shape[1:]), default, "float32")
            padded[:50] = matrices[number]
            expected.append(padded[rows])
        for got, wanted in zip(batch.run(), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert got.tobytes() == wanted.tobytes()
            assert (got.flags.writeable, got.flags.aligned) == (True, True)


def test_keys_are_copied_when_the_step_is_added(client):
    table, buffer = table_of(client, "t", 1), keys(1)
    warmed(finds, client, (table, buffer))
    batch = client.batch().find(table, buffer)
    buffer[0] = 2
    batch.find(table, buffer)
    buffer[0] = 9
    assert [rows.tolist() for rows in batch.submit().result()] == [[1], [2]]


def test_no_keys_teach_nothing_about_their_dtype(client):
    embedding = client.create_embedding("e", np.eye(2))
    warmed(lambda: client.batch().lookup(embedding, np.zeros(0)).run())
    with pytest.raises(tt.InvalidArgumentError, match="must be integers"):
        client.batch().lookup(embedding, np.zeros(1)).run()


def test_errors_name_their_step_and_hits_are_counted_once(client):
    first, second = table_of(client, "a", 1), table_of(client, "b", 5)
    warmed(finds, client, (first, keys(1, 9), 0), (second, keys(1, 2)))
    assert [(each.info().hits, each.info().misses) for each in (first, second)] == [(3, 3), (6, 0)]
    with pytest.raises(tt.NotFoundError, match=r"step 1.*table 'b'.*key 9 at position 1"):
        finds(client, (first, keys(1, 2), 0), (second, keys(1, 9)))
    assert first.info().hits == 5


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8"])
def test_an_id_outside_its_embedding_is_refused(client, dtype):
    embedding = client.create_embedding("e", np.arange(300)[:, None])
    (rows,) = warmed(lambda: client.batch().lookup(embedding, keys(0, 127, dtype=dtype)).run())
    assert rows.tolist() == [[0], [127]]
    for bad in (-1,) if dtype == "int8" else (300, -1):
        with pytest.raises(tt.InvalidArgumentError, match=f"step 0.*id {bad} at position 1"):
            client.batch().lookup(embedding, keys(0, bad, dtype=dtype)).run()


def test_a_bad_default_is_refused_with_its_step(client):
    with pytest.raises(tt.InvalidArgumentError, match=r"step 0.*default"):
        finds(client, (table_of(client, "t", 1), keys(1), 10**5000))


@pytest.mark.skipif(np.__version__ < "2", reason="numpy 1 has at most 32 dimensions itself")
def test_too_many_dimensions_are_refused_with_their_step_each_time(client):
    table = table_of(client, None, 1)
    for _ in range(3):
        with pytest.raises(tt.InvalidArgumentError, match=r"step 1.*33 dimensions"):
            finds(client, (table, keys(1), 0), (table, np.zeros((1,) * 33, "int64"), 0))


def test_asking_for_the_size_does_not_make_the_next_batch_start_afresh(client):
    table = table_of(client, "t", 1)
    finds(client, (table, keys(1), 0))
    assert table.size() == 2
    assert len(table._target.resolved.reads) == 1
    client.publish({"t": table_of(client, None, 3, "int32")})
    assert table.size() == 2
    assert repr(finds(client, (table, keys(1), 0))) == "[[3]]"


def test_an_initializer_answers_for_missing_keys(client):
    plain = table_of(client, "plain", 1)
    seeded = table_of(client, "seeded", 1, initializer=tt.Normal(1.0, seed=3))
    expected = [[2], seeded.find([9, 2]).tolist(), [1]]
    steps = (plain, keys(2)), (seeded, keys(9, 2)), (plain, keys(1))
    assert warmed(finds, client, *steps) == expected
    assert seeded.info().misses == 4


def test_it_follows_writes_and_names(client):
    table, other = table_of(client, "t", 1), table_of(client, "other", 4)
    steps = (other, keys(2)), (table, keys(1, 3), 0)
    warmed(finds, client, *steps)
    table.insert([3], [5])
    assert finds(client, *steps) == [[8], [1, 5]]
    client.publish({"t": table_of(client, None, 3, "int32")})
    assert repr(finds(client, *steps)) == "[[8.0], [3, 0]]"
    warmed(finds, client, *steps)
    table.delete()
    with pytest.raises(tt.NotFoundError, match="step 1"):
        finds(client, *steps)


def test_a_closed_handle_is_refused(client):
    pinned = table_of(client, "t", 1).pin()
    warmed(finds, client, (pinned, keys(1)))
    pinned.close()
    with pytest.raises(tt.NotFoundError, match="closed"):
        finds(client, (pinned, keys(1)))


@pytest.mark.parametrize(("steps", "count"), [(200, 3), (6, 5000), (40, 12_000)])
def test_one_too_large_for_one_response_is_answered_in_full(client, steps, count):
    matrix = np.arange(1000 * 32, dtype="float32").reshape(1000, 32)
    embedding = client.create_embedding("e", matrix)
    for ids in np.random.default_rng(0).integers(1000, size=(2, steps, count)):
        batch = client.batch()
        for each in ids:
            batch.lookup(embedding, each)
        assert np.array_equal(batch.run(), matrix[ids])
