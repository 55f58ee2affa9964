import sys
from dataclasses import replace

import pytest

from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.workloads import loading

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_loading_is_timed_and_its_answers_hold(tmp_path):
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, rows=2500), {"valkey"}, tmp_path, stage)
        loading.load(run)
    ours = [timing.case for timing in run.result.timings if timing.contender == "TensorTable"]
    assert {".npy, 2,500 rows", "word2vec text, 500 rows"} <= set(ours)
    if "pyarrow" not in run.result.absent:
        figures = {figure.what for figure in run.result.figures if figure.value}
        assert "restore: time for 30 columns against 3" in figures
        assert "CSV, 2,500 rows: time of the whole load against pyarrow's reader" in figures
