"""The service and the server in containers. This replaces two of the plugin's fixtures."""

import os
import shlex
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

import tensortable as tt

_ANY_PORT = ("127.0.0.1", 0)


class Stack:
    """compose.yaml, under a name and on ports of its own. The ports last through a restart."""

    def __init__(self) -> None:
        self._name = f"service-test-{uuid.uuid4().hex[:12]}"
        with ExitStack() as probes:
            self.ports = {
                name: str(probes.enter_context(socket.create_server(_ANY_PORT)).getsockname()[1])
                for name in ("TENSORTABLE_PORT", "TENSORTABLE_DIRECT_PORT", "SERVICE_PORT")
            }
        self.address = f"127.0.0.1:{self.ports['TENSORTABLE_PORT']}"

    def compose(self, *arguments: str) -> None:
        program = shlex.split(os.environ.get("COMPOSE", "docker compose"))
        file = Path(__file__).parents[1] / "compose.yaml"
        command = [*program, "--project-name", self._name, "--file", str(file), *arguments]
        subprocess.run(command, env=os.environ | self.ports, check=True)

    def kill(self) -> None:
        self.compose("kill", "server")

    def start(self) -> None:
        self.compose("up", "--detach", "server")
        with tt.connect(self.address) as client:
            client.list_containers()


@pytest.fixture(scope="session")
def stack() -> Iterator[Stack]:
    stack = Stack()
    try:
        stack.compose("build")
        stack.start()
        yield stack
    finally:
        stack.compose("down", "--volumes", "--rmi", "local")


@pytest.fixture(scope="session")
def tensortable_address(stack: Stack) -> str:
    return stack.address


@pytest.fixture
def tensortable_server(stack: Stack, tensortable_container: str) -> Iterator[Stack]:
    yield stack
    # The plugin needs a server to remove the test's container from.
    stack.start()


@pytest.fixture
def start_service(
    stack: Stack, tensortable_container: str
) -> Iterator[Callable[[], httpx2.Client]]:
    url = f"http://127.0.0.1:{stack.ports['SERVICE_PORT']}"

    def start() -> httpx2.Client:
        # compose.yaml passes on the TENSORTABLE_CONTAINER that the plugin has set.
        stack.compose("up", "--detach", "--no-deps", "--timeout", "1", "service")
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                http.get("/")
                return http
            time.sleep(0.1)
        stack.compose("logs", "service")
        raise TimeoutError("the service did not start")

    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as http:
        yield start
