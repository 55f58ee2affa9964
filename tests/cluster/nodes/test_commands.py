import re
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_server import Cluster, Server
from tests.cluster.nodes.rig import Reader, is_whole, mutable, node_id, settled, static, stored


def test_status_lists_the_nodes_and_what_is_not_well(start, tmp_path, cluster_command):
    nodes, client = start(2)
    static(client, replicas=2)
    mutable(client, "a[bold]b", shards=2)
    header, *rows = cluster_command(nodes.address, "status").rows
    assert " ".join(header) == "NODE ADDRESS STATE MUTABLE STATIC STATIC SIZE MEMORY DISK VERSION"
    assert sorted(row[:5] for row in rows) == sorted(
        [node_id(tmp_path / f"node-{number}"), server.address, "up", "1", "1"]
        for number, server in enumerate(nodes.servers)
    )
    nodes.servers[1].stop()
    client.create_map("later").delete()
    result = cluster_command(nodes.address, "status")
    assert [nodes.servers[1].address, "down"] in [row[1:3] for row in result.rows]
    down, degraded = result.out.splitlines()[3:5]
    assert down.startswith("default: a[bold]b, shard ")
    assert down.endswith(": down")
    assert degraded == "default: rows, shard 0: degraded"
    report = cluster_command(nodes.address, "status", "--json").json
    assert sorted(shard["state"] for shard in report["shards"]) == ["degraded", "down", "ok"]
    assert report["catalog_problem"] is None


def test_drain_and_rebalance_fail_no_read(start, url, tmp_path, cluster_command):
    nodes, client = start()
    static(client, shards=6, replicas=1)
    mutable(client, shards=3)
    drained = nodes.servers[2].address

    def shard_counts():
        settled(url)
        return [len(stored(tmp_path / f"node-{number}")) for number in range(len(nodes.servers))]

    with Reader(nodes.address):
        result = cluster_command(nodes.address, "drain", drained)
        assert result.code == 0
        assert result.out == f"{drained} takes no new shards, and has 0 shards left.\n"
        assert sorted(shard_counts()) == [0, 4, 5]
        assert (
            "takes shards again" in cluster_command(nodes.address, "drain", drained, "--undo").out
        )
        nodes.add()
        assert len(cluster_command(nodes.address, "rebalance").rows) == 5
        assert min(shard_counts()) >= 2
    assert is_whole(client.open_table("counts"))


@pytest.mark.parametrize(
    ("replicas", "cause"),
    [(2, "no other node can take it"), (1, "no other node is up that has it")],
)
def test_drain_fails_if_a_static_replica_stays(start, cluster_command, replicas, cause):
    nodes, client = start(2)
    static(client, shards=2 // replicas, replicas=replicas)
    if replicas == 1:
        nodes.servers[1].stop()
    result = cluster_command(nodes.address, "drain", nodes.servers[1].address)
    assert result.code == 1
    assert result.out.endswith(f": stays, as {cause}\n")
    assert "1 replica could not be moved" in result.err


def test_drain_takes_no_guess_at_which_node_is_meant(start, url, tmp_path, cluster_command):
    nodes, _ = start(2)
    unknown = cluster_command(nodes.address, "drain", "nonesuch")
    assert (unknown.code, "NODE_NOT_FOUND" in unknown.err) == (1, True)
    address = nodes.servers[1].address
    nodes.servers[1].stop()
    with Server(address, cluster=Cluster(etcd=url)):
        result = cluster_command(nodes.address, "drain", address)
    assert result.code != 0
    assert f"{node_id(tmp_path / 'node-1')} (down)" in result.err
    report = cluster_command(nodes.address, "status", "--json").json
    assert not any(node["drained"] for node in report["nodes"])


@pytest.mark.parametrize("command", [["status"], ["drain", "a"], ["rebalance"]])
def test_a_lone_server_says_that_it_is_one(server, cluster_command, command):
    result = cluster_command(server.address, *command)
    assert (result.code, "NOT_A_CLUSTER" in result.err) == (1, True)


def test_the_manuals_sample_of_shards_and_replicas_runs(start):
    nodes, client = start()
    page = (Path(__file__).parents[3] / "docs" / "cluster.md").read_text("utf-8")
    (sample,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    names = {"tt": tt}
    exec(sample.replace("127.0.0.1:7433,127.0.0.1:7434", nodes.address), names)
    names["client"].close()
    info = client.open_table("serving").info()
    assert (info.shards, info.replicas, info.size) == (6, 2, 2)
