"""Nodes in processes of their own, which are killed and paused."""

import contextlib

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Cluster, Server
from tests.cluster.client.samples import KEYS, ONES, SHARDS, addresses_of, counters, repeating
from tests.support.cluster import NodeProcesses, Nodes, free_port
from tests.support.proxy import Proxy

MATRIX = np.arange(6000, dtype="float32").reshape(-1, 2)
faults = pytest.mark.parametrize("fault", ["kill", "pause"])


@pytest.fixture(scope="module")
def nodes(etcd, tmp_path_factory):
    with NodeProcesses(etcd.new_cluster_url(), 3, tmp_path_factory.mktemp("nodes")) as running:
        yield running


@faults
@pytest.mark.parametrize("victims", [1, pytest.param(3, marks=pytest.mark.long)])
def test_no_read_of_a_replicated_resource_fails(nodes, client, down, fault, victims):
    words = client.create_embedding("e", MATRIX, shards=3, replicas=2)
    table = client.create_table(
        "t", key_dtype="int64", value_dtype="int64", mutable=False, replicas=2
    )
    table.initialize(KEYS, -KEYS)
    rng = np.random.default_rng(8)

    def look_up():
        ids = rng.integers(len(MATRIX), size=200)
        assert np.array_equal(words.lookup(ids), MATRIX[ids])

    def run_a_batch():
        found, pooled = client.batch().find(table, KEYS).pool(words, [KEYS]).run()
        assert np.array_equal(found, -KEYS)
        assert np.array_equal(pooled[0], MATRIX[KEYS].sum(axis=0))

    with repeating(look_up, run_a_batch) as run_more:
        for node in nodes.servers[:victims]:
            run_more(5)
            with down(node.address, fault):
                run_more(30)
                assert np.array_equal(words.export(), MATRIX)
                assert (table.size(), table.info().unreached_shards) == (60, ())


@faults
def test_a_mutable_shard_that_is_down_is_named_and_the_others_go_on(client, other, down, fault):
    table = counters(client, "t")
    # It has no connection yet, so it is held up while it sends, and not while it receives.
    unconnected = other.open_table("t")
    unconnected.find(KEYS[SHARDS == 0])
    (address,), rest = addresses_of(client, table)[1], KEYS[SHARDS != 1]
    with down(address, fault):
        for call in (table.find, unconnected.find, unconnected.remove):
            with pytest.raises(tt.UnavailableError, match=f"table 't'.*, shard 1: .*{address}"):
                call(KEYS, timeout=1)
        table.insert(rest, rest)
        assert np.array_equal(table.find(rest), rest)
        assert client.list_resources()[0].unreached_shards == (1,)
    assert not table.find(KEYS[SHARDS == 1], 0).any()


@faults
@pytest.mark.parametrize("victims", [1, pytest.param(3, marks=pytest.mark.long)])
def test_no_acknowledged_write_is_missing_or_doubled(nodes, client, down, fault, victims):
    table, acknowledged = counters(client, "t"), []
    batch = client.batch().apply_gradients(table, KEYS, -ONES)
    jobs = (
        lambda: acknowledged.append(table.add(KEYS, ONES)),
        lambda: acknowledged.append(batch.run()),
    )
    with repeating(*jobs) as run_more:
        for node in nodes.servers[:victims]:
            run_more(10)
            with down(node.address, fault), pytest.raises(tt.UnavailableError):
                table.size(timeout=0.5)
        run_more(10)
    assert set(table.find(KEYS)) == {len(acknowledged)}
    assert table.info().steps == acknowledged.count([None])


def test_clients_follow_a_name_away_from_a_dead_shard(nodes, client, other, container, down):
    table, reader = counters(client, "t"), other.open_table("t")
    with down(nodes.servers[0].address, "kill"):
        with tt.connect(nodes.address, container=container) as admin:
            admin.publish({"t": counters(admin, None)})
        for call in (lambda **limit: table.apply_gradients(KEYS, ONES, **limit), reader.export):
            with contextlib.suppress(tt.UnavailableError):
                call(timeout=0.5)
            call(timeout=20)
        assert set(reader.find(KEYS)) == {-1}


def test_reads_spread_over_replicas(etcd):
    with Nodes(etcd.new_cluster_url()) as nodes, tt.connect(nodes.address) as client:
        words = client.create_embedding("e", MATRIX, replicas=3)
        for _ in range(150):
            words.lookup([0])
        # Each replica's count of hits goes with its node.
        hits = [words.info().hits]
        for server in nodes.servers[1:]:
            server.stop()
            hits.append(words.info().hits)
    assert hits[0] == 150
    assert min(-np.diff([*hits, 0])) > 15


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_a_write_whose_reply_one_node_lost_counts_once(etcd, background, in_a_batch):
    url, address = etcd.new_cluster_url(), f"127.0.0.1:{free_port()}"
    with (
        Proxy(address) as proxy,
        Server(address, cluster=Cluster(etcd=url, advertise=proxy.address)),
        Nodes(url, count=2) as others,
        tt.connect(others.address) as client,
    ):
        table = counters(client, "t")
        batch = client.batch().apply_gradients(table, KEYS, ONES)
        proxy.replies.hold()
        writing = background(batch.run if in_a_batch else lambda: table.apply_gradients(KEYS, ONES))
        proxy.replies.wait_until_holding()
        proxy.cut()
        writing.result()
        assert (set(table.find(KEYS)), table.info().steps) == ({-1}, 1)
