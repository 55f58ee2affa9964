"""The training benchmark runs, and notices a step that was lost. Nothing is timed."""

import sys
from dataclasses import replace

import pytest

import tensortable as tt
from benchmarks.contenders.training import TensorTableTrainer
from benchmarks.datasets import Dataset
from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.tasks import Task, WrongAnswerError
from benchmarks.workloads import training

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_it_times_a_step_in_memory_and_a_durable_one(tmp_path):
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, rows=100, usual=32, round_seconds=0), set(), tmp_path, stage)
        training.train(run)
    timed = [timing.contender for timing in run.result.timings]
    assert timed == ["TensorTable", "TensorTable, durable"]


def test_a_lost_step_is_caught(server, client, container, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    trainer, task = TensorTableTrainer(), Task("read", (Dataset("table", 50),), 32)
    trainer.connect(server.address, tmp_path)
    trainer.load(task.dataset)
    trainer.prepare(task)
    assert len(trainer.round(task, 0, 0, 20)) == 20
    monkeypatch.setattr(tt.Table, "apply_gradients", lambda *arguments: None)
    with pytest.raises(WrongAnswerError):
        trainer.round(task, 1, 0, 1)
