import pytest

import tensortable as tt
from tests.support.cluster import Nodes


@pytest.fixture
def nodes(etcd, tmp_path):
    with Nodes(etcd.new_cluster_url(), 3, tmp_path) as running:
        yield running


@pytest.fixture
def client(nodes):
    with tt.connect(",".join(server.address for server in nodes.servers)) as connected:
        yield connected
