"""Whenever the power goes, what was acknowledged is there, and the rest is whole or absent."""

import contextlib
import random
import shutil

import pytest

import tensortable as tt
from tensortable_server import Server
from tests.client.training.tables import state_of
from tests.server.storage.groups import GroupOfWrites, together
from tests.server.storage.serving import recovered, restart, serving, wait_for_background_work
from tests.server.storage.simulated_disk import SURVIVALS, write_after_power_cut
from tests.server.storage.workload import ColumnWorkload, Workload, needs_pyarrow

pytestmark = pytest.mark.usefixtures("frequent_snapshots")


def moments_of(seed, disk, *, overlap, kind=Workload):
    """The disk before each operation of a workload, with the states it may then recover to."""
    workload, moments, allowed = kind(seed), [], [[{}]]
    disk.observer = lambda: moments.append((disk.image(), allowed[0]))
    with serving(disk.root / "data") as (server, client):
        for number, step in enumerate(workload.steps):
            allowed[0] = workload.states[number : number + 2]
            step(client)
            allowed[0] = [workload.states[number + 1]]
            if not overlap:
                wait_for_background_work(server)
    moments.append((disk.image(), allowed[0]))
    return moments


@contextlib.contextmanager
def after_power_cut(image, tmp_path, survival, rng, name="cut"):
    write_after_power_cut(image, tmp_path / name, survival, rng)
    try:
        yield tmp_path / name
    finally:
        shutil.rmtree(tmp_path / name)


def check_power_cut(moment, tmp_path, survival, rng):
    image, allowed = moment
    with after_power_cut(image, tmp_path, survival, rng, "checked") as root:
        assert recovered(root / "data") in allowed


@pytest.mark.parametrize("kind", [Workload, pytest.param(ColumnWorkload, marks=needs_pyarrow)])
def test_a_power_cut_loses_nothing_acknowledged(simulate, tmp_path, kind):
    moments = moments_of(0, simulate(tmp_path / "run"), overlap=True, kind=kind)
    rng = random.Random(0)
    simulate(None)
    for moment in rng.sample(moments, 30):
        check_power_cut(moment, tmp_path, rng.choice(SURVIVALS), rng)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("kind", [Workload, pytest.param(ColumnWorkload, marks=needs_pyarrow)])
def test_a_power_cut_after_every_operation_loses_nothing_acknowledged(
    simulate, tmp_path, overlap, kind
):
    rng = random.Random(overlap)
    moments = moments_of(int(overlap), simulate(tmp_path / "run"), overlap=overlap, kind=kind)
    simulate(None)
    for moment in moments:
        for survival in SURVIVALS:
            check_power_cut(moment, tmp_path, survival, rng)
    print(f"{len(moments) * len(SURVIVALS)} power cuts at {len(moments)} operations: none lost")


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_rows": 30}, {"max_rows": 30, "evict": "least_frequent", "admit_after": 2}],
    ids=str,
)
def test_a_power_cut_amid_a_group_keeps_its_first_writes_whole(
    simulate, tmp_path, client, monkeypatch, settings
):
    monkeypatch.setattr("tensortable_server.resources.persistence.SLACK_RECORDS", 1000)
    group, disk = GroupOfWrites(client, **settings), simulate(tmp_path / "run")
    with serving(disk.root / "data") as (server, durable):
        table = group.table(durable)
        [journal] = disk.root.rglob("*.journal")
        header, start, operations = journal.read_bytes()[:16], journal.stat().st_size, []
        disk.observer = lambda: operations.append(disk.image())
        together(server, [table], group.calls(table))
        records, acknowledged = journal.read_bytes(), disk.image()
    simulate(None)

    def state_in(root):
        with serving(root / "data") as (server, durable):
            table = durable.open_table("t")
            state = state_of(table)
            # With room to spare, a row whose eviction was not recorded would come back.
            table.remove([29])
            restart(server)
            assert state_of(table)[2].keys() == state[2].keys() - {29}
        return state

    # The group is one open, one write and one sync, and then the header.
    assert len(operations) == 4
    rng = random.Random(0)
    for image, allowed in ((operations[2], group.states), (acknowledged, group.states[-1:])):
        for survival in ("nothing", "some", "some"):
            with after_power_cut(image, tmp_path, survival, rng) as root:
                assert state_in(root) in allowed
    end = start
    for state in group.states[1:]:
        end += 16 + int.from_bytes(records[end + 8 : end + 16], "little")
        with after_power_cut(acknowledged, tmp_path, "nothing", rng) as root:
            (root / journal.relative_to(disk.root)).write_bytes(header + records[16 : end + 9])
            assert state_in(root) == state


