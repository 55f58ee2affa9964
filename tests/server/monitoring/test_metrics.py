import ast
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_server import Server
from tests.server.limits.probes import calls_in_flight, open_call
from tests.support.plain import Stubs, tensor
from tests.support.processes import PATIENCE, wait_until
from tests.support.tokens import Guarded

parser = pytest.importorskip("prometheus_client.parser")
ANY_PORT = "127.0.0.1:0"


def get(server, path):
    connection = HTTPConnection(server.metrics_address, timeout=PATIENCE)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class Scrape:
    def __init__(self, server):
        status, self.text = get(server, "/metrics")
        assert status == 200
        self.families = list(parser.text_string_to_metric_families(self.text))

    def samples(self, metric):
        every = (sample for family in self.families for sample in family.samples)
        return [sample for sample in every if sample.name == f"tensortable_{metric}"]

    def __call__(self, metric, **labels):
        (value,) = [s.value for s in self.samples(metric) if labels.items() <= s.labels.items()]
        return value


@pytest.fixture
def server(tmp_path):
    with Server(data_dir=tmp_path / "data", memory_limit="64MiB", metrics_listen=ANY_PORT) as own:
        yield own


def test_calls_errors_and_latency_are_counted_by_method(server, client):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.find([1], 0)
    with pytest.raises(tt.NotFoundError):
        table.find([1])
    with Stubs(server.address) as stubs:
        stubs.refusal("Describe", DescribeRequest(resource={"name": "absent"}))
        stubs.ListContainers(b"")
        for made_up in ("/a/b", "/c/d"):
            stubs.complete("Exchange", Frame(method=made_up, last=True))
    seen, find = Scrape(server), {"method": "Tables/StreamFind"}
    assert seen("calls_total", **find) == seen("call_seconds_bucket", le="+Inf", **find) == 2
    assert seen("call_seconds_sum", **find) > 0
    assert seen("calls_total", method="Catalog/ListContainers") == 1
    assert seen("calls_total", method="Tables/Insert") == 0
    assert {
        (s.labels["method"], s.labels["reason"], s.value)
        for s in seen.samples("errors_total")
        if s.value
    } == {
        ("Tables/StreamFind", "KEY_NOT_FOUND", 1),
        ("Catalog/Describe", "RESOURCE_NOT_FOUND", 1),
        ("unknown", "BAD_MESSAGE", 2),
    }


def test_resources_memory_and_journals(server, client, container):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert([1, 2, 3], [1, 2, 3])
    table.find([1, 2, 3, 4], 0)
    private = client.create_map()
    seen, named = Scrape(server), {"container": container, "name": "t"}
    expected = {
        "rows": 3,
        "bytes": table.info().nbytes,
        "keys_asked_total": 4,
        "keys_missed_total": 1,
        "miss_ratio": 0.25,
        "damaged": 0,
        "journal_records": 1,
        "snapshot_running": 0,
        "snapshot_failures_total": 0,
    }
    assert {metric: seen(f"resource_{metric}", **named) for metric in expected} == expected
    assert seen("resource_journal_bytes", **named) > 48
    assert 0 < seen("memory_kept_bytes") < seen("memory_limit_bytes") == 64 << 20
    assert [seen(each) for each in ("resources", "names", "pins", "storage_failed")] == [2, 1, 1, 0]
    private.close()
    table.delete()
    assert Scrape(server).samples("resource_rows") == []


def test_a_name_stays_text_in_its_label(server, client):
    names = ['a"} 1\ntensortable_serving{x="', "back\\slash\\n", "é\r\x1b[31m\u2028"]
    for name in names:
        client.create_map(name)
    seen = Scrape(server)
    assert [sample.labels["name"] for sample in seen.samples("resource_rows")] == names
    assert seen("serving") == 1


def test_only_so_many_names_get_series(server, client, monkeypatch):
    monkeypatch.setattr("tensortable_server.metrics.MAX_NAMES", 2)
    client.publish(dict.fromkeys("abcde", client.create_map()))
    seen = Scrape(server)
    assert (len(seen.samples("resource_rows")), seen("names")) == (2, 5)


def test_damage_shows_past_that_many_too(server, client, tmp_path, monkeypatch):
    monkeypatch.setattr("tensortable_server.metrics.MAX_NAMES", 1)
    client.create_map("a")
    last = client.create_embedding("z", [[1] * 1000])
    (array,) = (tmp_path / "data" / "resources" / last.info().uid).glob("*.array")
    server.stop()
    array.write_bytes(array.read_bytes()[::-1])
    server.start()
    assert [each.value for each in Scrape(server).samples("resource_damaged")] == [0, 1]


