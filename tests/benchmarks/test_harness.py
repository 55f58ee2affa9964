"""The benchmark runs, reports what is absent, and believes no wrong answer. Nothing is timed."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import markdown, results, roster
from benchmarks.datasets import Dataset
from benchmarks.run import Entry, Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.tasks import Task, WrongAnswerError
from benchmarks.workloads import WORKLOADS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")

TINY = replace(SMALL, rows=500, few=4, usual=32, many=128, rounds=1, round_seconds=0)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage")) as shared:
        yield shared


@pytest.fixture
def run(stage, tmp_path):
    return Run(TINY, {"mirror", "socket", "tensorflow"}, tmp_path, stage)


def test_find_times_those_present_and_names_those_absent(run, tmp_path, monkeypatch):
    uninstalled = replace(roster.CONTENDERS["tensorflow"], libraries=("no_such_library",))
    monkeypatch.setitem(roster.CONTENDERS, "tensorflow", uninstalled)
    WORKLOADS["find"](run)
    timed = {timing.contender for timing in run.result.timings}
    assert timed == {"TensorTable", "TensorTable mirror", "Bare socket"}

    path = tmp_path / "results.json"
    results.merge(path, "find", run.result)
    results.merge(path, "other", results.Result())
    assert results.read(path)["find"] == run.result
    text = markdown.document(results.read(path))
    assert "TensorFlow was not run:** missing no_such_library" in text
    assert "Valkey was not run:** left out by --peers" in text
    assert "| not measured | at least 4x | unknown |" in text


@pytest.mark.parametrize("name", ["lookup", "pool", "writers"])
def test_a_workload_measures_something(run, name):
    WORKLOADS[name](run)
    assert any(figure.value for figure in run.result.figures)


def test_a_server_with_the_wrong_rows_is_caught(run, stage):
    wanted = Dataset("swapped", 100, "matrix")
    stage.load(roster.OURS, replace(wanted, seed=1))
    stage.note_loaded(roster.OURS, wanted)
    with pytest.raises(WrongAnswerError, match="TensorTable: a wrong answer"):
        run.race("swapped", [Entry(roster.OURS, Task("read", (wanted,), 8))])


def test_one_wrong_number_is_caught():
    task, rows = Task("read", (Dataset("table", 100),), 8), np.arange(8)
    answer = task.dataset.values(rows)
    task.check(rows, answer)
    answer[-1, -1] = np.nextafter(answer[-1, -1], np.float32(2))
    with pytest.raises(WrongAnswerError):
        task.check(rows, answer)


def test_an_interruption_leaves_no_process_or_file(tmp_path):
    started = []

    def interrupted():
        with Stage(tmp_path) as stage:
            started.extend([stage.server("socket").process, stage.client("socket").process])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not list(tmp_path.iterdir())
    assert [process.is_running for process in started] == [False, False]
