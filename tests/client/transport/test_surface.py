"""What importing the package gives, and where a client's settings come from."""

import subprocess
import sys

import pytest

import tensortable as tt
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.grpc_streams import InnerStream
from tensortable._transport.tunnel import Tunnel

PUBLIC = """
    connect Client Handle Table Embedding TensorMap OovBuckets ResourceInfo Release Change Changes
    Batch Previous TableMirror EmbeddingMirror Tls TransportInfo Holder ParallelLoad LoadPart aio
    Zeros Normal Uniform Sgd Adagrad RowwiseAdagrad Adam Ftrl
    TensorTableError InvalidArgumentError NotFoundError AlreadyExistsError FailedPreconditionError
    ResourceExhaustedError UnavailableError DeadlineExceededError UnauthenticatedError
    PermissionDeniedError DataLossError Reason
"""


def test_the_public_names_are_exactly_these():
    assert sorted(tt.__all__) == sorted(PUBLIC.split())
    # Importing one of these modules binds its name too.
    modules = {"adapters", "admin", "feast", "files", "ray", "spark", "tensorflow", "torch"}
    modules |= {"display", "routing"}
    bound = {name for name in vars(tt) if not name.startswith("_")} - modules
    assert bound == set(tt.__all__)


def test_errors_are_also_the_built_in_ones_that_callers_expect():
    assert issubclass(tt.InvalidArgumentError, ValueError)
    assert issubclass(tt.NotFoundError, LookupError)


def test_importing_loads_no_server_or_framework_and_starts_no_thread():
    code = "import sys, threading, tensortable; print(threading.active_count(), *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"tensortable_server", "tensortable_cli", "torch", "tensorflow", "pyarrow", "pandas"}
    heavy.add("ml_dtypes")
    assert heavy.isdisjoint(modules)
    assert threads == "1"


def test_the_address_and_container_fall_back_to_the_environment(
    monkeypatch, server, container, table
):
    monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    with tt.connect() as client:
        assert client.open_table("t").size() == 2


def test_and_then_to_the_defaults():
    # Connecting is lazy, so this reaches nothing.
    assert repr(tt.connect()) == "<Client of 127.0.0.1:7433, container 'default'>"


@pytest.mark.parametrize("address", ["host", "http://host:1", "host:-1", "unix:\ud800", 7433])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(tt.InvalidArgumentError, match="host:port or unix:path"):
        tt.connect(address)


def test_this_release_of_grpcio_gets_the_inner_stream(server):
    link = Tunnel(Endpoint(server.address))
    link.close()
    assert type(link._stream) is InnerStream
