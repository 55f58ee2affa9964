"""What an operator does after restoring etcd, with the nodes running."""

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.proto.cluster_records_pb2 import LinkRecord
from tensortable_server import Server
from tensortable_server.cluster.etcd import Operation
from tests.cli.stock import RECORD, everything
from tests.client.training.tables import floats, state_of
from tests.cluster.nodes.rig import (
    KEYS,
    etcd_at,
    is_whole,
    keys_in,
    mutable,
    node_id,
    settled,
    static,
    stored,
)
from tests.cluster.nodes.test_etcd_failures import snapshot
from tests.cluster.nodes.test_format import put_back
from tests.cluster.nodes.test_repairs import damage_its_shards
from tests.support.processes import wait_until


@pytest.fixture
def after(start, own_etcd, tmp_path):
    """Takes a snapshot between two steps, and then restores it."""

    def call(before_snapshot, after_snapshot, while_stopped=lambda: None):
        nodes, client = start(2, own_etcd.url)
        before_snapshot(client)
        restore = snapshot(own_etcd, tmp_path / "snapshot")
        after_snapshot(nodes, client)
        for server in nodes.servers:
            server.stop()
        while_stopped()
        restore()
        for server in nodes.servers:
            server.start()
        return nodes, client

    return call


def test_kept_shards_are_listed_recovered_and_discarded(after, cluster_command, tmp_path):
    uids, expected = {}, []

    def make(nodes, client):
        team = client.container("team")
        options = {"initializer": tt.Normal(1, seed=0), "optimizer": tt.Adam(1), "admit_after": 2}
        table = floats(team, "table", shards=3, **options)
        for keys in (KEYS, KEYS[::2]):
            table.apply_gradients(keys, keys)
        static(team, shards=3, replicas=2).copy("small", quantize="int8", shards=2)
        team.create_map("map").insert("k", np.eye(2))
        words = team.create_table("words", key_dtype="str", value_dtype=RECORD, shards=2)
        words.insert(list("abcdef"), {"price": KEYS[:6], "city": ["x"] * 6, "taste": np.eye(6, 2)})
        uids.update({it.name: (it.uid, it.shards) for it in team.list_resources()})
        expected.extend((everything(client), state_of(table)))

    nodes, client = after(lambda client: mutable(client, "old", shards=2), make)

    def command(*arguments):
        return cluster_command(nodes.address, *arguments)

    checked = command("status", "--check")
    assert (checked.code, "cluster kept" in checked.out) == (1, True)
    listed = {each["id"]: each for each in command("kept", "--json").json}
    assert {it: each["shards"] for it, each in listed.items()} == {
        uid: list(range(shards)) for uid, shards in uids.values()
    }
    rows = uids["rows"][0]
    assert [rows, "team", "-", "0,1,2", "of", "3", "500"] in [
        row[:7] for row in command("kept").rows
    ]

    assert "3 shard(s), and not 2" in command("recover", rows, "x", "--shards", "2").err
    assert "RESOURCE_NOT_FOUND" in command("recover", "nothing", "x", "--shards", "1").err
    for name, (uid, _) in uids.items():
        assert command("recover", uid, name).code == 0
    assert "--replace" in command("recover", rows, "table", "--shards", "3").err

    files = stored(tmp_path)
    assert command("discard").code == 2
    assert command("discard", rows, client.open_table("old").info().uid).code == 1
    assert stored(tmp_path) == files
    assert command("discard", rows, "--json").json["shards"] == 6
    assert len(command("kept", "--json").json) == 4
    assert command("discard", "--all").code == 0
    assert "keeps" not in command("status").out
    assert len(stored(tmp_path)) == 2 + sum(shards for _, shards in uids.values())
    assert [everything(client), state_of(client.container("team").open_table("table"))] == expected


def test_a_shard_that_had_yet_to_gain_a_field_is_recovered_with_nulls(after, cluster_command):
    def make(nodes, client):
        words = client.create_table("t", key_dtype="int64", value_dtype={"a": "int64"}, shards=2)
        words.insert(KEYS, {"a": KEYS})
        words.add_fields({"late": "str?"})
        words.insert([0], {"a": [0], "late": ["x"]})

    nodes, client = after(lambda client: None, make)
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    assert cluster_command(nodes.address, "recover", kept["id"], "t", "--shards", "2").code == 0
    found = client.open_table("t").find(KEYS, default={"late": "null"})
    assert found.tolist() == [(key, "null" if key else "x") for key in KEYS]


