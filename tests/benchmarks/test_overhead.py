"""The benchmark of what settings cost runs, and its arithmetic holds. Nothing is timed."""

import sys
from dataclasses import replace

import pytest

from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import overhead

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_a_small_cost_shows_through_slow_spells_and_stalls():
    plain = [[1.0, 1.0, 50.0], [2.0, 2.0, 2.0], [9.0, 9.0, 9.0], [1.0, 1.0, 1.0]]
    costly = [[1.02, 1.02, 1.02], [2.04, 70.0, 2.04], [9.18, 9.18, 9.18], [5.0, 5.0, 5.0]]
    assert overhead.cost_in_percent(costly, plain) == pytest.approx(2)


@pytest.mark.long
def test_every_setting_is_timed_and_has_a_margin(tmp_path, monkeypatch):
    pytest.importorskip("trustme")
    pytest.importorskip("prometheus_client")
    monkeypatch.setattr(overhead, "_STARTS_PER_REPEAT", 2)
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, usual=32, rounds=1, round_seconds=0), set(), tmp_path, stage)
        overhead.overhead(run)
    timed = [timing.contender for timing in run.result.timings]
    assert timed[:5] == ["Plain", "Control", "Metrics", "Tokens", "TLS"]
    assert {*timed[5:], *run.result.absent} == {"OpenTelemetry, no tracer", "OpenTelemetry, tracer"}
    judged = [figure.what for figure in run.result.figures if figure.at_most == 3]
    assert judged[:2] == ["Metrics: added time", "Metrics: margin"]
