import uuid

import pytest

import tensortable as tt
from tensortable_core.proto.resource_pb2 import WriteId
from tests.cluster.nodes.conftest import stack, start, url  # noqa: F401
from tests.server.conftest import ref  # noqa: F401
from tests.support.cluster import Balancer, Nodes
from tests.support.plain import Stubs


@pytest.fixture(scope="package")
def nodes(etcd):
    """Shared. A test that harms a node has its own."""
    with Nodes(etcd.new_cluster_url()) as running:
        yield running


@pytest.fixture(scope="package")
def stubs(nodes):
    """Each call goes to another node."""
    with Balancer(nodes.servers) as balancer, Stubs(balancer.address) as connected:
        yield connected


@pytest.fixture
def client(nodes, container):
    with tt.connect(nodes.address, container=container) as connected:
        yield connected
        connected.reset()


@pytest.fixture
def write_id():
    return WriteId(writer=uuid.uuid4().bytes, sequence=5)