def test_a_shard_that_moved_after_the_snapshot_is_joined_with_those_that_stayed(
    after, cluster_command, own_etcd
):
    def move(nodes, client):
        assert cluster_command(nodes.address, "drain", nodes.address).code == 0
        settled(own_etcd.url)

    nodes, client = after(lambda client: static(client, shards=2), move)
    with pytest.raises(tt.DataLossError, match=r"shard \d, on the node \w+ at 127"):
        client.open_embedding("rows").export()
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    assert (kept["names"], len(kept["shards"])) == (["rows"], 1)
    arguments = ("recover", kept["id"], "rows", "--shards", "2", "--replace")
    assert cluster_command(nodes.address, *arguments).code == 0
    assert is_whole(client.open_embedding("rows"))


def test_a_table_that_was_resharded_after_the_snapshot_is_recovered(
    after, cluster_command, tmp_path
):
    def reshard(nodes, client):
        admin.reshard(client, "counts", 2)
        wait_until(lambda: len(stored(tmp_path)) == 4, "the old shards to be freed")

    nodes, client = after(lambda client: mutable(client, replicas=2), reshard)

    def points_to_them():
        advice = cluster_command(nodes.address, "status", "--check").out
        return "its rows with `cluster kept`" in advice

    wait_until(points_to_them, "the nodes to hear that the last one has reported")
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    arguments = ("recover", kept["id"], "counts", "--shards", "2", "--replace")
    assert cluster_command(nodes.address, *arguments).code == 0
    assert is_whole(client.open_table("counts"))


def test_a_damaged_kept_shard_is_named_and_can_be_discarded(after, cluster_command, tmp_path):
    nodes, client = after(
        lambda client: None,
        lambda nodes, client: static(client, shards=2),
        lambda: damage_its_shards(tmp_path / "node-1"),
    )
    harmed = node_id(tmp_path / "node-1")
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    assert f"damaged on {harmed}" in cluster_command(nodes.address, "kept").out
    result = cluster_command(nodes.address, "recover", kept["id"], "rows", "--shards", "2")
    assert (result.code, f"on the node {harmed}" in result.err) == (1, True)
    assert client.list_resources() == []
    assert cluster_command(nodes.address, "discard", "--all").code == 0
    assert stored(tmp_path) == []


def test_a_resource_is_not_recovered_without_its_last_shard(after, cluster_command):
    nodes, _ = after(lambda client: None, lambda nodes, client: mutable(client, shards=2))
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    (last,) = (each["node"] for each in kept["replicas"] if each["shard"] == 1)
    first, second = sorted(nodes.servers, key=lambda it: it._service.catalog.node_id == last)
    second.stop()
    result = cluster_command(first.address, "recover", kept["id"], "counts")
    assert (result.code, "has shard 1" in result.err) == (1, True)


def test_only_shards_of_an_earlier_release_need_their_count(start, url, tmp_path, cluster_command):
    put_back("killed-9519c08", url, tmp_path)
    lost = LinkRecord.FromString(keys_in(url, "names/default:counts")[""]).uid
    with etcd_at(url) as etcd:
        deletions = [Operation("names/default:counts"), Operation(f"resources/{lost}")]
        etcd.change_if("absent", None, deletions)
    nodes, client = start()
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    assert (kept["id"], kept["shard_count"]) == (lost, None)

    def recover(*flags):
        return cluster_command(nodes.address, "recover", lost, "counts", *flags)

    assert "give --shards" in recover().err
    assert "more shards than 1" in recover("--shards", "1").err
    assert recover("--shards", str(len(kept["shards"]))).code == 0
    assert is_whole(client.open_table("counts"))


def test_a_lone_server_keeps_no_shards(cluster_command):
    with Server() as server:
        assert "NOT_A_CLUSTER" in cluster_command(server.address, "kept").err


def test_replicas_that_follow_a_primary_are_recovered_too(after, cluster_command):
    drafts = []
    nodes, client = after(
        lambda client: drafts.append(mutable(client, None, shards=2, replicas=2)),
        lambda nodes, client: client.publish({"published": drafts[0]}),
    )
    (kept,) = cluster_command(nodes.address, "kept", "--json").json
    assert len(kept["replicas"]) == 4
    drafts[0].close()
    assert cluster_command(nodes.address, "recover", kept["id"], "t", "--shards", "2").code == 0
    assert is_whole(client.open_table("t"))
    assert cluster_command(nodes.address, "discard", "--all", "--json").json["shards"] == 4
