import signal

import pytest

from tests.compose.harness.image import built_image


@pytest.fixture(scope="session")
def image():
    # A cancelled run must tear its fixtures down too, as it does on Ctrl-C.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with built_image() as tag:
        yield tag
    signal.signal(signal.SIGTERM, before)
