"""The same tests run in this process, or with --compose in containers."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--compose", action="store_true", help="run compose.yaml, and test that")


def pytest_configure(config: pytest.Config) -> None:
    # Each has the fixture `start_service`.
    config.pluginmanager.import_plugin("in_compose" if config.option.compose else "in_process")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    # compose.yaml runs only app.py.
    return (config.option.compose and collection_path.name == "test_mirrored.py") or None
