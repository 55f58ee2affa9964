import time
from pathlib import Path

import mirrored
import pytest
from fastapi.testclient import TestClient
from test_service import NEW, OLD, embed, publish_small

import tensortable as tt
from tensortable_testing import ServerProcess


def test_it_answers_while_the_server_is_away_and_then_follows_a_switch(
    tensortable_client: tt.Client,
    tensortable_server: ServerProcess,
    monkeypatch: pytest.MonkeyPatch,
    tmp_path: Path,
) -> None:
    monkeypatch.setenv("TENSORTABLE_CACHE_DIR", str(tmp_path))
    publish_small(tensortable_client, OLD)
    with TestClient(mirrored.app) as service:
        tensortable_server.kill()
        assert embed(service, "Hot tea!", "cold milk", "") == [[2, 1], [5, 5], [0, 0]]
        assert embed(service, "") == [[0, 0]]
        tensortable_server.start()
        publish_small(tensortable_client, NEW)
        deadline = time.monotonic() + 60
        while (answer := embed(service, "hot tea")) == [[2, 1]] and time.monotonic() < deadline:
            time.sleep(0.01)
        assert answer == [[20, 10]]
