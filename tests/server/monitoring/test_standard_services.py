"""Health and reflection: open to all, and never in the way of a drain."""

import asyncio
from queue import SimpleQueue
from unittest.mock import Mock

import grpc
import pytest

from tensortable_server import service
from tensortable_server.transport.standard_services import Reflection
from tests.support.plain import RPCS
from tests.support.processes import PATIENCE
from tests.support.tokens import Guarded

health = pytest.importorskip("grpc_health.v1.health_pb2")
HealthStub = pytest.importorskip("grpc_health.v1.health_pb2_grpc").HealthStub
reflection = pytest.importorskip("grpc_reflection.v1alpha.reflection_pb2")
reflection_grpc = pytest.importorskip("grpc_reflection.v1alpha.reflection_pb2_grpc")
Status = health.HealthCheckResponse


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    # A drain that waited for a stream would then outlast the test's time limit.
    monkeypatch.setattr(service, "_DRAIN_SECONDS", 3600)
    with Guarded(tmp_path) as running:
        yield running


def test_health_needs_no_token(guarded):
    check = HealthStub(guarded.stubs(None).channel).Check
    for name in ("", "tensortable.v1.Tables"):
        assert check(health.HealthCheckRequest(service=name)).status == Status.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        check(health.HealthCheckRequest(service="other"))


def test_a_drain_tells_a_watcher_and_ends_its_stream(guarded):
    stub = HealthStub(guarded.stubs(None).channel)
    watch = stub.Watch(health.HealthCheckRequest(), timeout=PATIENCE)
    unknown = stub.Watch(health.HealthCheckRequest(service="other"), timeout=PATIENCE)
    assert (next(watch).status, next(unknown).status) == (Status.SERVING, Status.SERVICE_UNKNOWN)
    guarded.server.stop()
    assert ([each.status for each in watch], list(unknown)) == ([Status.NOT_SERVING], [])


def test_reflection_lists_every_service_and_ends_with_a_drain(guarded):
    requests = SimpleQueue()
    stub = reflection_grpc.ServerReflectionStub(guarded.stubs(None).channel)
    responses = stub.ServerReflectionInfo(iter(requests.get, None), timeout=PATIENCE)
    requests.put(reflection.ServerReflectionRequest(list_services=""))
    listed = {each.name for each in next(responses).list_services_response.service}
    assert listed > {rpc.containing_service.full_name for rpc in RPCS.values()}
    guarded.server.stop()
    assert list(responses) == []
    requests.put(None)


def test_a_drain_never_cancels_a_reflection_answer_that_is_being_written():
    done = []

    async def requests():
        yield reflection.ServerReflectionRequest(list_services="")
        await asyncio.Event().wait()

    async def run():
        served = Reflection(Mock(), [])

        async def write(response):
            served.drain()
            await asyncio.sleep(0)
            done.append(response)

        await served.ServerReflectionInfo(requests(), Mock(write=write))

    asyncio.run(asyncio.wait_for(run(), PATIENCE))
    assert len(done) == 1
