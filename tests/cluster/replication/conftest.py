import pytest

from tests.cluster.nodes.conftest import cluster_command, own_etcd, stack, start, url  # noqa: F401
from tests.cluster.replication.rig import Rig


@pytest.fixture
def rig(start):  # noqa: F811
    return Rig(*start())
