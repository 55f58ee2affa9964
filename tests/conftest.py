"""Every test reaches a real server through the real client."""

import gc
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tensortable_server import Server
from tests.support.clock import clock  # noqa: F401

# Each process that a test starts would otherwise spend a quarter of its start in spinning threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--transport", choices=["grpc", "direct"], help="in place of auto")


def pytest_collection_finish():
    """Spares each later run of the garbage collector a walk through thousands of tests."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch, pytestconfig):
    for variable in [name for name in os.environ if name.startswith("TENSORTABLE_")]:
        monkeypatch.delenv(variable)
    if transport := pytestconfig.getoption("transport"):
        monkeypatch.setenv("TENSORTABLE_TRANSPORT", transport)


@pytest.fixture(scope="session")
def server():
    """Shared by all tests. One that stops or counts on a whole server starts its own."""
    with Server() as running:
        yield running


@pytest.fixture
def container():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def client(server, container):
    """A client of a container of its own."""
    with tt.connect(server.address, container=container) as connected:
        yield connected
        connected.reset()


@pytest.fixture
def background():
    """Starts a call on another thread, and returns its future."""
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit
