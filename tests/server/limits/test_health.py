"""What health checks and calls see while a server is overloaded, recovering or draining."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tensortable_core import limits
from tensortable_core.proto.catalog_pb2 import CreateRequest, DescribeRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_server.storage.resource_files import ResourceFiles
from tests.server.limits.probes import calls_in_flight, open_call, rows_for
from tests.support.plain import Stubs, tensor
from tests.support.processes import PATIENCE, wait_until

health = pytest.importorskip("grpc_health.v1.health_pb2")
HealthStub = pytest.importorskip("grpc_health.v1.health_pb2_grpc").HealthStub
SERVING, NOT_SERVING = health.HealthCheckResponse.SERVING, health.HealthCheckResponse.NOT_SERVING


def status(stubs):
    return HealthStub(stubs.channel).Check(health.HealthCheckRequest(), timeout=PATIENCE).status


def test_health_checks_are_answered_when_calls_are_shed(start, own, monkeypatch):
    stubs = own(Stubs(start()[0].address))
    monkeypatch.setattr(limits, "MAX_CALLS_IN_FLIGHT", 0)
    assert stubs.refusal("Describe", DescribeRequest()).reason == "OVERLOADED"
    assert status(stubs) == SERVING


def test_a_recovering_server_is_not_serving_but_reads_what_it_has_loaded(
    start, own, tmp_path, monkeypatch
):
    server, client = start(data_dir=tmp_path)
    client.create_embedding("small", rows_for([7]))
    uid = client.create_embedding("large", rows_for(range(500))).info().uid
    server.stop()
    entered, proceed, load = threading.Event(), threading.Event(), ResourceFiles.load

    def held(files, *arguments):
        if files.path.name == uid:
            entered.set()
            proceed.wait(PATIENCE)
        return load(files, *arguments)

    monkeypatch.setattr(ResourceFiles, "load", held)
    threads, client = own(ThreadPoolExecutor(2)), own(tt.connect(server.address))
    starting = threads.submit(server.start)
    try:
        assert entered.wait(PATIENCE)
        stubs = own(Stubs(server.address))
        assert status(stubs) == NOT_SERVING
        assert client.open_embedding("small").lookup(0)[0] == 7
        large = DescribeRequest(resource={"name": "large"})
        for rpc, request in (("Describe", large), ("Create", CreateRequest())):
            assert stubs.refusal(rpc, request)[:2] == ("UNAVAILABLE", "STARTING")
        waiting = threads.submit(lambda: client.open_embedding("large").lookup(499)[0])
    finally:
        proceed.set()
    starting.result()
    assert (waiting.result(), status(stubs)) == (499, SERVING)


def test_a_draining_server_is_not_serving_but_finishes_its_calls(start, own):
    server, _ = start()
    stubs = own(Stubs(server.address))
    watch = HealthStub(stubs.channel).Watch(health.HealthCheckRequest(), timeout=PATIENCE)
    assert next(watch).status == SERVING
    part = CreateEmbeddingRequest(destination={"name": "e"}, rows=tensor([[1]]))
    with open_call(server.address, "CreateEmbedding", part) as (call, send):
        wait_until(lambda: calls_in_flight(server))
        stopping = own(ThreadPoolExecutor(1)).submit(server.stop)
        assert next(watch).status == NOT_SERVING
        watch.cancel()
        send(CreateEmbeddingRequest(commit=True))
        assert [reply.size for reply in call] == [1]
    stopping.result()
