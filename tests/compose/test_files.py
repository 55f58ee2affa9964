"""What needs no Docker, and so runs with the other tests."""

from tests.compose.harness.commands import ROOT
from tests.compose.harness.offline_base import dockerfile_default


def test_the_compose_file_and_the_page_name_the_dockerfiles_base():
    base = dockerfile_default("BASE_IMAGE")
    assert f"${{BASE_IMAGE:-{base}}}" in (ROOT / "deploy/compose.yaml").read_text()
    assert f"`{base}`" in (ROOT / "docs/operations.md").read_text("utf-8")