def check_crashes_in_recovery(simulate, tmp_path, moment, rng, most=None):
    """Kills recovery before an operation, or cuts the power there. Returns how often."""
    image, allowed = moment
    with after_power_cut(image, tmp_path, "some", rng) as root:
        disk, images = simulate(root), []
        start = disk.image()
        disk.observer = lambda: images.append(disk.image())
        Server(data_dir=root / "data").stop()
        disk.observer = lambda: None
        served, end = recovered(root / "data"), disk.image()
    assert served in allowed
    simulate(None)
    # What has been served must not be taken back.
    check_power_cut((end, [served]), tmp_path, "nothing", rng)
    positions = rng.sample(range(len(images)), min(most or len(images), len(images)))
    for position in positions:
        simulate(None)
        check_power_cut((images[position], [served]), tmp_path, "some", rng)
        with after_power_cut(start, tmp_path, "nothing", rng) as root:
            disk = simulate(root)
            disk.dies_at = position
            with contextlib.suppress(tt.UnavailableError, tt.FailedPreconditionError):
                Server(data_dir=root / "data").stop()
            disk.dies_at = None
            assert recovered(root / "data") == served
    return 2 * len(positions)


def test_a_crash_during_recovery_changes_nothing(simulate, tmp_path):
    moments, rng = moments_of(2, simulate(tmp_path / "run"), overlap=False), random.Random(2)
    for moment in rng.sample(moments, 3):
        assert check_crashes_in_recovery(simulate, tmp_path, moment, rng, most=2)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_crash_at_every_operation_of_recovery_changes_nothing(simulate, tmp_path):
    moments, rng = moments_of(2, simulate(tmp_path / "run"), overlap=False), random.Random(2)
    crashes = [check_crashes_in_recovery(simulate, tmp_path, each, rng) for each in moments[::12]]
    assert all(crashes)
    print(f"{sum(crashes)} crashes during {len(crashes)} recoveries: none lost")


def test_a_write_that_a_killed_server_left_unsynced_is_synced_before_it_is_served(
    simulate, tmp_path
):
    disk = simulate(tmp_path / "run")
    with serving(disk.root / "data") as (_, client):
        table = client.create_table("table", key_dtype="int64", value_dtype="int64")
        # The append opens, writes and then syncs.
        disk.dies_at = len(disk.operations) + 2
        with pytest.raises(tt.UnavailableError):
            table.insert([1], [2])
    disk.dies_at = None
    assert recovered(disk.root / "data") == {"table": {1: 2}}
    simulate(None)
    check_power_cut((disk.image(), [{"table": {1: 2}}]), tmp_path, "nothing", None)


@pytest.mark.parametrize(
    "skips",
    [
        lambda name, path: path.suffix == ".journal",
        lambda name, path: path.suffix == ".array",
        lambda name, path: path.name == "manifest.new",
        lambda name, path: path.name == "resources",
        lambda name, path: path.parent.name == "resources",
    ],
    ids=["journal", "array", "manifest", "resources", "a resource's folder"],
)
def test_the_simulation_catches_a_missing_sync(simulate, tmp_path, skips):
    disk = simulate(tmp_path / "run")
    disk.skips = skips
    moments = moments_of(0, disk, overlap=False)
    simulate(None)
    with pytest.raises((AssertionError, tt.DataLossError)):
        check_power_cut(moments[len(moments) // 2], tmp_path, "nothing", None)
