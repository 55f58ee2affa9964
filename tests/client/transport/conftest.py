import pytest

import tensortable as tt
from tensortable._transport import grpc_streams
from tests.support.proxy import Proxy


@pytest.fixture(params=["socket", "inner", "public"])
def either_stream(request, monkeypatch):
    """The public stream stands in where a release of grpcio has changed its inner layer."""
    monkeypatch.setenv("TENSORTABLE_TRANSPORT", "auto" if request.param == "socket" else "grpc")
    if request.param == "public":
        monkeypatch.setattr(grpc_streams, "InnerStream", None)


@pytest.fixture
def proxy(server):
    with Proxy(server.address) as running:
        yield running


@pytest.fixture
def distant(proxy, container, client):
    """A client of the same container as `client`, through the proxy."""
    with tt.connect(proxy.address, container=container) as connected:
        yield connected


@pytest.fixture
def table(client):
    """The table "t", from 1 and 2 to 10 and 20."""
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert([1, 2], [10, 20])
    return table
