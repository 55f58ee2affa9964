"""The cluster's benchmark runs, and says when it cannot. Nothing is timed."""

import shutil
import sys
from dataclasses import replace

import pytest

from benchmarks import markdown
from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.fixture
def run(tmp_path):
    with Stage(tmp_path) as stage:
        yield Run(replace(SMALL, rows=20_000, usual=256, round_seconds=0), set(), tmp_path, stage)


def test_a_missing_etcd_is_reported(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    cluster.cluster(run)
    assert "The cluster was not run:** missing etcd" in markdown.section("cluster", run.result)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_it_counts_cpu_time_and_rows_in_every_setup(run):
    pytest.importorskip("prometheus_client")
    if not shutil.which("etcd"):
        pytest.skip("needs etcd on the PATH")
    cluster.cluster(run)
    assert {timing.contender for timing in run.result.timings} == set(cluster.SETUPS)
    costs = [figure.value for figure in run.result.figures if figure.unit == " µs a key"]
    assert len(costs) == 2 * len(run.result.timings)
    assert min(costs) > 0
    assert [figure.is_met for figure in run.result.figures if figure.unit == "%"] == [True] * 5
