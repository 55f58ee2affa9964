"""What the memory limit counts, and what goes on working once it is reached."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import KIB, MIB
from tests.server.limits.probes import (
    WIDTH,
    budget_of,
    fill,
    fill_table,
    rows_for,
    wait_until_holding,
    wide_table,
)


def texts(keys, length=1000):
    return np.array([str(key).ljust(length - key % 9, "x") for key in keys], object)


def test_a_table_fills_most_of_the_limit_and_a_refused_write_changes_nothing(start, data_dir):
    _, client = start(data_dir=data_dir)
    table = wide_table(client)
    keys = fill_table(table)
    assert 11 * MIB < table.info().nbytes <= 14 * MIB
    with pytest.raises(tt.ResourceExhaustedError, match="16 MiB"):
        table.insert(np.arange(len(keys) + 256), np.zeros((len(keys) + 256, WIDTH)))
    assert table.size() == len(keys)
    assert np.array_equal(table.find(keys), rows_for(keys))


def test_a_full_server_reads_overwrites_removes_and_deletes(start, data_dir):
    server, client = start(data_dir=data_dir)
    table = wide_table(client)
    keys = fill_table(table)
    table.insert(keys, rows_for(keys + 1))
    assert np.array_equal(table.export()[1], rows_for(keys + 1))
    assert table.pool([[0, 1]])[0, 0] == 3
    table.remove(keys[:1000])
    table.insert(-1 - keys[:1000], rows_for(keys[:1000]))
    assert table.size() == len(keys)
    table.delete()
    wait_until_holding(server)
    assert len(fill_table(wide_table(client))) == len(keys)


def test_emptying_a_table_makes_room_for_another(start):
    _, client = start()
    table = wide_table(client)
    keys = fill_table(table)
    table.remove(keys[10:])
    assert len(fill_table(wide_table(client, "other"))) > 0.8 * len(keys)
    assert np.array_equal(table.find(keys[:10]), rows_for(keys[:10]))


def test_a_rehash_needs_room_for_both_indexes(start):
    _, client = start("8MiB")
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    keys = np.arange(1 << 16)
    table.insert(keys, keys)
    # The table has 3 MiB, 2 of them its index, and would end with about 5.
    with pytest.raises(tt.ResourceExhaustedError):
        table.insert([-1], [-1])
    assert np.array_equal(table.find(keys), keys)


@pytest.mark.parametrize("text_is_in", ["keys", "values", "a field"])
def test_removing_strings_at_the_limit_makes_room_for_as_many(start, data_dir, text_is_in):
    server, client = start("4MiB", data_dir=data_dir)
    key_dtype, value_dtype, entries = {
        "keys": ("str", "int64", lambda n: (texts(n), n)),
        "values": ("int64", "str", lambda n: (n, texts(n))),
        "a field": ("int64", {"n": "int64", "s": "str"}, lambda n: (n, {"n": n, "s": texts(n)})),
    }[text_is_in]
    table = client.create_table("t", key_dtype=key_dtype, value_dtype=value_dtype)
    live = np.arange(100 * fill(lambda step: table.insert(*entries(np.arange(100) + 100 * step))))
    assert 2500 < len(live) < 3700
    for round_ in range(1, 5):
        table.remove(entries(live[::4])[0])
        live[::4] = np.arange(len(live[::4])) + 10_000 * round_
        table.insert(*entries(live[::4]))
        live = np.roll(live, 1)
    keys, values = entries(live)
    found = table.find(keys)
    if text_is_in == "a field":
        found, values = found["s"], values["s"]
    assert found.tolist() == values.tolist()
    assert budget_of(server).kept <= 3.5 * MIB


@pytest.mark.parametrize("upload", ["assign", "private static", "embedding"])
def test_an_upload_past_the_limit_is_refused_and_leaves_nothing(start, data_dir, upload):
    server, client = start("4MiB", data_dir=data_dir)
    table, static = wide_table(client), wide_table(client, None, mutable=False)
    table.insert([1], rows_for([1]))
    before, keys = budget_of(server).kept, np.arange(6000)
    with pytest.raises(tt.ResourceExhaustedError, match="memory limit"):
        {
            "assign": table.assign,
            "private static": static.initialize,
            "embedding": lambda _, rows: client.create_embedding("e", rows, mutable=True),
        }[upload](keys, rows_for(keys))
    wait_until_holding(server, before)
    assert [(each.name, each.size) for each in client.list_resources()] == [("t", 1)]
    assert static.size() == 0


def test_a_full_map_is_read_and_erased_from_and_then_takes_more(start, data_dir):
    _, client = start("4MiB", data_dir=data_dir)
    entries = client.create_map("m")
    count = fill(lambda key: entries.insert(key, np.full(256 * KIB, key, np.uint8)))
    assert count == entries.size() == 13
    assert entries.lookup(12)[-1] == 12
    entries.erase(0)
    assert entries.insert(count, np.zeros(256 * KIB, np.uint8))


def test_tensors_that_maps_share_count_once_until_the_last_goes(start):
    server, client = start("4MiB")
    original = client.create_map()
    original.insert(0, np.ones(2 * MIB, np.uint8))
    copies = [original.copy() for _ in range(8)]
    for copy in copies:
        copy.insert(1, 1)
    original.close()
    assert 2 * MIB < budget_of(server).kept < 2.1 * MIB
    with pytest.raises(tt.ResourceExhaustedError):
        copies[0].add(copies[1])
    with pytest.raises(tt.ResourceExhaustedError):
        client.decode_map(copies[0].encode())
    for copy in copies:
        copy.close()
    wait_until_holding(server)


def test_resources_count_even_when_empty(start):
    _, client = start("1MiB")
    record = {f"field {number}": "int8" for number in range(200)}
    assert fill(lambda n: client.create_table(f"t{n}", key_dtype="int64", value_dtype=record)) < 5


def test_a_pinned_resource_counts_until_its_pin_ends(start):
    server, client = start()
    pinned = client.create_embedding("e", rows_for(range(2048)), mutable=True).pin()
    client.reset()
    assert budget_of(server).kept > 2 * MIB
    pinned.close()
    wait_until_holding(server)


def test_a_restart_with_a_lower_limit_loads_everything_and_refuses_growth(start, tmp_path):
    server, client = start(data_dir=tmp_path)
    client.create_map("m").insert(0, np.ones(2 * MIB, np.uint8))
    keys = fill_table(wide_table(client))
    server.stop()
    server, client = start("2MiB", data_dir=tmp_path)
    table, entries = client.open_table("t"), client.open_map("m")
    assert np.array_equal(table.find(keys), rows_for(keys))
    assert entries.lookup(0).all()
    with pytest.raises(tt.ResourceExhaustedError):
        entries.insert(1, 1)
    table.insert(keys[:10], rows_for(keys[:10]))
    table.remove(keys[:10])
    entries.erase(0)
    client.reset()
    wait_until_holding(server)


def test_stored_static_resources_do_not_count_and_may_exceed_the_limit(start, tmp_path):
    server, client = start("4MiB", data_dir=tmp_path)
    keys = np.arange(8192)
    table = wide_table(client, mutable=False)
    table.initialize(keys, rows_for(keys))
    embedding = client.create_embedding("e", rows_for(keys))
    for _ in range(2):
        assert np.array_equal(table.find(keys), rows_for(keys))
        assert np.array_equal(embedding.export(), rows_for(keys))
        assert budget_of(server).kept < MIB
        server.stop()
        server.start()


@pytest.mark.parametrize("mutable", [False, True])
def test_an_answer_larger_than_the_limit_streams(start, mutable):
    server, client = start("4MiB")
    embedding = client.create_embedding("e", rows_for(range(7)), mutable=mutable)
    before, ids = budget_of(server).kept, np.arange(70_000) % 7
    assert np.array_equal(embedding.lookup(ids)[:, -1], ids)
    wait_until_holding(server, before)


def test_nothing_stays_counted_after_failed_calls_and_a_reset(start, data_dir):
    server, client = start(data_dir=data_dir)
    keys = np.arange(3000)
    table, static = wide_table(client), wide_table(client, "static", mutable=False)
    table.insert(keys, rows_for(keys))
    client.create_embedding("e", rows_for(keys))
    entries, other = client.create_map("m"), client.create_map("other")
    for key, value in ((0, np.ones(MIB, np.uint8)), ("k", 1)):
        entries.insert(key, value)
        other.insert(key, value if key == 0 else 1.5)
    for failing in (
        lambda: table.find(np.arange(4000)),
        lambda: table.pool(np.arange(40_000).reshape(-1, 4)),
        lambda: static.initialize(keys // 2, rows_for(keys)),
        lambda: client.create_embedding("e", rows_for(keys + 1)),
        lambda: client.publish({"u": table}, expect={"u": "0" * 32}),
        lambda: client.decode_map(entries.encode()[:-1]),
        lambda: entries.add(other),
        lambda: entries.copy("other"),
        lambda: entries.stack_keys("int64"),
    ):
        with pytest.raises(tt.TensorTableError) as caught:
            failing()
        assert caught.value.reason not in ("INTERNAL", "MEMORY_LIMIT")
    client.reset()
    wait_until_holding(server)
