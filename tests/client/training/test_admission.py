"""With `admit_after`, a key gets a row only once enough steps have named it."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels import waiting
from tensortable_server import Server
from tests.client.training.tables import floats, rows_of, scan_with_state, state_of


def gated(client, name=None, **options):
    return floats(client, name, **{"optimizer": tt.Sgd(1), "admit_after": 3, **options})


def step(table, keys):
    table.apply_gradients(keys, np.ones(len(keys), np.float32))


def keys_of_one_bucket(count):
    keys = np.arange(1 << 22)
    buckets = waiting.shard_tags(keys) >> np.uint64(46)
    return keys[buckets == np.bincount(buckets.view(np.int64)).argmax()][:count]


@pytest.mark.parametrize(("dtype", "a", "b"), [("int64", 1, 2), ("str", "a", "b" * 20)])
def test_a_key_gets_its_row_at_the_third_step_and_earlier_gradients_are_dropped(
    client, dtype, a, b
):
    table = gated(client, key_dtype=dtype, initializer=tt.Normal(1, seed=0))
    initial = table.find([a, b])
    for keys in ([a, a, a, b], [a]):
        step(table, keys)
        assert (table.size(), table.find([a, b]).tolist()) == (0, initial.tolist())
    step(table, [a, b, a])
    assert rows_of(table) == {a: initial[0] - np.float32(2)}
    assert (table.info().admit_after, table.info().steps) == (3, 3)


def test_each_step_of_a_batch_counts(client):
    table, batch = gated(client), client.batch()
    for keys in ([1, 2], [1, 2], [1], [1]):
        batch.apply_gradients(table, keys, np.ones(len(keys)))
    batch.run()
    assert rows_of(table) == {1: -2}


def test_insert_and_add_always_store_and_their_rows_train_at_once(client):
    table = gated(client)
    table.insert([1], [5])
    table.add([2], [7])
    step(table, [1, 2, 3])
    assert rows_of(table) == {1: 4, 2: 6}


@pytest.mark.parametrize("loss", ["remove", "expire", "evict"])
def test_a_key_that_loses_its_row_waits_again(client, clock, loss):
    table = gated(client, admit_after=2, ttl=10, max_rows=1)
    step(table, [1])
    step(table, [1])
    {
        "remove": lambda: table.remove([1]),
        "expire": lambda: clock.advance(11),
        "evict": lambda: table.insert([2], [0]),
    }[loss]()
    step(table, [1])
    assert 1 not in rows_of(table)
    step(table, [1])
    assert rows_of(table) == {1: -1}


def test_a_refused_step_counts_nothing(client):
    table = gated(client)
    step(table, [1])
    before = state_of(table)
    with pytest.raises(tt.InvalidArgumentError, match="key 2"):
        table.apply_gradients([1, 2], [1, np.nan])
    assert state_of(table) == before


def test_configure_keeps_the_counts_until_admission_is_turned_off(client):
    table = gated(client, admit_after=9)
    step(table, [1, 2])
    table.configure(admit_after=2, optimizer=tt.Adagrad(1))
    step(table, [1])
    assert list(rows_of(table)) == [1]
    table.configure(admit_after=None)
    assert table.info().nbytes < 10_000
    step(table, [3])
    table.configure(admit_after=2)
    step(table, [2])
    assert sorted(rows_of(table)) == [1, 3]


def test_the_counts_go_with_a_mutable_copy_and_through_a_compaction(client):
    table = gated(client, admit_after=2)
    step(table, [-1])
    table.insert(np.arange(20_000), np.zeros(20_000))
    table.remove(np.arange(20_000))
    for each in (table.copy(mutable=True), table):
        step(each, [-1, -2])
        assert rows_of(each) == {-1: -1}


def test_only_the_first_response_of_a_scan_has_the_counts(client):
    table = gated(client)
    table.insert(np.arange(200_000), np.zeros(200_000))
    step(table, [-1])
    first, *later = (len(each.head.progress.waiting) for each in scan_with_state(table)[1])
    assert (first, set(later)) == (8, {0})


def test_a_full_bucket_forgets_the_key_that_was_named_longest_ago(client):
    table, keys = gated(client), keys_of_one_bucket(9)
    for some in ([keys[0]], [keys[1]], keys[2:8], [keys[0]], [keys[8]]):
        step(table, some)
    step(table, keys[:2])
    step(table, keys[:2])
    assert rows_of(table) == {keys[0]: -2}


def test_an_endless_stream_of_new_keys_admits_none_and_shuts_none_out(client):
    table = gated(client, admit_after=2)
    crowd = keys_of_one_bucket(30)
    for keys in np.split(crowd, 6):
        step(table, keys)
    assert table.size() == 0
    step(table, crowd[-5:])
    assert table.size() == 5


def test_of_zipf_keys_under_a_third_are_stored_and_they_are_just_those_of_three_steps(client):
    table, steps = gated(client), np.random.default_rng(0).zipf(1.1, (50, 2048)) % 10**7
    for keys in steps:
        step(table, keys)
    keys, counts = np.unique(np.concatenate(list(map(np.unique, steps))), return_counts=True)
    assert sorted(rows_of(table)) == keys[counts >= 3].tolist()
    assert table.size() < len(keys) / 3


def test_the_counts_take_memory_from_the_limit():
    with Server(memory_limit="12MiB") as server, tt.connect(server.address) as client:
        first, second = gated(client), gated(client)
        step(first, [1])
        assert first.info().nbytes >= 8 << 20
        with pytest.raises(tt.ResourceExhaustedError) as caught:
            step(second, [1])
        assert (caught.value.reason, second.info().steps) == ("MEMORY_LIMIT", 0)


@pytest.mark.parametrize("bad", [0, 256, 2.0, True])
def test_a_bad_admit_after_is_refused(client, bad):
    with pytest.raises(tt.InvalidArgumentError, match="admit_after must be"):
        gated(client, admit_after=bad)
