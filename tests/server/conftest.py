import numpy as np
import pytest

from tensortable_core.proto.resource_pb2 import Ref
from tests.support.plain import Stubs


@pytest.fixture(scope="session")
def stubs(server):
    with Stubs(server.address) as connected:
        yield connected


@pytest.fixture
def ref(container):
    """Makes the Ref of a name in this test's container."""
    return lambda name, **conditions: Ref(container=container, name=name, **conditions)


@pytest.fixture
def table(client):
    """The table "t", from 1 and 2 to 10 and 20."""
    table = client.create_table("t", key_dtype="int64", value_dtype="float32")
    table.insert([1, 2], [10, 20])
    return table


@pytest.fixture
def embedding(client):
    """The mutable embedding "e", with the rows [0, 1], [2, 3] and [4, 5]."""
    return client.create_embedding("e", np.arange(6, dtype="float32").reshape(3, 2), mutable=True)
