"""No bytes make a reader crash, hang or run out of memory."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

each_target = pytest.mark.parametrize("name", TARGETS)


def fuzz(name, directory, *flags):
    """The number of inputs that were tried."""
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz.harness", name, directory, "-timeout=30", *flags]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, errors="replace", check=False
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
    return int(re.search(r"Done (\d+) ", result.stderr)[1])


@each_target
def test_the_seeds_get_past_every_check(name, tmp_path):
    target = TARGETS[name](tmp_path)
    assert {target.run(seed) for seed in list(target.seeds())} == {True}


@pytest.mark.parametrize("time", [-(2**63), -1, 0, 2**63 - 1])
def test_an_impossible_write_time_is_damage(tmp_path, time):
    target, times = TARGETS["snapshots"](tmp_path), struct.pack("<3q", 10, 11, 12)
    (seed,) = [seed for seed in target.seeds() if seed.endswith(times)]
    assert not target.run(seed[:-8] + struct.pack("<q", time))


@each_target
def test_a_short_run_meets_only_clean_errors(name, tmp_path):
    assert fuzz(name, tmp_path, "-seed=1", "-runs=500") >= 500


@each_target
@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_long_run_meets_only_clean_errors(name, tmp_path):
    runs = fuzz(name, tmp_path, "-max_total_time=45")
    assert runs > 500
    print(f"{name}: {runs:,} inputs, only clean errors")
