import shutil

import pytest

from tests.kubernetes.control_plane import PROGRAMS, ControlPlane
from tests.kubernetes.namespace import MANIFESTS, Namespace


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)} on the PATH")
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as running:
        running.start()
        yield running


@pytest.fixture(scope="session")
def deployed(plane):
    namespace = Namespace(plane, "ranking")
    for file in sorted(MANIFESTS.glob("*.yaml")):
        namespace.create(file.read_text())
    return namespace


@pytest.fixture(scope="session")
def pods(deployed):
    """As the StatefulSet's controller made them, and admission let them in."""
    return deployed.wait_for("v1", "Pod", lambda pods: len(pods) == 3)
