from collections import Counter

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import as_dict

# 64 MiB: more than the connection buffers, so the server is still reading when the writes come.
ROWS, WIDTH = 8192, 1024


@pytest.mark.parametrize(("batch_rows", "sizes"), [(4, [4, 4, 2]), (5, [5, 5]), (2**40, [10])])
def test_batches_are_full_but_for_the_last(client, batch_rows, sizes):
    table = client.create_table(key_dtype="str", value_dtype="int64")
    table.insert(list("abcdefghijkl"), range(12))
    table.remove(["a", "f"])
    batches = list(table.scan(batch_rows))
    assert [len(keys) for keys, _ in batches] == sizes
    assert dict(pair for batch in batches for pair in zip(*batch, strict=True)) == as_dict(table)


def test_an_empty_table_has_no_batches(client):
    assert list(client.create_table(key_dtype="str", value_dtype="str").scan()) == []


def test_a_batch_has_one_or_more_rows(client):
    with pytest.raises(tt.InvalidArgumentError, match="batch_rows"):
        client.create_table(key_dtype="str", value_dtype="str").scan(0)


def rows_of(keys):
    return np.broadcast_to(keys[:, None], (len(keys), WIDTH))


def reuse_rows(table, others):
    table.remove(others[::2])
    table.insert(others[::2] + ROWS, rows_of(others[::2] + ROWS))


def grow(table, others):
    table.insert(others[::4] + ROWS, rows_of(others[::4] + ROWS))


def compact(table, others):
    before = table.info().nbytes
    table.remove(others)
    assert table.info().nbytes < before / 2


@pytest.mark.parametrize("write", [reuse_rows, grow, compact])
def test_a_key_present_throughout_appears_once_whatever_is_written(client, write):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", value_shape=WIDTH)
    keys, seen = np.arange(ROWS), Counter()
    table.insert(keys, rows_of(keys))
    for batch_keys, rows in table.scan(500):
        if not seen:
            write(table, keys[keys % 8 > 0])
        assert np.array_equal(rows, rows_of(batch_keys))
        seen.update(batch_keys.tolist())
    assert {seen[key] for key in keys[::8].tolist()} == {1}
