import signal

import pytest

from tests.compose.harness.image import built_image
from tests.compose.harness.project import Project


@pytest.fixture(scope="session")
def image():
    # A cancelled run must tear its fixtures down too, as it does on Ctrl-C.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with built_image() as tag:
        yield tag
    signal.signal(signal.SIGTERM, before)


@pytest.fixture(scope="module")
def tensortable_address(stack):
    """The plugin's fixtures use the server of the module's stack."""
    return stack["server"].address()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        for project in item.funcargs.values():
            if isinstance(project, Project):
                report.sections.append(("Containers' logs", project.logs()))
    return report
