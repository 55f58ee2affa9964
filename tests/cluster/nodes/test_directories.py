import shutil

import pytest

import tensortable as tt
from tensortable_server import Cluster, Server
from tests.cluster.nodes.rig import KEYS, is_whole, keys_in, mutable, stored
from tests.support.cluster import NodeProcess
from tests.support.processes import wait_until


def refusal(data_dir, url=None):
    with pytest.raises(tt.TensorTableError) as caught:
        Server(data_dir=data_dir, cluster=url and Cluster(etcd=url))
    return caught.value


def test_a_lone_servers_directory_does_not_become_a_nodes(url, tmp_path):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        mutable(client)
    assert refusal(tmp_path, url).reason == "WRONG_CLUSTER"
    assert keys_in(url) == {}
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        assert is_whole(client.open_table("counts"))


def test_a_nodes_directory_starts_with_its_own_catalog_only(start, etcd, tmp_path):
    nodes, client = start(1)
    counts, data_dir = mutable(client), tmp_path / "node-0"
    nodes.servers[0].stop()
    empty, foreign = etcd.new_cluster_url(), etcd.new_cluster_url()
    Server(cluster=Cluster(etcd=foreign)).stop()
    before = keys_in(foreign)
    for url, words in [(None, "--etcd"), (empty, "no catalog"), (foreign, "another cluster's")]:
        error = refusal(data_dir, url)
        assert (error.reason, words in str(error)) == ("WRONG_CLUSTER", True)
    assert (keys_in(empty), keys_in(foreign)) == ({}, before)
    nodes.servers[0].start()
    assert is_whole(counts)


def test_a_damaged_node_file_is_refused(start, url, tmp_path):
    nodes, client = start(1)
    mutable(client)
    nodes.servers[0].stop()
    (tmp_path / "node-0" / "NODE").write_text("node 12\n")
    assert isinstance(refusal(tmp_path / "node-0", url), tt.DataLossError)
    assert len(stored(tmp_path)) == 1


def test_a_directory_may_move_but_a_copy_may_not_run_beside_it(start, url, tmp_path, stack):
    nodes, client = start(2, lease_seconds=6)
    counts = mutable(client, shards=2)
    nodes.servers[1].stop()
    shutil.copytree(tmp_path / "node-1", tmp_path / "copy")
    stack.enter_context(Server(data_dir=tmp_path / "node-1", cluster=Cluster(etcd=url)))
    assert is_whole(counts)
    with pytest.raises(tt.FailedPreconditionError, match="is a copy"):
        Server(data_dir=tmp_path / "copy", cluster=Cluster(etcd=url), lease_seconds=6)
    assert is_whole(counts)


def test_a_node_whose_copy_took_its_place_serves_no_shard(url, tmp_path, stack):
    original = stack.enter_context(NodeProcess(url, tmp_path / "original", lease_seconds=6))
    client = stack.enter_context(tt.connect(original.address))
    counts = mutable(client)
    original.pause()
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    wait_until(lambda: not keys_in(url, "up/"), "the node to be missed")
    copy = stack.enter_context(Server(data_dir=tmp_path / "copy", cluster=Cluster(etcd=url)))
    with tt.connect(copy.address) as other:
        other.open_table("counts").remove(KEYS)
    original.resume()
    wait_until(lambda: not counts.contains(KEYS).any(), "the client to be sent to the copy")
