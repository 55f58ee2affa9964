"""What `cluster status` learns from each node, as the catalog does not know it."""

import json
import re
import shutil

import numpy as np
import pytest

import tensortable as tt
from tensortable_cli.cluster_findings import findings_in
from tensortable_cli.cluster_report import Report
from tensortable_core.limits import GIB
from tensortable_core.proto.cluster_pb2 import ClusterStatus
from tensortable_server import Cluster, Server
from tensortable_server.catalog.store import Store
from tests.cluster.nodes.rig import KEYS, is_whole, mutable, node_id, static
from tests.cluster.nodes.test_repairs import damage_its_shards, lose_its_shards
from tests.support.cluster import free_port
from tests.support.processes import wait_until

harms = pytest.mark.parametrize(
    ("harm", "cause"), [(lose_its_shards, "has no files"), (damage_its_shards, "checksum")]
)


@pytest.fixture
def problems(cluster_command, monkeypatch):
    """The kinds of what `--check` fails for, on nodes whose disks are half full."""
    monkeypatch.setattr(Store, "disk_space", lambda store: (10 * GIB, 5 * GIB))

    def call(nodes):
        result = cluster_command(nodes.address, "status", "--check", "--json")
        kinds = sorted({each["kind"] for each in json.loads(result.out)["problems"]})
        assert result.code == bool(kinds)
        return kinds

    return call


def restart_harmed(server, data_dir, harm):
    server.stop()
    harm(data_dir)
    server.start()


@harms
def test_a_damaged_shard_on_another_node_is_named(start, tmp_path, cluster_command, harm, cause):
    nodes, client = start(2)
    mutable(client, shards=2).insert(range(100, 120), range(20))
    restart_harmed(nodes.servers[1], tmp_path / "node-1", harm)
    shards = cluster_command(nodes.address, "status", "--json").json["shards"]
    assert sorted(shard["state"] for shard in shards) == ["damaged", "ok"]
    damaged = node_id(tmp_path / "node-1")
    assert [node for shard in shards for node in shard["damage"]] == [damaged]
    state, detail = cluster_command(nodes.address, "status").out.splitlines()[3:5]
    assert state.endswith(": damaged")
    assert detail.startswith(f"  damaged on {damaged}: ")
    assert cause in detail
    table, place = client.open_table("counts"), rf"shard \d, on the node {damaged}"
    assert re.search(place, table.info().damage)
    for call in (lambda: is_whole(table), lambda: table.insert(KEYS, KEYS), table.export):
        with pytest.raises(tt.DataLossError, match=place):
            call()


def test_a_damaged_replica_that_is_not_yet_mended_degrades_its_shard(
    start, tmp_path, cluster_command
):
    token = tmp_path / "peer-token"
    token.write_text("no fetch works with this")
    nodes, client = start(2, cluster={"peer_token_file": token})
    static(client, replicas=2)
    restart_harmed(nodes.servers[1], tmp_path / "node-1", damage_its_shards)
    assert "default: rows, shard 0: degraded\n" in cluster_command(nodes.address, "status").out


def test_drain_does_not_wait_for_a_shard_with_no_sound_replica(start, tmp_path, cluster_command):
    nodes, client = start(1)
    static(client)
    restart_harmed(nodes.servers[0], tmp_path / "node-0", damage_its_shards)
    nodes.add()
    result = cluster_command(nodes.address, "drain", nodes.address, "--timeout", "10")
    assert result.code == 1
    assert "default: rows, shard 0: stays, as it is damaged\n" in result.out
    assert is_whole(static(client, replace=True))
    assert "damaged" not in cluster_command(nodes.address, "status").out


def test_a_node_that_advertises_a_wrong_address_is_named(start, url, cluster_command):
    nodes, _ = start(1)
    wrong = f"127.0.0.1:{free_port()}"
    with Server(cluster=Cluster(etcd=url, advertise=wrong)):
        result = cluster_command(nodes.address, "status")
        report = cluster_command(nodes.address, "status", "--json").json
    assert f"cannot reach the server at {wrong}" in result.out
    assert [node["address"] for node in report["nodes"] if node["problem"]] == [wrong]


def test_each_nodes_memory_disk_and_version_are_shown(start, cluster_command):
    nodes, client = start(1, memory_limit="64MiB")
    client.create_embedding("e", np.zeros((1 << 20, 1)), mutable=True)
    nodes.add().stop()
    report = cluster_command(nodes.address, "status", "--json").json
    down, up = sorted(report["nodes"], key=lambda node: node["up"])
    assert (up["version"], up["memory_limit_bytes"]) == (tt.__version__, 56 << 20)
    assert 8 << 20 <= up["memory_bytes"] < 10 << 20
    assert 0 < up["disk_free_bytes"] < up["disk_bytes"]
    assert (down["version"], down["memory_bytes"], down["disk_bytes"]) == (None, None, None)
    assert "% of 56 MiB" in cluster_command(nodes.address, "status").out


