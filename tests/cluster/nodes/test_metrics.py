import http.client

import pytest

from tests.cluster.nodes.rig import mutable, node_id
from tests.compatibility.surface import node_metrics, released, unannounced
from tests.support.processes import wait_until


def scrape(server, label="name"):
    parser = pytest.importorskip("prometheus_client.parser")
    connection = http.client.HTTPConnection(server.metrics_address)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    return {
        (sample.name.removeprefix("tensortable_"), sample.labels.get(label)): sample.value
        for family in parser.text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_a_node_shows_its_shards_the_clusters_pins_and_etcds_state(start, own_etcd):
    nodes, client = start(1, own_etcd.url, metrics_listen="127.0.0.1:0")
    (server,) = nodes.servers
    nodes.add().stop()
    with mutable(client, shards=2).pin():
        values = scrape(server)
    expected = {"leases": 1, "pins": 1, "cluster_catalog_usable": 1, "cluster_moves": 0}
    expected |= {"cluster_nodes": 2, "cluster_nodes_up": 1, "cluster_nodes_blocking": 0}
    expected |= {"cluster_moves_stuck": 0, "cluster_kept_shards": 0}
    assert 0 < values["disk_free_bytes", None] < values["disk_bytes", None]
    assert {name: values[name, None] for name in expected} == expected
    assert values["resource_rows", "counts#0"] + values["resource_rows", "counts#1"] == 60
    client.close()
    own_etcd.kill()
    wait_until(lambda: not scrape(server)["cluster_catalog_usable", None], "etcd to be missed")


def test_the_last_releases_metrics_of_a_node_stay(etcd):
    assert unannounced(released("node_metrics"), node_metrics(etcd.new_cluster_url())) == []


def test_a_broken_link_between_nodes_shows_while_etcd_is_up(
    start, tmp_path, caplog, cluster_command
):
    token = tmp_path / "peer-token"
    token.write_text("not a token")
    nodes, _ = start(2, metrics_listen="127.0.0.1:0", cluster={"peer_token_file": token})

    def unreached():
        return scrape(nodes.servers[0])["cluster_peers_unreached", None]

    wait_until(unreached, "the probes to fail")
    first, second = (node_id(tmp_path / f"node-{number}") for number in range(2))
    assert f"cannot call the node {second}" in caplog.text
    assert f"{first} cannot call {second}: " in cluster_command(nodes.address, "status").out
    token.write_text("")
    wait_until(lambda: not unreached(), "a probe to succeed")
