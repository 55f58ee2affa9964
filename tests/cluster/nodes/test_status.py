"""What `cluster status` learns from each node, as the catalog does not know it."""

import pytest

from tensortable_server import Cluster, Server
from tests.cluster.nodes.rig import is_whole, mutable, node_id, static
from tests.cluster.nodes.test_repairs import damage_its_shards, lose_its_shards
from tests.support.cluster import free_port

harms = pytest.mark.parametrize(
    ("harm", "cause"), [(lose_its_shards, "has no files"), (damage_its_shards, "checksum")]
)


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
    state, detail = cluster_command(nodes.address, "status").out.splitlines()[3:]
    assert state.endswith(": damaged")
    assert detail.startswith(f"  damaged on {damaged}: ")
    assert cause in detail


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
