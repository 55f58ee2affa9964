"""A cursor works through snapshots, restarts and crashes, and never matches another history."""

import itertools
import random
import shutil
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tensortable_server.resources import persistence
from tests.server.storage.groups import together
from tests.server.storage.serving import folder_of, restart, serving, wait_for_background_work
from tests.server.storage.simulated_disk import SURVIVALS, write_after_power_cut
from tests.support.followers import Follower, following, rows_of
from tests.support.processes import ServerProcess

pytestmark = pytest.mark.usefixtures("frequent_snapshots")


def numbers(client, name="t", **options):
    return client.create_table(name, key_dtype="int64", value_dtype="int64", **options)


def write(server, table, keys, count=1):
    for key in keys:
        table.insert(np.arange(key, key + count), np.full(count, key))
        wait_for_background_work(server)


def journals(data, table):
    return sorted(folder_of(data, table).glob("*.journal"))


def test_a_cursor_outlasts_snapshots_and_restarts_with_evictions_and_expiry(data, clock):
    with serving(data) as (server, client):
        table = numbers(client, ttl=10, max_rows=6)
        write(server, table, range(4))
        follower = following(table)
        for start in (4, 8):
            restart(server)
            write(server, table, range(start, start + 4))
        assert follower.catch_up(table) == {key: key for key in range(6, 12)}
        clock.advance(11)
        # Removals leave the expired rows to the snapshot and the restart.
        for _ in range(4):
            table.remove([99])
        wait_for_background_work(server)
        restart(server)
        assert (follower.catch_up(table), follower.resets) == ({}, 1)


def test_only_a_resource_that_has_had_a_reader_retains_journals_and_only_up_to_the_limit(data):
    with Server(data_dir=data, feed_disk="40KiB") as server, tt.connect(server.address) as client:
        table, unread = numbers(client), numbers(client, "unread")
        early = following(table)
        write(server, unread, range(9))
        write(server, table, range(30), 200)
        late = following(table)
        write(server, table, range(6), 200)
        assert len(journals(data, unread)) == 1
        assert sum(each.stat().st_size for each in journals(data, table)[:-1]) <= 40 << 10
        assert early.catch_up(table) == late.catch_up(table) == rows_of(table)
        assert (early.resets, late.resets) == (2, 1)


@pytest.mark.parametrize("harm", [lambda it: it.unlink(), lambda it: it.write_bytes(bytes(999))])
def test_a_retained_journal_that_is_lost_costs_only_a_reset(data, harm):
    with serving(data) as (server, client):
        follower = following(table := numbers(client))
        write(server, table, range(9))
        harm(journals(data, table)[1])
        restart(server)
        assert (follower.catch_up(table), follower.resets) == (rows_of(table), 2)


def test_retained_journals_give_way_when_the_disk_is_full(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (server, client):
        follower = following(table := numbers(client))
        write(server, table, [0] * 12, 500)
        disk.capacity = disk.used_bytes()
        numbers(client, "other").insert(np.arange(500), np.arange(500))
        assert (follower.catch_up(table), follower.resets) == (rows_of(table), 2)


def test_a_restored_backup_resets_the_cursors_of_the_history_that_it_lacks(tmp_path, data):
    with serving(data) as (server, client):
        table = numbers(client)
        before = following(table)
        write(server, table, range(4))
        shutil.copytree(data, tmp_path / "backup")
        write(server, table, [10])
        after = following(table)
    with serving(tmp_path / "backup") as (server, client):
        write(server, table := client.open_table("t"), [20])
        assert before.catch_up(table) == after.catch_up(table) == rows_of(table)
        assert (before.resets, after.resets) == (1, 2)


def test_a_power_cut_takes_back_nothing_that_was_sent(simulate, tmp_path):
    disk, moments, follower = simulate(tmp_path / "run"), [], Follower()
    with serving(disk.root / "data") as (server, client):
        table = numbers(client, max_rows=3)
        follower.apply(next(feed := table.changes()))
        disk.observer = lambda: moments.append((disk.image(), follower.cursor, dict(follower.rows)))
        for key in range(8):
            writing = threading.Thread(target=write, args=(server, table, [key]))
            writing.start()
            follower.apply(next(feed))
            moments.append((disk.image(), follower.cursor, dict(follower.rows)))
            writing.join()
    simulate(None)
    rng = random.Random(0)
    for number, (image, cursor, rows) in enumerate(rng.sample(moments, 12)):
        write_after_power_cut(image, tmp_path / str(number), rng.choice(SURVIVALS), rng)
        with serving(tmp_path / str(number) / "data") as (_, client):
            follower.cursor, follower.rows, table = cursor, rows, client.open_table("t")
            assert (follower.catch_up(table), follower.resets) == (rows_of(table), 1)


def test_each_write_of_a_group_names_the_keys_that_it_expires_or_evicts(data, clock, monkeypatch):
    monkeypatch.setattr(persistence, "SLACK_RECORDS", 1000)
    with serving(data) as (server, client):
        table = numbers(client, ttl=10, max_rows=6)
        table.insert([1, 2], [1, 2])
        clock.advance(6)
        table.insert([3, 4, 5], [3, 4, 5])
        follower = following(table)
        clock.advance(6)
        for keys in ([1, 6], [7, 8, 9]):
            together(server, [table], [lambda key=key: table.insert([key], [0]) for key in keys])
        assert (follower.catch_up(table), follower.resets) == (rows_of(table), 1)


@pytest.mark.parametrize("kills", [2, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.timeout(900)
def test_a_reader_gets_each_write_once_and_in_order_through_kills(data, background, kills):
    with ServerProcess(data_dir=data) as server, tt.connect(server.address) as client:
        table, follower, is_over = numbers(client, max_rows=3000), Follower(), threading.Event()
        follower.apply(next(feed := table.changes()))

        def count():
            rng = np.random.default_rng(0)
            while not is_over.is_set():
                table.add(np.append(rng.integers(1, 6000, 1500), 0), np.ones(1501, "int64"))

        writers, counts = [background(count) for _ in range(2)], itertools.count(1)
        try:
            for _ in range(kills):
                for change in itertools.islice(feed, 70):
                    follower.apply(change)
                    assert follower.rows[0] == next(counts)
                server.kill()
                server.start()
        finally:
            is_over.set()
        assert [writer.result() for writer in writers]
        assert (follower.catch_up(table), follower.resets) == (rows_of(table), 1)
