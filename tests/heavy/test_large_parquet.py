import subprocess
import sys

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import GIB
from tensortable_server import Server

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

WIDTH, GROUP_ROWS, GROUPS = 256, 1 << 20, 5
# VmHWM, because ru_maxrss would start from this process's size.
CLIENT = """
import re, sys, tensortable as tt
with tt.connect(sys.argv[1], timeout=300) as client:
    table = client.load_table("large", sys.argv[2])
    table.save(sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_five_gibibytes_in_large_row_groups_load_and_save_in_little_memory(tmp_path):
    path = tmp_path / "large.parquet"
    vectors = np.random.default_rng(0).random((GROUP_ROWS, WIDTH), np.float32)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)
    schema = pa.schema({"id": pa.int64(), "vector": column.type})
    try:
        with pq.ParquetWriter(path, schema) as writer:
            for group in range(GROUPS):
                keys = np.arange(GROUP_ROWS) + group * GROUP_ROWS
                writer.write_table(pa.table([keys, column], schema=schema), GROUP_ROWS)
        assert path.stat().st_size >= 5 * GIB
        with Server() as server, tt.connect(server.address) as client:
            command = [sys.executable, "-c", CLIENT, server.address, str(path)]
            peak = 1024 * int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            print(f"the client's peak: {peak / 1e6:.0f} MB")
            assert peak < 500e6
            table, keys = client.open_table("large"), np.arange(0, GROUPS * GROUP_ROWS, 997)
            assert table.size() == pq.read_metadata(path).num_rows == GROUPS * GROUP_ROWS
            assert np.array_equal(table.find(keys), vectors[keys % GROUP_ROWS])
    finally:
        path.unlink(missing_ok=True)
