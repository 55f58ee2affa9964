"""Many reads in one round trip."""

import array
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensortable as tt
from tensortable_core.limits import MAX_BATCH_STEPS
from tensortable_server import Server
from tests.support.processes import wait_until


@pytest.fixture
def prices(client):
    table = client.create_table("prices", key_dtype="str", value_dtype="float32")
    table.insert(["oak", "elm"], [1.5, 2.5])
    return table


@pytest.fixture
def matrix(client):
    return client.create_embedding("matrix", np.arange(12, dtype=np.float32).reshape(4, 3))


def test_each_step_gives_what_its_own_call_would(client, prices, matrix):
    people = client.create_table(key_dtype="int64", value_dtype={"age": "int8", "city": "str"})
    people.insert([4], {"age": [31], "city": ["Oslo"]})
    found, (values, mask), rows, pooled, skipped, records = (
        client.batch()
        .find(prices, [["elm", "fir"]], -1)
        .find_with_mask(prices, ["fir", "oak"], 0)
        .lookup(matrix, 3)
        .pool(matrix, [0, 1, 2], [0, 2, 3], combiner="mean")
        .pool(prices, [["oak", "fir", "elm"]], missing="skip")
        .find(people, [5, 4], {"city": "?"})
        .run()
    )
    assert found.tolist() == [[2.5, -1]]
    assert (values.tolist(), mask.tolist()) == ([0, 1.5], [False, True])
    assert rows.tolist() == [9, 10, 11]
    assert pooled.tolist() == [[1.5, 2.5, 3.5], [6, 7, 8]]
    assert skipped.tolist() == [4]
    assert records.tolist() == [(0, "?"), (31, "Oslo")]
    assert rows.flags.writeable


def test_no_steps_and_no_keys_are_fine(client, prices):
    assert client.batch().run() == []
    assert client.batch().find(prices, []).run()[0].shape == (0,)


def test_answers_of_many_parts_and_many_steps_keep_their_order(client, matrix):
    ids = np.random.default_rng(0).integers(0, 4, 400_000)
    batch = client.batch().lookup(matrix, ids)
    for step in range(1500):
        batch.lookup(matrix, [step % 4])
    large, *small = batch.run()
    assert_array_equal(large, matrix.export()[ids])
    assert [row[0, 0] for row in small] == [3 * (step % 4) for step in range(1500)]


def test_steps_may_be_in_several_containers(client, container, prices):
    elsewhere = client.container(f"{container}-other")
    other = elsewhere.create_embedding(None, [[7]])
    assert client.batch().lookup(other, 0).find(prices, "oak").run() == [[7], 1.5]


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [(["fir"], tt.NotFoundError, "'fir'"), ([1], tt.InvalidArgumentError, "must be str")],
)
def test_a_failure_names_its_step_and_resource(client, prices, matrix, keys, error, words):
    with pytest.raises(error, match=f"step 1 of the batch: table 'prices'.*{words}"):
        client.batch().lookup(matrix, [0]).find(prices, keys).run()


def test_a_handle_of_the_wrong_kind_is_refused_at_once(client, matrix):
    with pytest.raises(tt.InvalidArgumentError, match="Table"):
        client.batch().find(matrix, [0])


def test_too_many_steps_are_refused(client, matrix):
    batch = client.batch()
    for _ in range(MAX_BATCH_STEPS + 1):
        batch.lookup(matrix, 0)
    with pytest.raises(tt.InvalidArgumentError, match="at most 4,096 steps"):
        batch.run()


def test_a_step_reaches_whatever_has_its_name_now(client, prices, matrix):
    batch = client.batch().find(prices, ["oak"]).lookup(matrix, [0])
    client.create_embedding("matrix", [[5, 6]], replace=True)
    assert batch.run()[1].tolist() == [[5, 6]]
    prices.delete()
    with pytest.raises(tt.NotFoundError, match="'prices'"):
        batch.run()


