"""`backup` and `restore` with a cluster at either end."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable._operations import backups
from tensortable_cli import restoring
from tensortable_cli.main import run
from tensortable_core.limits import MIB
from tensortable_server import Server
from tensortable_server.storage import dumps
from tests.cli.conftest import Result
from tests.cli.stock import RECORD, damage, everything, files_in, stock
from tests.client.training.tables import floats, state_of
from tests.cluster.nodes.rig import KEYS, is_whole, mutable, node_id, static, stored
from tests.cluster.nodes.test_repairs import lose_its_shards
from tests.support.cluster import Nodes
from tests.support.processes import wait_until

TRAINED = ("adam", "gated", "ageing", "capped")


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def command(backup, capsys):
    def call(name, place=None, *more):
        address = ["--address", place.address] if place else []
        return Result(run([name, str(backup), *address, *more]), *capsys.readouterr())

    return call


@pytest.fixture
def other(etcd, stack):
    """Starts another cluster or, with no count, a lone server."""

    def call(count=0, **options):
        place = Nodes(etcd.new_cluster_url(), count) if count else Server(**options)
        return stack.enter_context(place), stack.enter_context(tt.connect(place.address))

    return call


def stock_shards(client):
    """Adds what has shards, replicas or state to `stock`, and returns the count of resources."""
    keys, training = np.arange(200), {"initializer": tt.Normal(1, seed=0), "shards": 3}
    options = [{}, {"admit_after": 2}, {"ttl": 3600}, {"max_rows": 50, "shards": 1}]
    for name, more in zip(TRAINED, options, strict=True):
        table = floats(client, name, optimizer=tt.Adam(0.1), **training | more)
        table.apply_gradients(keys[:40], keys[:40])
        table.configure(optimizer=tt.Adam(0.2))
        table.apply_gradients(keys[::5], keys[::5])
    client.open_table("adam").copy("small table", quantize="int8", replicas=3)
    rows = np.arange(301 * 4, dtype="float32").reshape(-1, 4)
    matrix = client.create_embedding("matrix", rows, mutable=True, optimizer=tt.Ftrl(1), shards=2)
    matrix.apply_gradients([0, 7], rows[:2])
    matrix.copy("small matrix", quantize="int4", shards=3, replicas=2)
    matrix.copy("plain matrix")
    words = client.create_table("words", key_dtype="str", value_dtype=RECORD, shards=3)
    words.insert(["a", "bc"], {"price": [1, 2], "city": ["Łódź", ""], "taste": np.eye(2)})
    words.add_fields({"late": "int32?"})
    words.update(["a", "bc"], {"late": [1, 2]})
    client.create_table("awaiting", key_dtype="str", value_dtype="int64", mutable=False, shards=2)
    return stock(client) + 10


def all_of(client):
    training = [state_of(client.open_table(name)) for name in TRAINED]
    records = [
        (it.name, it.quantize, it.copied_at_step, it.copied_at, it.initializer, it.optimizer)
        for it in client.list_resources()
    ]
    return everything(client), training, state_of(client.open_embedding("matrix")), records


def counts_in(client, *names):
    infos = {info.name: info for info in client.list_resources()}
    return [(infos[name].shards, infos[name].replicas) for name in names]


def test_a_clusters_backup_is_checked_served_and_restored_anywhere(start, other, command, backup):
    nodes, client = start()
    count, expected = stock_shards(client), all_of(client)
    assert None in state_of(client.open_table("gated"))[2]
    with client.create_map():
        listed = command("backup", nodes, "--json").json
    assert len(listed) == count
    assert command("check", None, "--json").json == listed
    assert client.open_table("adam").info().refcount == 1

    smaller, restored = other(2)
    assert "in place of 3" in command("restore", smaller).err
    assert all_of(restored) == expected
    names = ("adam", "capped", "small table", "small matrix", "awaiting")
    assert counts_in(restored, *names) == [(3, 1), (1, 1), (3, 2), (3, 2), (2, 1)]
    assert "--replace" in command("restore", smaller).err
    result = command("restore", smaller, "--replace", "--shards", "5")
    assert (result.code, "capped gets 1 shard in place of 5" in result.err) == (0, True)
    assert [shards for shards, _ in counts_in(restored, "adam", "small matrix")] == [5, 5]
    assert all_of(restored) == expected

    lone, restored = other()
    assert "NOT_A_CLUSTER" in command("restore", lone, "--shards", "2").err
    assert command("restore", lone).code == 0
    assert all_of(restored) == expected
    assert all_of(other(data_dir=backup)[1]) == expected


def test_what_a_server_wrote_to_a_backup_is_restored_too(start, other, command, backup):
    nodes, client = start(1)
    mutable(client, shards=2)
    assert command("backup", nodes).code == 0
    server, on_it = other(data_dir=backup)
    on_it.open_table("counts").insert(-1, 7)
    server.stop()
    assert command("restore", nodes, "--replace").code == 0
    assert client.open_table("counts").find(-1) == 7


def test_a_lone_servers_backup_is_restored_into_a_cluster(start, other, command):
    (lone, client), (nodes, restored) = other(), start(2)
    stock(client)
    assert command("backup", lone).code == 0
    assert command("restore", nodes, "--shards", "3", "--replicas", "2").code == 0
    assert everything(restored) == everything(client)
    assert counts_in(restored.container("words/en"), "vocab") == [(3, 2)]


def test_a_table_in_training_is_backed_up_as_of_one_step(start, other, command):
    (nodes, client), (lone, restored) = start(), other()
    table = floats(client, "t", shards=3, optimizer=tt.Sgd(1))
    done = threading.Event()

    def train():
        while not done.is_set():
            table.apply_gradients(KEYS, -np.ones(len(KEYS)))

    with ThreadPoolExecutor(2) as threads:
        trainers = [threads.submit(train) for _ in range(2)]
        try:
            wait_until(lambda: table.info().steps > 3)
            assert command("backup", nodes).code == 0
        finally:
            done.set()
        [trainer.result() for trainer in trainers]
    assert command("restore", lone).code == 0
    twin = restored.open_table("t")
    assert set(twin.find(KEYS).tolist()) == {twin.info().steps}


@pytest.mark.parametrize(("step", "kept"), [("add_pins", ["c"]), ("_open", ["a", "b"])])
def test_the_names_are_of_one_instant(start, command, monkeypatch, step, kept):
    nodes, client = start(1)
    a, b, real = (
        mutable(client, "a"),
        mutable(client.container("other"), "b"),
        getattr(backups, step),
    )

    def change_names_first(*arguments):
        if "other" in client.list_containers():
            a.delete()
            b.delete()
            mutable(client, "c")
        return real(*arguments)

    monkeypatch.setattr(backups, step, change_names_first)
    listed = command("backup", nodes, "--json").json
    assert [(*each["names"], each["size"]) for each in listed] == [(it, len(KEYS)) for it in kept]


def test_container_narrows_a_clusters_backup(start, command):
    nodes, client = start(1)
    mutable(client.container("a"))
    mutable(client.container("b"))
    listed = command("backup", nodes, "--container", "b", "--json").json
    assert [each["container"] for each in listed] == ["b"]


def test_a_shard_that_is_down_fails_the_backup_and_leaves_nothing(start, command, backup):
    nodes, client = start()
    mutable(client, shards=3)
    static(client, replicas=2)
    nodes.servers[2].stop()
    result = command("backup", nodes)
    assert (result.code, "'counts'" in result.err, "shard" in result.err) == (3, True, True)
    assert "nothing was backed up" in result.err
    assert files_in(backup) == {}


@pytest.mark.parametrize("replicas", [1, 2])
def test_damage_is_named_with_its_shard_and_node_unless_a_replica_is_sound(
    start, command, tmp_path, replicas, monkeypatch
):
    nodes, client = start(2)
    # Large enough to be mapped, and to be sent in several parts.
    client.create_embedding("bad", np.ones((2 * MIB, 1)), shards=2, replicas=replicas)
    harmed = node_id(tmp_path / "node-1")
    for folder in stored(tmp_path / "node-1"):
        damage(tmp_path / "node-1", folder.name)
    mutable(client, "good")
    monkeypatch.setattr(
        "tensortable._cluster.nodes.Nodes.choose",
        lambda self, nodes: max(nodes, key=lambda it: (not self.is_suspect(it), it == harmed)),
    )
    result = command("backup", nodes)
    names = [name for each in command("check", None, "--json").json for name in each["names"]]
    if replicas == 1:
        assert (result.code, names) == (1, ["good"])
        assert all(it in result.err for it in ("bad is damaged", ", shard ", harmed, "checksum"))
    else:
        assert (result.code, names) == (0, ["bad", "good"])


def test_a_mutable_resource_with_every_replica_damaged_is_skipped(start, command, tmp_path):
    nodes, client = start(2)
    mutable(client, "bad", replicas=2)
    folders = [tmp_path / "node-0", tmp_path / "node-1"]
    for server in nodes.servers:
        server.stop()
    for server, folder in zip(nodes.servers, folders, strict=True):
        lose_its_shards(folder)
        server.start()
    mutable(client, "good")
    result = command("backup", nodes)
    assert result.code == 1
    assert all(it in result.err for it in ("bad is damaged", "shard 0", *map(node_id, folders)))
    assert [each["names"] for each in command("check", None, "--json").json] == [["good"]]


def test_a_restore_while_a_node_is_down_keeps_the_count_of_replicas(
    start, command, cluster_command
):
    nodes, client = start(3)
    mutable(client, replicas=3)
    static(client, replicas=3)
    assert command("backup", nodes).code == 0
    client.open_table("counts").delete()
    nodes.servers[2].stop()
    assert command("restore", nodes, "--replace").code == 0
    assert counts_in(client, "counts", "rows") == [(1, 3), (1, 3)]
    nodes.servers[2].start()

    def copies():
        shards = cluster_command(nodes.address, "status", "--json").json["shards"]
        return [len(shard["in_sync"]) for shard in shards if shard["names"]]

    wait_until(lambda: copies() == [3, 3], "the node to get its replicas")


def test_damage_to_a_clusters_backup_is_found(start, command, backup):
    nodes, client = start(1)
    damage_to = mutable(client, shards=2).info().uid
    mutable(client, "good").insert(range(1000), range(1000))
    client.open_table("counts").insert(range(1000), range(1000))
    assert command("backup", nodes).code == 0
    damage(backup, damage_to)
    client.reset()
    for result in (command("check"), command("restore", nodes)):
        assert (result.code, "counts is damaged" in result.err) == (1, True)
    assert [each.name for each in client.list_resources()] == ["good"]
    (backup / "SHARDING").write_text("{}")
    assert "SHARDING" in command("restore", nodes, "--replace").err


@pytest.mark.parametrize("mishap", ["it is cut off", "a name is taken meanwhile"])
def test_a_restore_that_fails_names_nothing_and_overwrites_nothing(
    start, command, monkeypatch, mishap
):
    nodes, client = start(1)
    for container in "ab":
        mutable(client.container(container))
    assert command("backup", nodes).code == 0
    for container in "ab":
        client.container(container).reset()
    real = backups.upload

    def upload(context, destination, dump):
        if destination.container == "b":
            if mishap == "it is cut off":
                raise tt.UnavailableError("cut off", "UNREACHABLE")
            client.container("a").create_map("counts")
        return real(context, destination, dump)

    monkeypatch.setattr(backups, "upload", upload)
    assert command("restore", nodes).code != 0
    found = [it.kind for name in "ab" for it in client.container(name).list_resources()]
    assert found == ([] if mishap == "it is cut off" else ["map"])


def test_more_names_than_etcd_takes_in_one_change_are_restored(start, command, monkeypatch):
    monkeypatch.setattr(backups, "_PINS_IN_A_CALL", 1)
    nodes, client = start(1)
    table = mutable(client)
    static(client)
    for start_at in (0, 100):
        client.publish({f"alias {number}": table for number in range(start_at, start_at + 100)})
    assert command("backup", nodes).code == 0
    client.reset()
    assert f"{restoring._NAMES_IN_A_STEP} at a time" in command("restore", nodes).err
    assert len(client.list_resources()) == 202
    assert is_whole(client.open_table("alias 199"))
    assert is_whole(client.open_embedding("rows"))


def test_neither_an_index_nor_mutable_rows_need_to_fit_in_memory(
    start, other, command, backup, monkeypatch
):
    nodes, client = start(1)
    table = mutable(client, shards=2)
    table.copy("static")
    monkeypatch.setattr(dumps, "_MAX_INDEX_BYTES", 100)
    assert command("backup", nodes).code == 0
    with monkeypatch.context() as patch:
        patch.setattr("tensortable_server.storage.snapshots._load_rows", None)
        assert command("restore", nodes, "--replace").code == 0
    for each in (client, other(data_dir=backup)[1]):
        assert is_whole(each.open_table("counts"))
        assert is_whole(each.open_table("static"))


def test_replicated_mutable_shards_are_backed_up_with_a_node_down(start, other, command):
    (nodes, client), (target, restored) = start(), other(3)
    mutable(client, shards=3, replicas=3)
    nodes.servers[2].stop()
    assert command("backup", nodes).code == command("restore", target).code == 0
    assert counts_in(restored, "counts") == [(3, 3)]
    assert is_whole(restored.open_table("counts"))


def test_a_backup_reads_a_resource_again_if_its_primary_stops_midway(start, command, monkeypatch):
    nodes, client = start()
    client.create_embedding("e", np.ones((6 * MIB, 1)), mutable=True, replicas=3)
    status = admin.cluster_status(client)
    (primary,) = status.resources[0].layout.shards[0].nodes
    (address,) = (node.address for node in status.nodes if node.id == primary)
    (server,), real, calls = (
        (it for it in nodes.servers if it.address == address),
        dumps.write_dump,
        [],
    )

    def stop_it_first(*arguments):
        calls.append(server.stop())
        return real(*arguments)

    monkeypatch.setattr("tensortable_server.storage.backup_writer.write_dump", stop_it_first)
    assert [each["size"] for each in command("backup", nodes, "--json").json] == [6 * MIB]
    assert len(calls) == 2
