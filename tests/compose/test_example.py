"""examples/service, with its own tests in containers."""

import shlex

import pytest

from tests.compose.harness.commands import ROOT, compose_command
from tests.support.user_suite import run_pytest

pytestmark = [pytest.mark.compose, pytest.mark.timeout(600)]


def test_the_service_passes_its_own_tests(image):
    out = run_pytest(
        *(ROOT / "examples" / "service", "--compose", "-m", "not model"),
        timeout=600,
        COMPOSE=shlex.join(compose_command()),
        TENSORTABLE_IMAGE=image,
    ).stdout
    assert "= 3 passed, 1 deselected in" in out, out
