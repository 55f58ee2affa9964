"""A small resource under quick writes overwrites its old journals, and frees them afterwards."""

import random

import numpy as np
import pytest

from tensortable_server import work
from tensortable_server.resources import persistence, snapshotting
from tests.server.storage.serving import folder_of, recovered, serving, wait_for_background_work
from tests.server.storage.simulated_disk import FAULTS, SURVIVALS
from tests.server.storage.test_failing_disk import run_with_fault
from tests.server.storage.test_power_cuts import check_power_cut, moments_of
from tests.support.processes import wait_until

ROWS = np.zeros((2, 64))


@pytest.fixture(autouse=True)
def _endless_burst(monkeypatch):
    """The first snapshot comes after one write, and the others after every three."""
    monkeypatch.setattr(persistence, "SLACK_BYTES", 0)
    monkeypatch.setattr(persistence, "BURST_BYTES", 4 * ROWS.nbytes)
    monkeypatch.setattr(snapshotting, "BURST_SECONDS", 600)


class Overwrites:
    """Its records have one size, so an old one begins just where the last new one ends."""

    def __init__(self, _seed=0):
        self.steps = [lambda client: client.create_embedding("it", ROWS, mutable=True)]
        self.steps += [lambda client, n=n: write(client, n) for n in range(1, 10)]
        self.states = [{}] + [holding(n) for n in range(10)]


def write(client, number):
    client.open_embedding("it").update([0, 1], ROWS + number)


def holding(number):
    return {"it": dict(enumerate((ROWS + number).tolist()))}


def reuses(operations):
    """The positions of the operations that give an old journal its new name."""
    names = [(name, path.suffix) for name, path in operations]
    return [at for at, name in enumerate(names) if name == ("rename", ".journal")]


def run_until_reused(server, client):
    for step in Overwrites().steps[:8]:
        step(client)
        wait_for_background_work(server)
    return folder_of(server._service._store._directory.path, client.open_embedding("it"))


def test_a_power_cut_brings_back_no_record_that_the_file_held_before(simulate, tmp_path):
    disk, rng = simulate(tmp_path / "run"), random.Random(0)
    moments = moments_of(0, disk, overlap=False, kind=Overwrites)
    simulate(None)
    [start] = reuses(disk.operations)
    for moment in moments[start::3]:
        check_power_cut(moment, tmp_path, rng.choice(SURVIVALS), rng)


@pytest.mark.parametrize("fault", FAULTS[:3])
def test_a_failed_reuse_loses_nothing(simulate, tmp_path, fault):
    root = tmp_path / "run"
    [start] = reuses(run_with_fault(Overwrites(), simulate, root, 1 << 30, None))
    run_with_fault(Overwrites(), simulate, root, start, fault)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_power_cut_or_a_fault_at_every_operation_of_a_reuse_loses_nothing(simulate, tmp_path):
    disk, rng = simulate(tmp_path / "whole"), random.Random(0)
    moments = moments_of(0, disk, overlap=False, kind=Overwrites)
    [start] = reuses(disk.operations)
    for position in range(start, len(disk.operations)):
        simulate(None)
        for survival in SURVIVALS:
            check_power_cut(moments[position], tmp_path, survival, rng)
        for fault in FAULTS:
            run_with_fault(Overwrites(), simulate, tmp_path / "run", position, fault)


def test_the_room_is_freed_once_the_writes_pause(data):
    with serving(data) as (server, client):
        folder = run_until_reused(server, client)

        def sizes():
            wait_for_background_work(server)
            return [path.stat().st_size for path in folder.glob("*.journal")]

        assert len(sizes()) == 2
        assert min(sizes()) > 3 * ROWS.nbytes
        resource = server._service.catalog._by_uid[folder.name]
        work.shared_loop().call_soon_threadsafe(
            snapshotting._after_burst, resource, resource.persistence
        )
        wait_until(lambda: sizes() == [16])
    assert recovered(data) == holding(7)


def test_a_full_disk_takes_the_spare_journal(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (server, client):
        folder = run_until_reused(server, client)
        other = client.create_map("other")
        disk.capacity = disk.used_bytes()
        other.insert(1, 1)
        assert len(list(folder.glob("*.journal"))) == 1
        disk.capacity = None
        other.delete()
        for step in Overwrites().steps[1:]:
            step(client)
            wait_for_background_work(server)
        assert not server._service._store._persistences[folder.name].failed_snapshots
    assert recovered(data) == holding(9)


def test_a_journal_that_a_backup_reads_is_not_overwritten(data):
    with serving(data) as (server, client):
        folder = run_until_reused(server, client)
        write(client, 8)
        kept = server._service._store._persistences[folder.name].files.keep()
        before = [file.read(0, file.size) for file in kept]
        for step in Overwrites().steps[1:]:
            step(client)
            wait_for_background_work(server)
        assert [file.read(0, file.size) for file in kept] == before
