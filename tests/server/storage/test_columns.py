"""Tables with types, composite keys, event times and added fields, across restarts."""

import numpy as np
import pytest

from tests.client.columns.samples import EVERYTHING, IDS, assert_same
from tests.server.storage.serving import restart, serving, wait_for_background_work


@pytest.mark.parametrize("mutable", [False, True])
def test_every_type_is_there_after_a_restart(data, mutable):
    with serving(data) as (server, client):
        table = client.load_table("t", EVERYTHING, mutable=mutable)
        if mutable:
            table.insert(EVERYTHING.slice(1, 2))
        restart(server)
        assert_same(table.find_arrow(IDS), EVERYTHING.drop_columns("id"))


def test_event_times_are_read_before_a_snapshot_is_indexed(data):
    keys = np.arange(300_000)
    types = {"vector": ("float32", 16), "seen": "timestamp[s]"}
    with serving(data) as (server, client):
        table = client.create_table("t", key_dtype="int64", value_dtype=types, event_time="seen")
        table.assign(keys, {"vector": np.ones((len(keys), 16)), "seen": keys.astype("M8[s]")})
        restart(server)
        assert np.array_equal(table.find(keys)["seen"], keys.astype("M8[s]"))


def test_fields_that_are_added_amid_snapshots_last(data, frequent_snapshots, background):
    keys = np.arange(100_000)
    with serving(data) as (server, client):
        table = client.create_table("t", key_dtype="int64", value_dtype={"n": "int64"}, ttl=1000)
        table.insert(keys, {"n": keys})
        writes = background(lambda: [table.update(keys, {"n": keys + n}) for n in range(6)])
        for number in range(6):
            table.add_fields({f"f{number}": "str" if number % 2 else "int8"})
            table.update([number], {f"f{number}": ["x" if number % 2 else 1]})
        writes.result()
        wait_for_background_work(server)
        before = table.find_arrow(keys)
        restart(server)
        assert table.find_arrow(keys) == before
        assert [column.null_count for column in before.columns] == [0] + [len(keys) - 1] * 6
