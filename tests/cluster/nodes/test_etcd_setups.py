"""A cluster runs on etcd as operators set it up, and says when etcd is full."""

import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tensortable_server.cluster.etcd import Operation
from tests.cluster.nodes.rig import etcd_at, etcdctl, is_whole, mutable, records_in
from tests.cluster.nodes.test_metrics import scrape
from tests.support.cluster import Etcd
from tests.support.processes import wait_until


def test_the_nospace_alarm_shows_in_status_and_metrics(
    etcd, start, stack, tmp_path, cluster_command
):
    own = stack.enter_context(Etcd(tmp_path / "etcd", "--quota-backend-bytes", str(4 * MIB)))
    nodes, client = start(1, own.url, metrics_listen="127.0.0.1:0")
    counts = mutable(client)

    def is_usable():
        return scrape(nodes.servers[0])["cluster_catalog_usable", None]

    def fill(filler):
        for number in range(1000):
            filler.change_if("absent", None, [Operation(str(number), bytes(MIB // 4))])

    # Another user of etcd fills it, so the node has had no write refused.
    with etcd_at(f"{own.url}/other") as filler:
        with pytest.raises(tt.UnavailableError, match="NOSPACE"):
            fill(filler)
        wait_until(lambda: not is_usable(), "the metric to show it")
        with pytest.raises(tt.UnavailableError, match="etcdctl alarm disarm"):
            counts.delete(timeout=1)
        status = cluster_command(nodes.address, "status", "--json").json
        assert "NOSPACE" in status["catalog_problem"]
        assert not is_usable()
        assert is_whole(counts)
        etcdctl(own, "del", "--prefix", "/other:")
        etcdctl(own, "compact", "--physical", filler.get_all()[1])
    etcdctl(own, "defrag")
    etcdctl(own, "alarm", "disarm")
    wait_until(is_usable, "the metric to recover")
    counts.delete()


def test_a_node_starts_on_a_catalog_of_over_4_mib(start, url):
    nodes, client = start(1)
    fields = {f"{number:0200}": "int8" for number in range(1000)}
    for number in range(22):
        client.create_table(f"t{number}", key_dtype="int64", value_dtype=fields, mutable=False)
    assert sum(record.ByteSize() for record in records_in(url)) > 4 * MIB
    with tt.connect(nodes.add().address) as newcomer:
        assert not newcomer.open_table("t21").info().initialized


def test_etcd_needs_no_json_gateway(etcd, start, stack, tmp_path):
    """A configuration file leaves it off in etcd 3.4."""
    own = stack.enter_context(Etcd(tmp_path / "etcd", uses_config_file=True))
    _, client = start(2, own.url)
    assert is_whole(mutable(client, shards=2))
