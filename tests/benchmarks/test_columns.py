"""The benchmark of feature tables runs, and its answers hold. Nothing is timed."""

import sys
from dataclasses import replace

import pytest

from benchmarks.contenders.columns import AsFrame
from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.tasks import WrongAnswerError
from benchmarks.workloads import columns

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.mark.long
def test_reads_are_timed_and_the_stored_size_is_near_that_of_arrow(tmp_path):
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, rows_of_each_feature=20_000), {"valkey"}, tmp_path, stage)
        columns.columns(run)
    assert {"TensorTable", "3 fields of 100"} <= {each.contender for each in run.result.timings}
    [size] = [each for each in run.result.figures if each.at_most == 1.5]
    assert 1 < size.value <= 1.5


def test_a_wrong_row_is_caught(server, container, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    reader = AsFrame()
    reader.connect(server.address, tmp_path)
    reader.load(50)
    assert len(reader.round(0, 200, 2)) == 2
    reader.keys[[0, 1]] = reader.keys[[1, 0]]
    with pytest.raises(WrongAnswerError):
        reader.round(0, 200, 1)