def test_a_batch_never_mixes_two_versions(client):
    # The first is long enough that the server turns to other calls before it reads the second.
    ids = np.zeros(300_000, np.int64)
    versions = [
        {name: client.create_embedding(None, np.full((1, 4), version)) for name in "ab"}
        for version in (1, 2)
    ]
    client.publish(versions[0])
    batch = client.batch().lookup(client.open_embedding("a"), ids)
    batch.lookup(client.open_embedding("b"), [0])
    stop = threading.Event()

    def switch():
        while not stop.is_set():
            for version in versions:
                client.publish(version)

    publisher = threading.Thread(target=switch)
    publisher.start()
    try:
        seen = {
            (int(a.min()), int(a.max()), int(b[0, 0])) for a, b in (batch.run() for _ in range(30))
        }
    finally:
        stop.set()
        publisher.join()
    assert seen <= {(1, 1, 1), (2, 2, 2)}


def test_submit_gives_a_future_and_lets_the_buffers_be_reused(client, prices, matrix):
    ids, keys, futures = np.zeros(1, np.int64), [["oak"]], []
    for number in range(50):
        ids[0], keys[0][0] = number % 4, ("oak", "elm")[number % 2]
        futures.append(client.batch().lookup(matrix, ids).find(prices, keys).submit())
    results = [(rows[0, 0], found[0, 0]) for rows, found in (each.result() for each in futures)]
    assert results == [(3 * (number % 4), 1.5 + number % 2) for number in range(50)]


def test_a_future_carries_the_error(client, matrix):
    assert client.batch().lookup(matrix, [4]).submit().exception().reason == "ID_OUT_OF_RANGE"


def test_a_batch_holds_its_pins_and_rides_through_a_restart(tmp_path):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        batch = client.batch().lookup(client.create_embedding("e", [[7]]).pin(), [0])
        server.stop()
        server.start()
        assert batch.run()[0].tolist() == [[7]]
    with pytest.raises(tt.FailedPreconditionError, match="closed"):
        batch.submit()


@pytest.mark.parametrize("make", [np.array, list, lambda ids: array.array("q", ids)])
def test_a_buffer_may_be_reused_between_steps(client, matrix, make):
    batch, ids = client.batch(), make([0])
    for row in range(3):
        ids[0] = row
        batch.lookup(matrix, ids)
    assert [rows[0, 0] for rows in batch.run()] == [0, 3, 6]


def test_a_submitted_batch_keeps_a_pin_that_is_closed_meanwhile(client, matrix):
    futures = []
    for _ in range(20):
        with matrix.pin() as pinned:
            futures.append(client.batch().lookup(pinned, [1]).submit())
    assert [future.result()[0][0, 0] for future in futures] == [3] * 20
    wait_until(lambda: matrix.info().refcount == 1)


def test_a_name_that_took_another_kind_is_refused_with_its_step(client, prices, matrix):
    client.publish({"prices": matrix}, replace=True)
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*kind table"):
        client.batch().lookup(matrix, 0).find(prices, "oak").run()


@pytest.mark.parametrize("count", [1, 40, 700])
def test_tables_that_are_probed_together_give_each_its_own_rows(client, count):
    random, batch, expected = np.random.default_rng(count), client.batch(), []
    for number, (dtype, size) in enumerate(
        [("int64", 4000), ("int32", 3), ("uint64", 900), ("int32", 0), ("int64", 1), ("int32", 500)]
    ):
        limits = np.iinfo(dtype)
        keys = np.unique(random.integers(limits.min, limits.max, 2 * size + 2, dtype))
        random.shuffle(keys)
        table = client.create_table(key_dtype=dtype, value_dtype="int64")
        table.insert(keys[:size], np.arange(size) * 10 + number)
        for asked in (random.integers(len(keys), size=count), np.zeros(0, int)):
            batch.find(table, keys[asked], -1)
            expected.append(np.where(asked < size, asked * 10 + number, -1).tolist())
    assert [found.tolist() for found in batch.run()] == expected
