"""An operation that fails refuses one write or stops them all, and never costs an earlier one."""

import random
import shutil
from functools import partial

import numpy as np
import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_core.errors import Reason
from tensortable_server import Server
from tests.client.training.tables import state_of
from tests.server.storage.groups import GroupOfWrites, together
from tests.server.storage.serving import (
    everything,
    folders,
    recovered,
    restart,
    serving,
    wait_for_background_work,
)
from tests.server.storage.simulated_disk import FAULTS, write_after_power_cut
from tests.server.storage.workload import ColumnWorkload, Workload, needs_pyarrow

each_workload = pytest.mark.parametrize(
    "workload",
    [Workload(3), pytest.param(ColumnWorkload(3), marks=needs_pyarrow)],
    ids=["resources", "columns"],
)


def run_with_fault(workload, simulate, root, position, fault):
    """Runs the workload until two steps after the fault, and checks each outcome."""
    disk, path, steps_after = simulate(root), root / "data", 0
    disk.faults = {position: fault}
    try:
        server = Server(data_dir=path)
    except (tt.UnavailableError, tt.ResourceExhaustedError, tt.FailedPreconditionError):
        server = Server(data_dir=path)
    with server, tt.connect(server.address) as client:
        for number, step in enumerate(workload.steps):
            before, after = workload.states[number : number + 2]
            try:
                step(client)
            except tt.ResourceExhaustedError:
                assert everything(client) == before
                assert after_power_cut(disk) == before
                step(client)
            except tt.UnavailableError:
                assert everything(client) == before
                assert after_power_cut(disk) in (before, after)
                server.stop()
                found = recovered(path)
                assert found in (before, after)
                server.start()
                if found == before:
                    step(client)
            wait_for_background_work(server)
            steps_after += len(disk.operations) > position
            if steps_after > 2:
                break
        assert everything(client) == after
        assert after_power_cut(disk) == after
        uids = sorted({each.uid for each in client.list_resources()})
        disk.faults = {}
        restart(server)
        # A snapshot that the fault stopped starts again now, and has files under way.
        wait_for_background_work(server)
        assert folders(path) == uids
        assert not list(path.rglob("*.new"))
    shutil.rmtree(root)
    return disk.operations


