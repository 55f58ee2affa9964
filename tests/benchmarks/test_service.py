"""The benchmark of the example service runs, and notices a wrong vector. Nothing is timed."""

import sys
from dataclasses import replace

import pytest

from benchmarks.contenders.service_caller import WIDTH, ServiceCaller
from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.tasks import WrongAnswerError
from benchmarks.workloads import service

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_the_service_is_timed_and_its_answers_hold(tmp_path):
    for library in ("fastapi", "uvicorn"):
        pytest.importorskip(library)
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, round_seconds=0), set(), tmp_path, stage)
        service.service(run)
    # Each for the service that calls the server, and for the one with a mirror.
    cases = [timing.case for timing in run.result.timings]
    assert cases == ["1 sentence"] * 2 + ["32 sentences"] * 2


def test_a_wrong_vector_is_caught(monkeypatch):
    caller = ServiceCaller()
    caller._has_model = True
    monkeypatch.setattr(caller, "_post", lambda request: bytes(4 * WIDTH))
    with pytest.raises(WrongAnswerError):
        caller.round(0, 1, 0)
