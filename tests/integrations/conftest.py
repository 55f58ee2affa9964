"""The shared servers are processes of their own, because Ray forks this one when it starts."""

import pytest

import tensortable as tt
from tests.examples.test_docs import ROOT, samples_in
from tests.support.cluster import Etcd, NodeProcesses
from tests.support.processes import ServerProcess


@pytest.fixture(scope="session")
def server():
    with ServerProcess() as running:
        yield running


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    with (
        Etcd(tmp_path_factory.mktemp("etcd")) as etcd,
        NodeProcesses(etcd.new_cluster_url(), 2, tmp_path_factory.mktemp("nodes")) as running,
    ):
        yield running


@pytest.fixture
def cluster_client(nodes, container):
    with tt.connect(nodes.address, container=container) as connected:
        yield connected
        connected.reset()


@pytest.fixture
def run_page(server, container, monkeypatch, tmp_path):
    """Runs the samples on a page of the manual, and gives the names that they bind."""
    monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    monkeypatch.chdir(tmp_path)

    def run(page):
        names = {"__name__": "__main__"}
        exec(compile("\n".join(samples_in(ROOT / "docs" / page)), page, "exec"), names)
        return names

    return run
