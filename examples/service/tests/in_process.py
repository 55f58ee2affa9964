"""The service in this process, on the server that the plugin starts or is given."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import httpx2
import pytest
from app import app
from fastapi.testclient import TestClient


@pytest.fixture
def start_service(tensortable_container: str) -> Iterator[Callable[[], httpx2.Client]]:
    """The service finds the test's container through the variables that the plugin has set."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(TestClient(app))
