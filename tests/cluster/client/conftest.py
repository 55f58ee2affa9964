from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tests.support.cluster import Nodes


@pytest.fixture(scope="session")
def nodes(etcd):
    """Shared. A test that harms a node has its own."""
    with Nodes(etcd.new_cluster_url()) as running:
        yield running


@pytest.fixture
def client(nodes, container):
    with tt.connect(nodes.address, container=container) as connected:
        yield connected
        connected.reset()


@pytest.fixture
def other(nodes, container):
    """Another client of the same container, through another node."""
    with tt.connect(nodes.servers[-1].address, container=container) as connected:
        yield connected


@pytest.fixture
def lone(server, container):
    with tt.connect(server.address, container=container) as connected:
        yield connected
        connected.reset()


@pytest.fixture
def background():
    """Starts a call on another thread, and returns its future."""
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit
