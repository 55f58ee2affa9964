import sys
from importlib.util import find_spec

import pytest

from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import feature_store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_both_calls_are_timed_on_both_stores_or_feast_is_reported_as_missing(tmp_path):
    with Stage(tmp_path) as stage:
        run = Run(SMALL, {"valkey"}, tmp_path, stage)
        feature_store.feast(run)
    assert ("Feast" in run.result.absent) == (not find_spec("feast"))
    assert [bool(figure.value) for figure in run.result.figures] == [not run.result.absent] * 3
