"""The benchmark of live mirrors runs, and its answers hold. Nothing is timed."""

import sys

import pytest

from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import live

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.mark.long
def test_it_gives_every_figure_that_needs_no_peer(tmp_path):
    with Stage(tmp_path) as stage:
        live.live(run := Run(SMALL, {"mirror"}, tmp_path, stage))
    absent = [each.what for each in run.result.figures if each.value is None]
    assert (len(run.result.figures), len(absent)) == (12, 2)
    assert all("Valkey" in what for what in absent)
