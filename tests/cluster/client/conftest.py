import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tensortable import admin
from tests.support.cluster import Nodes
from tests.support.processes import wait_until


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
def down(nodes):
    """Has the node at an address down for a `with` block."""

    @contextlib.contextmanager
    def block(address, fault):
        (node,) = [each for each in nodes.servers if each.address == address]
        getattr(node, fault)()
        try:
            yield
        finally:
            (node.start if fault == "kill" else node.resume)()
            with tt.connect(address) as client:
                wait_until(lambda: all(each.is_up for each in admin.cluster_status(client).nodes))

    return block


@pytest.fixture
def background():
    """Starts a call on another thread, and returns its future."""
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit
