"""Moves to a node that is up, and cannot fetch."""

import pytest

from tensortable_server import Cluster, Server
from tensortable_server.cluster import reconciler
from tests.cluster.nodes.rig import Reader, is_whole, mutable, node_id, settled, static, stored


@pytest.fixture(autouse=True)
def _retry_soon(monkeypatch):
    monkeypatch.setattr(reconciler, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(reconciler, "_IDLE_SECONDS", 0.05)


@pytest.fixture
def add_unfit_node(url, stack, tmp_path):
    """Starts one in tmp_path/unfit, and returns the file that is at fault."""

    def call():
        token = tmp_path / "peer-token"
        token.write_text("no fetch works with this")
        cluster = Cluster(etcd=url, peer_token_file=token)
        stack.enter_context(Server(data_dir=tmp_path / "unfit", cluster=cluster))
        return token

    return call


def test_a_drain_goes_on_to_another_target(start, url, tmp_path, cluster_command, add_unfit_node):
    nodes, client = start(1)
    static(client)
    nodes.add()
    # So that the unfit node holds the least, and is the first choice.
    mutable(client, shards=2)
    add_unfit_node()
    with Reader(nodes.address):
        assert cluster_command(nodes.address, "drain", nodes.address, "--timeout", "15").code == 0
    settled(url)
    assert [len(stored(tmp_path / name)) for name in ("node-0", "node-1", "unfit")] == [0, 3, 0]


@pytest.mark.parametrize("command", ["drain", "rebalance"])
def test_a_move_that_cannot_be_made_fails_its_command_until_that_is_mended(
    start, tmp_path, cluster_command, add_unfit_node, command
):
    nodes, client = start(1)
    rows = static(client, shards=2)
    token = add_unfit_node()
    arguments = [command, *[nodes.address] * (command == "drain"), "--timeout", "15"]
    result = cluster_command(nodes.address, *arguments)
    assert (result.code, "could not be moved" in result.err) == (1, True)
    for out in (result.out, cluster_command(nodes.address, "status").out):
        assert f"  {node_id(tmp_path / 'unfit')} could not fetch it: " in out
        assert "must hold one token" in out
    token.write_text("")
    assert cluster_command(nodes.address, *arguments).code == 0
    assert stored(tmp_path / "unfit")
    assert is_whole(rows)


def test_a_rebalance_ends_though_other_nodes_could_take_the_replica(
    start, cluster_command, add_unfit_node
):
    nodes, client = start(2)
    static(client, shards=6)
    add_unfit_node()
    assert cluster_command(nodes.address, "rebalance", "--timeout", "15").code == 1


def test_undoing_a_drain_ends_its_failed_moves(start, url, cluster_command, add_unfit_node):
    nodes, client = start(1)
    rows = static(client)
    add_unfit_node()
    drain = ("drain", nodes.address, "--timeout", "15")
    assert cluster_command(nodes.address, *drain).code == 1
    assert cluster_command(nodes.address, *drain, "--undo").code == 0
    settled(url)
    assert is_whole(rows)