def test_check_fails_while_a_node_is_down_and_says_what_that_costs(
    start, tmp_path, problems, cluster_command
):
    nodes, client = start(2)
    mutable(client, shards=2)
    static(client, replicas=2)
    assert problems(nodes) == []
    assert cluster_command(nodes.address, "status", "--check").out == "Nothing needs a person.\n"
    nodes.servers[1].stop()
    assert problems(nodes) == ["node_down", "shard_down", "short_of_replicas"]
    result, down = cluster_command(nodes.address, "status", "--check"), node_id(tmp_path / "node-1")
    assert (result.code, f"Calls that need it fail. Start {down}." in result.out) == (1, True)
    assert cluster_command(nodes.address, "status").code == 0
    nodes.servers[1].start()
    wait_until(lambda: problems(nodes) == [], "the node to be back")
    restart_harmed(nodes.servers[1], tmp_path / "node-1", damage_its_shards)
    assert "damage" in problems(nodes)


def test_check_fails_for_a_node_that_is_nearly_full_or_cannot_write(start, problems, monkeypatch):
    nodes, client = start(1, memory_limit="8MiB")
    client.create_embedding("e", np.zeros((6600, 128)), mutable=True)
    assert problems(nodes) == ["memory_full"]
    client.reset()
    wait_until(lambda: problems(nodes) == [], "the memory to be freed")
    monkeypatch.setattr(Store, "disk_space", lambda store: (10 * GIB, GIB // 2))
    monkeypatch.setattr(Store, "has_failed", True)
    assert problems(nodes) == ["disk_full", "storage_failed"]


def test_check_fails_while_etcd_cannot_be_used(start, own_etcd, problems):
    nodes, _ = start(1, own_etcd.url)
    own_etcd.kill()
    wait_until(lambda: problems(nodes) == ["etcd"], "etcd to be missed")


def test_check_fails_for_a_mutable_shard_that_is_short_of_replicas_or_read_only(start, problems):
    nodes, client = start(3)
    table = mutable(client, replicas=3)
    wait_until(lambda: problems(nodes) == [], "the followers to catch up")
    nodes.servers[2].stop()
    table.insert(1, 10)
    assert problems(nodes) == ["node_down", "short_of_replicas"]
    nodes.servers[1].stop()
    wait_until(lambda: "read_only" in problems(nodes), "writes to be refused")


def test_check_gives_each_cause_once(start, tmp_path, problems, cluster_command):
    nodes, client = start(3)
    table = mutable(client, shards=6, replicas=3)
    wait_until(lambda: problems(nodes) == [], "the followers to catch up")
    nodes.servers[2].stop()
    table.insert(range(100, 200), range(100))
    assert cluster_command(nodes.address, "status", "--check").out.splitlines() == [
        "6 shards (default: counts): degraded",
        "  It has fewer replicas than it should. Start or add a node.",
        f"{node_id(tmp_path / 'node-2')} at {nodes.servers[2].address} is down, with 6 shards",
        "  Start it or, if it has stopped for good, drain it.",
    ]


def test_a_node_that_does_not_answer_is_not_blamed_on_links_or_tokens():
    status = ClusterStatus(
        nodes=[{"id": each, "is_up": True} for each in "ab"],
        checkups=[
            {"node": "a", "unreached_peers": {"b": "refused"}},
            {"node": "b", "problem": "refused"},
        ],
    )
    assert [it.kind for it in findings_in(Report(status), joins_shards=True)] == ["node_silent"]


def test_check_says_to_drain_a_node_whose_address_a_new_one_has(start, tmp_path, cluster_command):
    nodes, client = start(2)
    mutable(client, shards=2)
    old = node_id(tmp_path / "node-1")
    nodes.servers[1].stop()
    shutil.rmtree(tmp_path / "node-1")
    nodes.servers[1].start()
    assert f"`cluster drain {old}`" in cluster_command(nodes.address, "status", "--check").out


def test_check_names_accept_loss_once_only_an_outdated_replica_is_left(
    start, tmp_path, cluster_command
):
    nodes, client = start(2)
    table = mutable(client, replicas=2)
    nodes.servers[0].stop()
    table.insert(1, 10)
    nodes.servers[1].stop()
    nodes.servers[0].start()
    out = cluster_command(nodes.address, "status", "--check").out
    assert f"Start {node_id(tmp_path / 'node-1')}. If " in out
    assert "`cluster accept-loss`" in out
