"""The pytest plugin. docs/testing.md describes its fixtures."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from tensortable_testing import LocalCluster, ServerProcess

# pytest imports this module on every run, so only the fixtures import the client.
if TYPE_CHECKING:
    import tensortable as tt

# What the plugin has started, by address.
_STARTED = pytest.StashKey[dict[str, ServerProcess | LocalCluster]]()
_CREDENTIALS = ("TENSORTABLE_TOKEN", "TENSORTABLE_TLS")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tensortable").addoption(
        "--tensortable-address",
        metavar="ADDRESS",
        help="test against this server or cluster, instead of starting a server. A token and TLS "
        "come from TENSORTABLE_TOKEN and TENSORTABLE_TLS*.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_STARTED] = {}
    # To `connect`, no address means the default one, which may be a server in real use.
    if config.getoption("tensortable_address") == "":
        raise pytest.UsageError("--tensortable-address is empty")


@pytest.fixture(scope="session")
def tensortable_address(request: pytest.FixtureRequest) -> str:
    """The address of the server: --tensortable-address, or else one that is started for this run.

    Override this fixture to test against a server that you start yourself.
    """
    address: str | None = request.config.getoption("tensortable_address")
    if address is None:
        server: ServerProcess = request.getfixturevalue("_tensortable_own_server")
        return server.address
    # pytest remembers a failure here, so the run waits once for a server that is not there.
    if problem := _problem_with(address):
        pytest.fail(f"cannot test against --tensortable-address: {problem}", pytrace=False)
    return address


@pytest.fixture
def tensortable_container(
    request: pytest.FixtureRequest, tensortable_address: str, monkeypatch: pytest.MonkeyPatch
) -> Iterator[str]:
    """The name of a new container, which is removed after the test.

    It sets TENSORTABLE_ADDRESS and TENSORTABLE_CONTAINER, so `tt.connect()` reaches the container.
    """
    import tensortable as tt

    address = tensortable_address
    if "tensortable_cluster" in request.fixturenames:
        address = request.getfixturevalue("_tensortable_own_cluster").address
    started = request.config.stash[_STARTED].get(address)
    if started:
        started.start()
        # The shell's token and TLS are for some other server.
        for variable in [name for name in os.environ if name.startswith(_CREDENTIALS)]:
            monkeypatch.delenv(variable)
    container = _new_container()
    monkeypatch.setenv("TENSORTABLE_ADDRESS", address)
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    # The test never gets this client, so it cannot close it or point it elsewhere.
    with tt.connect(address, container=container) as cleaner:
        process = os.getpid()
        yield container
        # A forked child that exits through pytest must not remove its parent's container.
        if os.getpid() == process:
            if started:
                started.start()
            cleaner.reset()


@pytest.fixture
def tensortable_client(tensortable_container: str) -> Iterator[tt.Client]:
    """A client in a container of its own, which is removed after the test."""
    import tensortable as tt

    with tt.connect(container=tensortable_container) as client:
        yield client


@pytest.fixture
def tensortable_server(
    request: pytest.FixtureRequest, tensortable_address: str, tensortable_container: str
) -> ServerProcess:
    """The durable server behind `tensortable_client`, which a test may kill() and start()."""
    if "tensortable_cluster" in request.fixturenames:
        pytest.fail("use tensortable_server or tensortable_cluster, not both", pytrace=False)
    server = request.config.stash[_STARTED].get(tensortable_address)
    if not isinstance(server, ServerProcess):
        pytest.skip(f"the plugin cannot kill {tensortable_address}, as it did not start it")
    return server


@pytest.fixture
def tensortable_cluster(
    request: pytest.FixtureRequest,
    _tensortable_own_cluster: LocalCluster,
    tensortable_container: str,
) -> LocalCluster:
    """Three nodes and an etcd, which a test may kill() and start(). The client goes to them."""
    # Through getfixturevalue it comes too late, as the container is on the lone server by then.
    if "tensortable_cluster" not in request.node.fixturenames:
        pytest.fail("tensortable_cluster must be an argument of a test or fixture", pytrace=False)
    return _tensortable_own_cluster


@pytest.fixture(scope="session")
def _tensortable_own_server(request: pytest.FixtureRequest) -> Iterator[ServerProcess]:
    with ServerProcess(data_dir=_new_folder(request)) as server:
        request.config.stash[_STARTED][server.address] = server
        yield server


@pytest.fixture(scope="session")
def _tensortable_own_cluster(request: pytest.FixtureRequest) -> Iterator[LocalCluster]:
    if request.config.getoption("tensortable_address"):
        pytest.skip("with --tensortable-address, pytest starts no cluster")
    if not shutil.which("etcd"):
        pytest.skip("tensortable_cluster needs etcd on the PATH")
    with LocalCluster(_new_folder(request)) as cluster:
        request.config.stash[_STARTED][cluster.address] = cluster
        yield cluster


def _new_folder(request: pytest.FixtureRequest) -> str:
    """A folder that goes with the fixture. pytest would keep it for three runs, however large."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("tensortable")
    request.addfinalizer(lambda: shutil.rmtree(folder, ignore_errors=True))
    return str(folder)


def _new_container() -> str:
    return f"pytest-{uuid.uuid4().hex}"


def _problem_with(address: str) -> str | None:
    """Why the tests could not make and remove their containers there, if they could not."""
    import tensortable as tt

    try:
        with tt.connect(address, container=_new_container()) as client:
            client.reset()
    except tt.PermissionDeniedError as error:
        return f"each test has a new container, so the token needs the grant *=admin: {error}"
    except tt.TensorTableError as error:
        return str(error)
    return None
