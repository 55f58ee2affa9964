import pytest

from tests.support.cluster import Etcd


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """Shared. A test that stops etcd starts its own."""
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running