def after_power_cut(disk):
    root = disk.root.with_name("cut")
    write_after_power_cut(disk.image(), root, "some", random.Random(len(disk.operations)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensortable_server.storage.volume.Disk", lambda: type(disk)(root))
        state = recovered(root / "data")
    shutil.rmtree(root)
    return state


def cases(workload, simulate, root):
    operations = run_with_fault(workload, simulate, root, 1 << 30, None)
    return [
        (position, fault)
        for position, (name, _) in enumerate(operations)
        for fault in FAULTS
        if fault != "short" or name == "write"
    ]


@pytest.mark.usefixtures("frequent_snapshots")
@each_workload
def test_a_failed_operation_loses_nothing(workload, simulate, tmp_path):
    for position, fault in random.Random(0).sample(cases(workload, simulate, tmp_path / "run"), 6):
        run_with_fault(workload, simulate, tmp_path / "run", position, fault)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.usefixtures("frequent_snapshots")
@pytest.mark.parametrize("fault", FAULTS)
@each_workload
def test_failing_every_operation_in_turn_loses_nothing(workload, simulate, tmp_path, fault):
    positions = [
        position for position, each in cases(workload, simulate, tmp_path / "run") if each == fault
    ]
    for position in positions:
        run_with_fault(workload, simulate, tmp_path / "run", position, fault)
    print(f"{fault}: {len(positions)} operations failed in turn, none lost")


@pytest.mark.parametrize(
    ("position", "fault"),
    [(0, "EIO"), (1, "ENOSPC"), (1, "EIO afterwards"), (1, "short"), (2, "EIO"), (3, "EIO")],
)
def test_a_fault_in_a_group_loses_and_doubles_nothing(
    simulate, tmp_path, data, client, position, fault
):
    group, disk = GroupOfWrites(client), simulate(tmp_path)
    with serving(data) as (server, durable):
        table = group.table(durable)
        start = len(disk.operations)
        disk.faults = {start + position: fault}
        outcomes = together(server, [table], group.calls(table))
        # Only a failed sync is final. After any other fault, the writes go in smaller groups.
        is_final = disk.operations[start + position][0] == "sync"
        assert outcomes == [Reason.STORAGE_FAILED if is_final else None] * len(outcomes)
        assert state_of(table) == group.states[0 if is_final else -1]
        restart(server)
        assert state_of(table) == group.states[-1]


def test_a_write_that_may_be_on_the_disk_is_never_told_that_it_was_refused(
    simulate, tmp_path, data
):
    disk = simulate(tmp_path)
    with serving(data) as (server, client):
        entries = client.create_map("m")
        disk.faults = {len(disk.operations) + 2: "EIO afterwards"}
        calls = [lambda: entries.insert(1, 1), lambda: entries.erase(1)]
        assert together(server, [entries], calls) == [Reason.STORAGE_FAILED] * 2


def test_a_write_too_large_for_the_disk_is_refused_alone(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (server, client):
        table = numbers(client, "t")
        disk.capacity = disk.used_bytes() + 1000
        calls = [partial(table.insert, keys, keys) for keys in ([1], list(range(999)), [2])]
        assert together(server, [table], calls) == [None, Reason.DISK_FULL, None]
    assert recovered(data) == {"t": {1: 1, 2: 2}}


def numbers(client, name):
    return client.create_table(name, key_dtype="int64", value_dtype="int64")


def test_after_a_failed_sync_reads_go_on_and_no_file_changes(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (_, client):
        first, second = numbers(client, "first"), numbers(client, "second")
        first.insert([1], [1])
        disk.faults = {len(disk.operations) + 2: "EIO"}
        with pytest.raises(tt.UnavailableError, match="may or may not"):
            first.insert([2], [2])
        operations = list(disk.operations)
        assert operations[-1][0] == "sync"
        for write in (lambda: second.insert([1], [1]), second.delete, client.reset):
            with pytest.raises(tt.UnavailableError, match="until it is restarted"):
                write()
        assert everything(client) == {"first": {1: 1}, "second": {}}
        assert disk.operations == operations


def test_a_publish_that_was_refused_for_want_of_room_can_be_tried_again(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (_, client):
        numbers(client, "other")
        for position in range(14):
            private = numbers(client, None)
            private.insert([1], [position])
            start = len(disk.operations)

            def refuse_from_here_on(start=start + position):
                disk.capacity = 0 if len(disk.operations) >= start else None

            disk.observer = refuse_from_here_on
            with pytest.raises(tt.ResourceExhaustedError):
                client.publish({f"table{position}": private})
            disk.observer, disk.capacity = lambda: None, None
            assert not list(data.rglob("*.new"))
            client.publish({f"table{position}": private})
    assert recovered(data) == {"other": {}} | {f"table{n}": {1: n} for n in range(14)}


def fill(table):
    """Inserts until the disk is full to the last byte, and returns what was acknowledged."""
    rows = {}
    for count in (500, 1):
        while True:
            keys = np.arange(len(rows), len(rows) + count)
            try:
                table.insert(keys, keys)
            except tt.ResourceExhaustedError as error:
                assert error.reason == Reason.DISK_FULL  # noqa: PT017
                break
            rows.update((key, key) for key in keys.tolist())
    return rows


def test_a_full_disk_serves_reads_and_deletes_and_then_writes_again(simulate, tmp_path, data):
    disk = simulate(tmp_path)
    with serving(data) as (server, client):
        kept = numbers(client, "kept")
        hogs = [numbers(client, f"hog{number}") for number in range(3)]
        disk.capacity = disk.used_bytes() + 20_000
        for number, hog in enumerate(hogs):
            rows = fill(hog)
            disk.capacity = disk.used_bytes()
            with pytest.raises(tt.ResourceExhaustedError):
                client.create_map("more")
            if number == 2:
                restart(server)
            assert everything(client)[hog.name] == rows
            hog.delete()
            kept.insert([number], [number])
    assert recovered(data) == {"kept": {0: 0, 1: 1, 2: 2}}


def test_a_backup_blames_its_own_disk_for_being_full(simulate, tmp_path, data, capsys):
    with serving(data) as (server, client):
        client.create_embedding("e", np.zeros((1000, 100)))
        simulate(tmp_path / "small").capacity = 100_000
        assert run(["backup", str(tmp_path / "small/backup"), "--address", server.address]) == 1
    assert "this machine's disk is full" in capsys.readouterr().err
