"""Snapshots are taken while writes go on, and keep the disk's use in step with the data."""

import random
import threading
import time

import numpy as np
import pytest

from tensortable_core.kernels import scans
from tensortable_server.resources import persistence, snapshotting
from tensortable_server.storage.resource_files import ResourceFiles
from tests.server.storage.serving import folder_of, recovered, serving, wait_for_background_work
from tests.support.processes import PATIENCE, wait_until


@pytest.mark.usefixtures("frequent_snapshots")
@pytest.mark.parametrize("meanwhile", ["writes", "compaction", "assign", "delete"])
def test_a_snapshot_that_is_overtaken_halfway_recovers_right(data, monkeypatch, meanwhile):
    monkeypatch.setattr(scans, "run_bytes", lambda *_: 16 << 10)
    halfway, may_go_on = threading.Event(), threading.Event()

    class PausingBuilder(snapshotting.ColumnsBuilder):
        def append(self, arrays):
            if self.rows > 400 and not halfway.is_set():
                halfway.set()
                assert may_go_on.wait(PATIENCE)
            super().append(arrays)

    monkeypatch.setattr(snapshotting, "ColumnsBuilder", PausingBuilder)
    rng, model = random.Random(0), {}
    with serving(data) as (server, client):
        table = client.create_table("table", key_dtype="int64", value_dtype="str")

        def insert(keys, write=table.insert):
            rows = {key: rng.randbytes(60).hex() for key in keys}
            write(list(rows), list(rows.values()))
            model.update(rows)

        def remove(keys):
            table.remove(keys)
            for key in keys:
                model.pop(key, None)

        insert(range(1000), table.assign)
        for key in range(6):
            insert([key])
        assert halfway.wait(PATIENCE)
        # No second snapshot, which would cover up a wrong first one.
        monkeypatch.setattr(persistence, "SLACK_RECORDS", 1000)
        try:
            if meanwhile == "compaction":
                remove(rng.sample(range(1000), 900))
            elif meanwhile == "assign":
                model.clear()
                insert(range(500, 700), table.assign)
            # Keys move between rows that have been copied and rows that have not.
            for _ in range(5):
                remove(rng.sample(range(1000), 100))
                insert(rng.sample(range(1100), 100))
            folder = folder_of(data, table)
            if meanwhile == "delete":
                table.delete()
        finally:
            may_go_on.set()
        wait_for_background_work(server)
        assert len(list(folder.glob("*.journal"))) == (meanwhile != "delete")
        assert len(list(folder.glob("*.array"))) == 3 * (meanwhile != "delete")
    assert recovered(data) == ({} if meanwhile == "delete" else {"table": model})


@pytest.mark.parametrize("kind", ["table", "embedding", "map"])
def test_endless_overwrites_keep_the_disk_within_three_times_the_data(
    simulate, tmp_path, data, monkeypatch, kind
):
    slack, rows, batch = 8 << 10, np.zeros((1024, 64)), 32
    monkeypatch.setattr(persistence, "SLACK_BYTES", slack)
    monkeypatch.setattr(persistence, "BURST_BYTES", slack)
    remove_superseded = ResourceFiles.remove_superseded

    def remove_slowly(files):
        time.sleep(0.1)
        remove_superseded(files)

    monkeypatch.setattr(ResourceFiles, "remove_superseded", remove_slowly)
    disk, sizes = simulate(tmp_path), []
    with serving(data) as (_, client):
        if kind == "table":
            table = client.create_table(
                "it", key_dtype="int64", value_dtype="float64", value_shape=(64,)
            )
            write = table.insert
        elif kind == "embedding":
            write = client.create_embedding("it", rows, mutable=True).update
        else:
            tensor_map = client.create_map("it")

            def write(keys, values):
                tensor_map.insert(keys[0], values)

        fixed = sum(path.stat().st_size for path in data.iterdir() if path.is_file())
        disk.observer = lambda: sizes.append(disk.used_bytes() - fixed)
        for start in range(0, 4 * len(rows), batch):
            write(np.arange(start, start + batch) % len(rows), rows[:batch] + start)
    assert 2 * rows.nbytes < max(sizes) <= 3 * rows.nbytes + 2 * slack + rows[:batch].nbytes


def test_a_small_resource_that_is_rewritten_quickly_puts_off_its_snapshots(data, monkeypatch):
    monkeypatch.setattr(persistence, "SLACK_BYTES", 0)
    monkeypatch.setattr(persistence, "BURST_BYTES", 100 << 10)
    monkeypatch.setattr(snapshotting, "BURST_SECONDS", 600)
    ids, rows = np.arange(16), np.zeros((16, 64))
    with serving(data) as (server, client):
        embedding = client.create_embedding("it", rows, mutable=True)
        folder, sizes = folder_of(data, embedding), []

        def journal_bytes():
            wait_for_background_work(server)
            return server._service._store._persistences[folder.name].files.journal_bytes

        for _ in range(30):
            embedding.update(ids, rows)
            sizes.append(journal_bytes())
        assert 8 * rows.nbytes < max(sizes) < 100 << 10
        monkeypatch.setattr(snapshotting, "BURST_SECONDS", 0.2)
        embedding.update(ids, rows)
        while journal_bytes() > rows.nbytes:
            embedding.update(ids, rows)
        embedding.update(ids, rows)
        wait_until(lambda: journal_bytes() < rows.nbytes)