def test_every_series_of_calls_is_there_before_its_first_rise(server, client):
    def series():
        seen, metrics = Scrape(server), ("calls_total", "errors_total", "call_seconds_count")
        return {(s.name, *s.labels.values()): s.value for m in metrics for s in seen.samples(m)}

    before = series()
    with pytest.raises(tt.NotFoundError):
        client.open_table("absent")
    with Stubs(server.address) as stubs:
        stubs.complete("Exchange", Frame(method="/a/b", last=True))
    after = series()
    first = ("tensortable_errors_total", "NOT_FOUND", "Catalog/Describe", "RESOURCE_NOT_FOUND")
    assert (before[first], after[first], after.keys()) == (0, 1, before.keys())


def test_so_is_every_error_that_the_source_raises(server):
    known = {(s.labels["code"], s.labels["reason"]) for s in Scrape(server).samples("errors_total")}
    root = Path(__file__).parents[3]
    raised = {
        (getattr(tt, node.func.id).code.name, argument.attr)
        for path in (*root.glob("server/**/*.py"), *root.glob("core/**/*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("Error")
        for argument in node.args
        if isinstance(argument, ast.Attribute) and getattr(argument.value, "id", "") == "Reason"
    }
    # These keep a server from starting, or never reach one.
    assert {reason for _, reason in raised - known} <= {
        *("BAD_ARGUMENT", "BAD_FILE", "CANNOT_LISTEN", "DIRECTORY_IN_USE", "INSECURE"),
        *("NEWER_FORMAT", "WRONG_CLUSTER"),
    }


def test_refusals_and_the_tokens_file_show_and_the_docs_list_every_metric(tmp_path):
    with Guarded(tmp_path, metrics_listen=ANY_PORT) as guarded:
        with pytest.raises(tt.UnauthenticatedError):
            guarded.client("tt_wrong").list_containers()
        with guarded.file.open("a") as file:
            file.write("{")
        seen = Scrape(guarded.server)
    assert seen("errors_total", method="Tunnel/Exchange", reason="BAD_TOKEN") == 1
    assert (seen("tokens"), seen("tokens_file_faults")) == (1, 1)
    page = (Path(__file__).parents[3] / "docs" / "monitoring.md").read_text()
    ours = [family.name for family in seen.families if family.name.startswith("tensortable_")]
    assert [name for name in ours if f"`{name.removeprefix('tensortable_')}" not in page] == []


def test_bad_tls_files_show_with_no_handshake_and_so_does_their_mending(tmp_path):
    issued, pem = pytest.importorskip("trustme").CA().issue_cert("localhost"), tmp_path / "pem"
    issued.private_key_and_cert_chain_pem.write_to_path(pem)
    with Server(tls_cert=pem, tls_key=pem, metrics_listen=ANY_PORT) as server:
        for contents, is_bad in ((b"", 1), (pem.read_bytes(), 0)):
            pem.write_bytes(contents)
            assert Scrape(server)("tls_files_bad") == is_bad


def test_healthz_follows_the_server_through_a_drain_and_a_restart(server):
    assert (get(server, "/healthz")[0], get(server, "/")[0]) == (200, 404)
    address = server.metrics_address
    part = CreateEmbeddingRequest(destination={"name": "e"}, rows=tensor([[1]]))
    with (
        ThreadPoolExecutor(1) as pool,
        open_call(server.address, "CreateEmbedding", part) as (_, send),
    ):
        wait_until(lambda: calls_in_flight(server))
        stopping = pool.submit(server.stop)
        wait_until(lambda: get(server, "/healthz")[0] == 503)
        send(CreateEmbeddingRequest(commit=True))
        stopping.result()
    server.start()
    assert (server.metrics_address, get(server, "/healthz")[0]) == (address, 200)


def test_a_silent_connection_holds_up_neither_scrapes_nor_a_stop(server):
    with socket.create_connection(("127.0.0.1", int(server.metrics_address.split(":")[1]))):
        assert Scrape(server)("serving") == 1
        server.stop()


def test_a_port_in_use_and_a_missing_extra_are_clear_errors(server, tmp_path, monkeypatch):
    with pytest.raises(tt.UnavailableError, match=f"cannot listen on {server.metrics_address}"):
        Server(data_dir=tmp_path / "second", metrics_listen=server.metrics_address)
    Server(data_dir=tmp_path / "second").stop()
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(tt.TensorTableError, match=r"pip install 'tensortable\[server\]'"):
        Server(metrics_listen=ANY_PORT)
