from contextlib import ExitStack

import pytest

import tensortable as tt
from tensortable_cli.main import run
from tests.cli.conftest import Result
from tests.support.cluster import Etcd, Nodes


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def url(etcd):
    return etcd.new_cluster_url()


@pytest.fixture
def own_etcd(etcd, stack, tmp_path):
    """One that the test may stop."""
    return stack.enter_context(Etcd(tmp_path / "etcd"))


@pytest.fixture
def start(url, stack, tmp_path):
    """Starts nodes in tmp_path/node-N, and returns them with a client of them all."""

    def call(count=3, url=url, **options):
        nodes = stack.enter_context(Nodes(url, count, tmp_path, **options))
        everyone = ",".join(server.address for server in nodes.servers)
        return nodes, stack.enter_context(tt.connect(everyone))

    return call


@pytest.fixture
def cluster_command(capsys):
    def call(address, *arguments):
        return Result(run(["cluster", *arguments, "--address", address]), *capsys.readouterr())

    return call
