import subprocess
import sys
from pathlib import Path

import pytest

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
