"""With evict="least_frequent", `max_rows` keeps the rows that are written most often."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import floats, rows_of, state_of


def bounded(client, max_rows, **options):
    return floats(client, max_rows=max_rows, evict="least_frequent", **options)


def write(table, *batches):
    for keys in batches:
        table.insert(keys, np.zeros(len(keys)))


def keys_of(table):
    return sorted(rows_of(table))


def test_the_row_of_the_fewest_writes_goes_first_and_among_equals_the_oldest(client):
    table = bounded(client, 4)
    write(table, [1], [1], [3, 3, 3, 2, 4], [5])
    assert keys_of(table) == [1, 2, 4, 5]
    write(table, [6, 7])
    assert keys_of(table) == [1, 5, 6, 7]
    assert table.info().evict == "least_frequent"


def test_a_write_keeps_its_own_rows_or_the_last_of_them(client):
    table = bounded(client, 3)
    write(table, *[[1, 2]] * 5, [3], [3, 4])
    assert keys_of(table) == [2, 3, 4]
    write(table, [2, 5, 6, 7])
    assert keys_of(table) == [5, 6, 7]


def test_rows_that_were_hot_outlast_a_burst_of_new_keys_but_not_for_ever(client):
    table, hot, new = bounded(client, 100), set(range(50)), np.arange(100, 2600).reshape(-1, 50)
    write(table, *[list(hot)] * 20, *new[:10])
    assert hot <= set(keys_of(table))
    write(table, *new[10:])
    assert keys_of(table) == new[-2:].ravel().tolist()


def test_on_zipf_keys_it_finds_more_rows_than_eviction_by_age(client):
    steps, hits = np.random.default_rng(0).zipf(1.1, (150, 200)), []
    for table in (bounded(client, 500), floats(client, max_rows=500)):
        for keys in steps[:-20]:
            write(table, keys)
        hits.append(table.find_with_mask(steps[-20:], 0)[1].mean())
    assert hits[0] > 1.1 * hits[1]


def test_it_always_evicts_the_rows_of_the_least_scores(client):
    table, rng, scores = bounded(client, 200), np.random.default_rng(0), {}
    for _ in range(120):
        keys = list(dict.fromkeys((rng.zipf(1.1, rng.integers(100)) % 900).tolist()))
        if rng.random() < 0.1:
            table.remove(keys)
            scores = {key: score for key, score in scores.items() if key not in keys}
            continue
        # The dict is in the order of the last writes, and the sort is stable.
        others = [key for key in scores if key not in keys]
        gone = set(sorted(others, key=scores.get)[: max(len(others) + len(keys) - 200, 0)])
        write(table, keys)
        found = state_of(table)[2]
        scores = {key: found[key][1] for key in others + keys if key not in gone}
        assert found.keys() == scores.keys()


def test_expired_rows_go_before_any_other_and_lose_their_counts(client, clock):
    table = bounded(client, 3, ttl=10)
    write(table, *[[1, 2]] * 5)
    clock.advance(6)
    write(table, [3], [3])
    clock.advance(6)
    write(table, [1, 4])
    assert keys_of(table) == [1, 3, 4]
    write(table, [5])
    assert keys_of(table) == [3, 4, 5]


@pytest.mark.parametrize("also", [{}, {"optimizer": tt.Adam(1)}], ids=["alone", "new state"])
def test_a_smaller_max_rows_keeps_the_most_frequent(client, also):
    table = bounded(client, 9)
    write(table, [1, 2], [1, 2], [2], [3, 4, 5])
    table.configure(max_rows=3, **also)
    assert keys_of(table) == [1, 2, 5]
    write(table, [6, 7])
    assert keys_of(table) == [2, 6, 7]


def test_configure_changes_the_rule_and_rows_start_with_equal_counts(client):
    table = floats(client, max_rows=3)
    write(table, [1], [1], [2], [3])
    table.configure(evict="least_frequent")
    write(table, [2], [2], [4], [5], [6])
    assert keys_of(table) == [2, 5, 6]
    table.configure(evict=None)
    write(table, [7])
    assert (keys_of(table), table.info().evict) == ([5, 6, 7], "oldest")


def test_rewriting_the_same_rows_takes_no_more_memory(client):
    table = bounded(client, 1000)
    write(table, *[range(1000)] * 5)
    before = table.info().nbytes
    write(table, *[range(500)] * 50)
    assert table.info().nbytes < 1.5 * before


def test_an_unknown_rule_is_refused(client):
    with pytest.raises(tt.InvalidArgumentError, match="evict must be 'oldest' or 'least_frequent'"):
        floats(client, max_rows=1, evict="lfu")
