"""No lease runs out during an outage of the cluster's own."""

import signal
import time
from contextlib import contextmanager

import pytest

import tensortable as tt
from tensortable_core.proto.leases_pb2 import GrantRequest, LeaseRequest
from tensortable_server import Cluster, Server
from tests.cluster.nodes.rig import is_whole, mutable, records_in, static
from tests.support.cluster import NodeProcesses
from tests.support.plain import Stubs
from tests.support.proxy import Proxy

LEASE_SECONDS = 4


@contextmanager
def paused(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


@contextmanager
def held(link):
    link.requests.hold()
    try:
        yield
    finally:
        link.cut()


@pytest.mark.parametrize(
    "fault", ["etcd", *(pytest.param(it, marks=pytest.mark.long) for it in ("nodes", "link"))]
)
def test_an_outage_ends_no_pin_and_moves_no_shard(own_etcd, stack, tmp_path, fault):
    link = stack.enter_context(Proxy(f"127.0.0.1:{own_etcd.port}"))
    url = f"http://{link.address}"
    nodes = stack.enter_context(NodeProcesses(url, 3, tmp_path, lease_seconds=LEASE_SECONDS))
    client = stack.enter_context(tt.connect(nodes.address))
    private, named = mutable(client, None, shards=3), static(client, replicas=2)
    counts, pinned = mutable(client, shards=3), named.pin()
    named.delete()
    records = records_in(own_etcd.url)
    outages = {
        "etcd": paused(own_etcd.process),
        "nodes": paused(*(server.process for server in nodes.servers)),
        "link": held(link),
    }
    with outages[fault]:
        time.sleep(1.5 * LEASE_SECONDS)
        # By now only the other nodes can have renewed each node's name lease.
        assert fault == "nodes" or is_whole(counts)
    later = mutable(client, "later", shards=3)
    time.sleep(LEASE_SECONDS)
    assert is_whole(private)
    assert is_whole(pinned)
    assert is_whole(later)
    (added,) = (record for record in records_in(own_etcd.url) if record not in records)
    assert len({replicas.nodes[0] for replicas in added.shards}) == 3


def test_a_lease_keeps_its_length_on_a_node_with_another_option(start, url):
    nodes, _ = start(1, lease_seconds=8)
    with Stubs(nodes.address) as stubs:
        lease = stubs.Grant(GrantRequest())
    with (
        Server(cluster=Cluster(etcd=url), lease_seconds=80) as other,
        Stubs(other.address) as stubs,
    ):
        assert stubs.Renew(LeaseRequest(lease=lease.id)).seconds == 8
