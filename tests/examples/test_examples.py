import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.user_suite import run_pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(example):
    done = subprocess.run(
        [sys.executable, EXAMPLES / example], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_prints_lookups():
    out = output_of("demo.py")
    assert "[[8 2]\n [7 0]]" in out
    assert ["102", "hot", "cocoa", "3.25"] in [line.split() for line in out.splitlines()]


@pytest.mark.timeout(600)
def test_minilm_is_served_bit_for_bit():
    for library in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(library, reason=f"the model is read with {library}")
    out = output_of("minilm.py")
    assert out.count("bit for bit") == 3
    assert "rows (1, 30522, 384)" in out


@pytest.mark.timeout(600)
def test_the_service_passes_its_own_tests():
    for library in ("fastapi", "httpx2", "huggingface_hub", "safetensors"):
        pytest.importorskip(library)
    out = run_pytest(EXAMPLES / "service", timeout=600).stdout
    assert "= 5 passed in" in out, out


def test_the_recommender_learns_through_a_crash_and_is_served():
    pytest.importorskip("torch")
    out = output_of("recommender.py")
    before, after = (re.findall(r"loss (\S+)", part) for part in out.split("Killed the server."))
    assert float(after[-1]) < float(before[-1]) < float(before[0])
    assert float(after[-1]) < float(before[0]) / 10
    assert "took 100 of 100 steps" in out
    liked, usual = re.search(r"recommendation (\S+), and any film (\S+)\.", out).groups()
    assert float(liked) > float(usual) + 1
    answers, first, last = re.search(r"answered (\d+) times, rated (\S+) .* (\S+)\.", out).groups()
    assert (int(answers) > 0, float(first) < float(usual) + 1, last) == (True, True, liked)


def test_a_model_learns_from_features_that_its_loader_looks_up():
    pytest.importorskip("torch")
    out = output_of("feature_loader.py")
    assert "Loaded 3,950 rows" in out
    scores = [int(each) for each in re.findall(r"(\d+)% right", out)]
    assert scores[0] < 90 < scores[-1]


@pytest.mark.timeout(600)
def test_bpr_is_as_accurate_as_recboles_and_so_is_its_int8_copy():
    pytest.importorskip("torch")
    figures = re.findall(r"test Recall@10 (\S+), NDCG@10 (\S+)", output_of("bpr.py"))
    (recall, ndcg), small = ([float(figure) for figure in each] for each in figures)
    assert recall >= 0.2368
    assert ndcg >= 0.2768
    assert small == pytest.approx([recall, ndcg], abs=0.005)
