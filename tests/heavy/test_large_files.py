"""A load streams, so the client's memory does not grow with the file."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import GIB
from tests.support.processes import ServerProcess, needs_proc, run_function

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900), needs_proc]

SHAPE = (5 * GIB // 4096, 1024)
MARKED = [0, SHAPE[0] // 2 + 1, SHAPE[0] - 1]


def load_and_print_peak_bytes(address, path):
    with tt.connect(address, timeout=300) as client:
        client.load_embedding("e", path)
    # getrusage would count the peak of the process that started this one.
    print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024)


@pytest.mark.parametrize("is_fortran", [False, True], ids=["C", "Fortran"])
def test_a_5_gib_npy_takes_under_500_mb_in_the_client(tmp_path, is_fortran):
    rows = np.arange(1, 3 * SHAPE[1] + 1, dtype="f4").reshape(3, -1)
    # The other rows are holes, which take no room on disk.
    matrix = np.lib.format.open_memmap(path := tmp_path / "m.npy", "w+", "f4", SHAPE, is_fortran)
    matrix[MARKED] = rows
    del matrix
    with ServerProcess() as server, tt.connect(server.address) as client:
        peak, _ = run_function(load_and_print_peak_bytes, server.address, str(path), timeout=800)
        print(f"peak: {int(peak) / 1e6:.0f} MB")
        assert int(peak) < 500e6
        embedding = client.open_embedding("e")
        assert embedding.size() == SHAPE[0]
        assert np.array_equal(embedding.lookup(MARKED), rows)
        assert not embedding.lookup([1, SHAPE[0] - 2]).any()
