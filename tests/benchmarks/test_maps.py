"""The benchmark of maps checks its answers. Nothing is timed."""

import pytest

from benchmarks.contenders.maps import Map
from benchmarks.tasks import WrongAnswerError


def test_a_wrong_matrix_is_caught(server, container, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    cache = Map()
    cache.connect(server.address, tmp_path)
    cache.load(10, range(1, 4), 2)
    assert len(cache.round(0, 50, 2)) == 2
    cache.keys.reverse()
    with pytest.raises(WrongAnswerError):
        cache.round(0, 50, 1)
