"""Parallel loads while nodes restart. same_answers/ has their ordinary behaviour."""

import pytest

import tensortable as tt
from tests.server.lifetimes.test_loads import SAMPLE, arrays_in, holds, mebibyte
from tests.support.cluster import Nodes
from tests.support.processes import wait_until


@pytest.fixture
def own(etcd, tmp_path):
    with Nodes(etcd.new_cluster_url(), 2, tmp_path) as nodes, tt.connect(nodes.address) as client:
        yield nodes, client


def test_every_replica_has_the_rows_and_keeps_them_through_a_restart(own):
    nodes, client = own
    load = client.open_load("t", SAMPLE, shards=2, replicas=2)
    table = load.commit([load.write(mebibyte(number)) for number in range(2)])
    assert (table.info().shards, table.info().replicas) == (2, 2)
    for server in nodes.servers:
        server.stop()
        assert holds(table, 2)
        server.start()


def test_an_aborted_load_leaves_no_files(own, tmp_path):
    with own[1].open_load("t", SAMPLE, shards=2) as load:
        load.write(mebibyte(0))
        assert len(arrays_in(tmp_path)) == 2
    wait_until(lambda: not arrays_in(tmp_path))


def test_a_node_that_restarts_ends_the_load_and_the_old_table_stays(own, tmp_path):
    nodes, client = own
    old = client.load_table("t", mebibyte(0), shards=2)
    files = set(arrays_in(tmp_path))
    load = client.open_load("t", SAMPLE, replace=True)
    part = load.write(mebibyte(0, 2))
    nodes.servers[1].stop()
    with pytest.raises(tt.UnavailableError, match="shard"):
        load.write(mebibyte(2), timeout=0.5)
    nodes.servers[1].start()
    for call, argument in ((load.write, mebibyte(2)), (load.commit, [part])):
        with pytest.raises(tt.NotFoundError, match="has ended"):
            call(argument)
    assert holds(old, 1)
    wait_until(lambda: set(arrays_in(tmp_path)) == files)


def test_a_load_that_needs_more_nodes_is_refused_when_it_is_opened(own):
    with pytest.raises(tt.FailedPreconditionError) as caught:
        own[1].open_load("t", SAMPLE, replicas=3)
    assert caught.value.reason == "TOO_FEW_NODES"
