"""`backup` and `restore`, against live servers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tests.cli.stock import damage, everything, files_in, stock
from tests.client.training.tables import floats, rows_of, state_of
from tests.support.processes import wait_until
from tests.support.proxy import Proxy


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backups" / "monday"


@pytest.fixture
def run(cli, backup):
    return lambda command, server, *more: cli(
        command, str(backup), "--address", server.address, *more
    )


@pytest.fixture(params=["in memory", "durable"])
def start_either(request, start, tmp_path):
    return lambda name: start(data_dir=tmp_path / name if request.param == "durable" else None)


def test_a_backup_of_every_kind_is_checked_restored_and_served(
    cli, run, start, start_either, backup
):
    source, client = start_either("source")
    count, expected = stock(client), everything(client)
    with client.create_map():
        assert len(run("backup", source, "--json").json) == count
    assert len(cli("check", str(backup), "--json").json) == count
    target, restored = start_either("target")
    assert len(run("restore", target, "--json").json) == count
    assert everything(restored) == expected
    assert restored.container("shop").open_table("users").info().refcount == 1
    assert everything(start(data_dir=backup)[1]) == expected


def test_training_goes_on_from_a_restored_backup(run, start_either):
    source, client = start_either("source")
    options = {"initializer": tt.Normal(1, seed=0), "optimizer": tt.Adam(0.1), "max_rows": 2}
    table = floats(client, "t", **options)
    table.configure(optimizer=tt.Adam(0.2))
    table.apply_gradients([2, 1], [1, 2])
    table.copy("static")
    gated = floats(client, "gated", evict="least_frequent", admit_after=2, **options)
    for keys in ([1, 2], [1, 3]):
        gated.apply_gradients(keys, [1, 1])
    matrix = client.create_embedding("m", [[1.0]], mutable=True, optimizer=tt.Ftrl(1))
    matrix.apply_gradients([0], [[1]])
    target, restored = start_either("target")
    assert run("backup", source).code == run("restore", target).code == 0
    twin = floats(restored, "t", **options)
    for each in (table, twin):
        each.apply_gradients([3], [1])
    assert (state_of(twin), sorted(rows_of(twin))) == (state_of(table), [1, 3])
    assert state_of(restored.open_embedding("m")) == state_of(matrix)
    assert state_of(restored.open_table("gated")) == state_of(gated)
    assert restored.open_table("static").find(9) == table.find(9)


def test_each_resource_is_as_of_one_instant_under_writes_and_snapshots(
    run, start, start_either, backup
):
    source, client = start_either("source")
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", value_shape=(64,))
    client.create_embedding("before t", np.zeros((MIB, 1)))
    keys, acknowledged, done = np.arange(3000), [], threading.Event()

    def write():
        # Every second write is enough journal for a snapshot.
        while not done.is_set():
            table.insert(keys, np.full((len(keys), 64), len(acknowledged)))
            acknowledged.append(len(acknowledged))

    with ThreadPoolExecutor(1) as threads:
        writer = threads.submit(write)
        try:
            wait_until(lambda: len(acknowledged) > 3)
            oldest = acknowledged[-1]
            assert run("backup", source).code == 0
        finally:
            done.set()
        writer.result()
    rows = start(data_dir=backup)[1].open_table("t").find(keys)
    assert oldest <= rows.min() == rows.max() <= acknowledged[-1]


@pytest.mark.parametrize("narrowed", ["backup", "restore"])
def test_container_narrows_either_command(run, start, narrowed):
    (source, client), (target, restored) = start(), start()
    for container in "ab":
        client.container(container).create_map("m")
    for command, server in (("backup", source), ("restore", target)):
        assert run(command, server, *["--container", "b"] * (command == narrowed)).code == 0
    assert restored.list_containers() == ["b"]
    assert "nothing in the container 'c'" in run("restore", target, "--container", "c").err


def test_a_taken_name_stops_the_whole_restore_unless_it_may_replace(run, start):
    server, client = start()
    stock(client)
    expected = everything(client)
    assert run("backup", server).code == 0
    client.container("shop").reset()
    client.container("words/en").create_embedding("static", [[1]], replace=True)
    client.container("words/en").create_map("newer")
    before = everything(client)
    result = run("restore", server)
    assert (result.code, "--replace" in result.err) == (1, True)
    assert everything(client) == before
    assert run("restore", server, "--replace").code == 0
    client.container("words/en").open_map("newer").delete()
    assert everything(client) == expected


@pytest.mark.parametrize("when", ["before the server started", "since"])
def test_a_damaged_resource_fails_the_backup_but_the_rest_is_kept(
    cli, run, start, damaged, backup, when
):
    server, client = start(data_dir=damaged[0])
    if when == "since":
        rows = np.ones((1000, 64), np.float32)
        damage(damaged[0], client.create_embedding("bad", rows, replace=True).info().uid)
    result = run("backup", server)
    assert (result.code, "bad is damaged" in result.err) == (1, True)
    assert [each["names"] for each in cli("check", str(backup), "--json").json] == [["good"]]


@pytest.mark.parametrize("names", [["good"], []])
def test_damage_in_a_backup_fails_the_restore_but_the_rest_is_loaded(cli, start, damaged, names):
    if not names:
        server, client = start(data_dir=damaged[0])
        client.open_embedding("good").delete()
        server.stop()
    server, client = start()
    result = cli("restore", str(damaged[0]), "--address", server.address)
    assert (result.code, "bad is damaged" in result.err) == (1, True)
    assert [each.name for each in client.list_resources()] == names


def test_a_directory_that_is_not_empty_is_left_alone(run, start, backup):
    server, _ = start()
    assert run("backup", server).code == 0
    before = files_in(backup)
    result = run("backup", server)
    assert (result.code, "not empty" in result.err) == (1, True)
    assert files_in(backup) == before


@pytest.mark.parametrize("how", ["the connection is lost", "it is killed"])
def test_an_interrupted_backup_never_passes_for_one(cli, spawn, start, start_either, backup, how):
    server, client = start_either("source")
    client.create_embedding("e", np.zeros((MIB, 2)))
    with Proxy(server.address) as proxy:
        proxy.replies.hold(after=4 * MIB)
        process = spawn("backup", str(backup), "--address", proxy.address)
        proxy.replies.wait_until_holding()
        wait_until(lambda: any(backup.glob("resources/*/*")), "the backup to begin")
        if how == "it is killed":
            process.kill()
    assert process.wait() != 0
    assert "BAD_DIRECTORY" in cli("check", str(backup)).err
    if how == "it is killed":
        with pytest.raises(tt.FailedPreconditionError, match="unfinished backup"):
            start(data_dir=backup)
    else:
        assert files_in(backup) == {}


def test_restoring_writes_nothing_to_the_backup(run, start, backup):
    (source, client), (target, restored) = start(), start()
    client.create_map("m").insert(1, 2)
    assert run("backup", source).code == 0
    paths = [backup, *files_in(backup)]
    for path in paths:
        path.chmod(0o555)
    # Root may write anyway, but a file that came and went would still move its folder's time.
    times = [path.stat().st_mtime_ns for path in paths]
    assert run("restore", target).code == 0
    assert [path.stat().st_mtime_ns for path in paths] == times
    assert restored.open_map("m").lookup(1) == 2


def test_static_resources_larger_than_the_memory_limit_are_restored(run, start, tmp_path):
    source, client = start()
    rows = np.arange(MIB).reshape(-1, 256)
    client.create_embedding("e", rows)
    client.create_table(
        "t", key_dtype="int64", value_dtype="int64", value_shape=(256,), mutable=False
    ).initialize(rows[:, 0], rows)
    assert run("backup", source).code == 0
    target, restored = start(data_dir=tmp_path / "target", memory_limit="4MiB")
    assert run("restore", target).code == 0
    assert np.array_equal(restored.open_embedding("e").export(), rows)
    assert np.array_equal(restored.open_table("t").find(rows[:, 0]), rows)
    small, untouched = start(memory_limit="4MiB")
    assert "MEMORY_LIMIT" in run("restore", small).err
    assert untouched.list_containers() == []


def test_a_quantised_copy_is_restored_with_the_same_rows(run, start):
    (source, client), (target, restored) = start(), start()
    table = floats(client, "t")
    table.insert([1, 2], [0.3, -7])
    table.copy("small table", quantize="int8")
    matrix = client.create_embedding("m", [[0.1, 0.5, 3]]).copy("small", quantize="int4")
    assert run("backup", source).code == run("restore", target).code == 0
    assert restored.open_embedding("small").info().quantize == "int4"
    assert restored.open_embedding("small").export().tolist() == matrix.export().tolist()
    assert restored.open_table("small table").find([1, 2]).tolist() == table.find([1, 2]).tolist()
