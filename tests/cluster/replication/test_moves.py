"""Mutable shards gain, lose and change their nodes while they are written."""

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_server import Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tests.cluster.nodes.rig import KEYS, is_whole, settled, static, stored
from tests.cluster.nodes.test_metrics import scrape
from tests.cluster.replication.rig import Adders, Rig, counts, crash
from tests.support.cluster import Nodes
from tests.support.processes import wait_until


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_drain_and_a_rebalance_move_shards_that_are_being_written(
    rig, url, cluster_command, replicas
):
    table, server = counts(rig.client, shards=3, replicas=replicas), rig.nodes.servers[0]
    with Adders(table):
        assert cluster_command(server.address, "drain", server.address).code == 0
        settled(url)
        assert not stored(rig.folder(server))
        cluster_command(server.address, "drain", server.address, "--undo")
        assert cluster_command(server.address, "rebalance").code == 0
    settled(url)
    assert [len(stored(rig.folder(each))) for each in rig.nodes.servers] == [replicas] * 3


def test_a_rebalance_weighs_a_mutable_shard_by_its_present_size(start, cluster_command):
    rig = Rig(*start(2))
    tables = {name: counts(rig.client, name) for name in "abcd"}
    grown = [name for name in tables if rig.holders(name) == rig.holders("a")]
    assert len(grown) == 2
    for name in grown:
        tables[name].insert(keys := np.arange(300_000), keys)
    assert cluster_command(rig.nodes.address, "rebalance").code == 0
    assert rig.holders(grown[0]) != rig.holders(grown[1])


def test_a_rebalance_gives_primaries_back_to_a_node_that_was_stopped(rig, cluster_command):
    table, server = counts(rig.client, shards=3, replicas=3), rig.nodes.servers[0]
    rig.wait_for_copies(3)
    with Adders(table):
        server.stop()
        server.start()
        rig.wait_for_copies(3)
        assert len({each.nodes[0] for each in rig.shards()}) == 2
        assert cluster_command(server.address, "rebalance").code == 0
    assert len({each.nodes[0] for each in rig.shards()}) == 3


def test_the_count_of_replicas_changes_on_a_live_resource(rig, url, cluster_command, tmp_path):
    table, rows = counts(rig.client, shards=2), static(rig.client, replicas=3)
    rows.configure(replicas=1)
    with Adders(table):
        for count in (3, 1):
            arguments = ("set-replicas", "counts", str(count), "--json")
            result = cluster_command(rig.nodes.address, *arguments)
            assert result.code == 0
            assert [len(shard["in_sync"]) for shard in result.json["shards"]] == [count] * 2
            assert table.info().replicas == count
            wait_until(lambda count=count: len(stored(tmp_path)) == 2 * count + 1, "the files")
    assert is_whole(rows)
    with pytest.raises(tt.FailedPreconditionError) as caught:
        table.configure(replicas=4)
    assert caught.value.reason == "TOO_FEW_NODES"


def test_a_lone_server_has_one_replica():
    with Server() as server, tt.connect(server.address) as client:
        counts(client).configure(replicas=1)
        with pytest.raises(tt.FailedPreconditionError, match="more than one replica"):
            counts(client).configure(replicas=2)


def test_a_nodes_default_gives_replicas_to_all_that_has_no_count(start):
    nodes, client = start(cluster={"default_replicas": 3})
    table = counts(client)
    nodes.servers[2].stop()
    made = [table, counts(client), static(client), client.create_map("map"), table.copy("copy")]
    assert [each.info().replicas for each in made] == [3] * 5
    assert counts(client, "single", replicas=1).info().replicas == 1


def test_a_mutable_resource_takes_the_replicas_of_the_name_that_it_is_published_over(rig):
    counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    rig.client.publish({"counts": counts(rig.client, None)}, replace=True)
    assert len(rig.shards()[0].in_sync) == 2


def test_metrics_count_a_failover_the_lag_and_the_short_shard(start):
    rig = Rig(*start(metrics_listen="127.0.0.1:0"))
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    crash(rig.holders()[0])
    table.insert([1], [1])
    values = scrape(rig.holders()[0])
    assert values["cluster_failovers_total", None] == values["cluster_shards_short", None] == 1
    assert values["cluster_replica_lag_writes", None] >= 1


def test_a_peer_token_that_cannot_replicate_is_named_as_the_cause(url, tmp_path, stack):
    tokens, peer = tmp_path / "tokens", tmp_path / "peer"
    root = add_token(tokens, {"*": Level.ADMIN}, None)[1]
    peer.write_text(add_token(tokens, {"*": Level.WRITE}, None)[1])
    nodes = stack.enter_context(Nodes(url, 2, tokens=tokens, cluster={"peer_token_file": peer}))
    client = stack.enter_context(tt.connect(nodes.address, token=root))
    with pytest.raises(tt.UnavailableError, match=r"--peer-token-file needs \*=admin"):
        counts(client, replicas=2, timeout=8)
    peer.write_text(root)
    assert counts(client, replicas=2).info().replicas == 2


def test_a_table_gets_new_shards_while_one_of_its_nodes_is_drained(rig):
    table = counts(rig.client, shards=2, replicas=3)
    admin.drain(rig.client, rig.nodes.servers[-1].address, undo=False)
    table.assign(KEYS, KEYS)
    assert admin.reshard(rig.client, "counts", 3).replicas == 3
    assert np.array_equal(table.find(KEYS), KEYS)
    admin.drain(rig.client, rig.nodes.servers[-1].address, undo=True)
    rig.wait_for_copies(3)
