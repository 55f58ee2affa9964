"""The benchmarks of size and search run, and a wrong search is caught. Nothing is timed."""

import sys
from dataclasses import replace

import pytest

import tensortable as tt
from benchmarks.contenders.search import OurSearcher
from benchmarks.run import Run
from benchmarks.scale import SMALL
from benchmarks.stage import Stage
from benchmarks.tasks import WrongAnswerError
from benchmarks.workloads import recommender

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_admission_and_quantising_meet_their_targets(tmp_path):
    with Stage(tmp_path) as stage:
        run = Run(replace(SMALL, rows=20_000), set(), tmp_path, stage)
        recommender.sizes(run)
    assert [figure.is_met for figure in run.result.figures] == [True] * 3


def test_rows_that_are_not_the_best_are_caught(server, client, container, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    searcher, top_k = OurSearcher(), tt.Embedding.top_k
    searcher.connect(server.address, tmp_path)
    searcher.load(500)
    assert len(searcher.round(0, 2, 3)) == 3
    monkeypatch.setattr(tt.Embedding, "top_k", lambda self, queries, k: top_k(self, -queries, k))
    with pytest.raises(WrongAnswerError):
        searcher.round(0, 2, 1)
