from contextlib import ExitStack

import pytest

import tensortable as tt
from tensortable_server import Server


@pytest.fixture
def own():
    """Enters a context manager, and leaves it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start(own):
    """Starts a server for this test alone, and returns it with a client."""

    def call(memory_limit="16MiB", **options):
        server = own(Server(memory_limit=memory_limit, **options))
        return server, own(tt.connect(server.address))

    return call


@pytest.fixture(params=["in memory", "durable"])
def data_dir(request, tmp_path):
    return tmp_path / "data" if request.param == "durable" else None
