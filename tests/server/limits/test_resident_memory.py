"""What a server process really takes, when it is pushed and when a small request asks for a lot."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import GIB, MIB
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tests.server.limits.probes import fill, fill_table, rows_for, wide_table
from tests.support.plain import Stubs, tensor
from tests.support.processes import ServerProcess, needs_proc

pytestmark = needs_proc
LIMIT = 128 * MIB


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def test_small_requests_for_huge_answers_are_refused_before_they_take_memory(own):
    process = own(ServerProcess(memory_limit=LIMIT))
    client, stubs = own(tt.connect(process.address)), own(Stubs(process.address))
    for name, dtype, width in (("numbers", "float32", GIB // 4), ("text", "bytes", 1 << 16)):
        client.create_table(name, key_dtype="int64", value_dtype=dtype, value_shape=(width,))
    client.create_embedding("wide", np.ones((1, MIB // 4), np.float32))
    client.create_embedding("narrow", np.ones((1, 1), np.float32))
    before = peak_bytes(process)

    def finding(name, default, count=1):
        return FindRequest(table={"name": name}, keys=tensor(range(count)), defaults=[default])

    def pooling(name, *shape):
        return PoolRequest(resource={"name": name}, keys=tensor(np.zeros(shape, np.int8)))

    for rpc, request, limit in (
        ("Find", finding("numbers", tensor(1, "float32")), "memory limit"),
        ("StreamFind", finding("numbers", tensor(1, "float32")), "memory limit"),
        ("StreamFind", finding("numbers", tensor(1, "float32"), 65), "64 GiB"),
        ("StreamFind", finding("text", tensor(bytes(2000), "bytes")), "memory limit"),
        ("StreamPool", pooling("wide", 1, 100_000), "64 GiB of rows"),
        ("StreamPool", pooling("narrow", 8 * MIB, 0), "bags"),
        ("StreamPool", pooling("narrow", 1, 7 * MIB), "memory limit"),
    ):
        assert limit in stubs.refusal(rpc, request).message
    assert peak_bytes(process) - before < 48 * MIB


def test_an_answer_of_many_short_strings_takes_a_few_times_its_size(own):
    process = own(ServerProcess(memory_limit=LIMIT))
    client = own(tt.connect(process.address))
    table = client.create_table("t", key_dtype="int64", value_dtype="bytes", value_shape=(1024,))
    table.insert([2047], [[b"y"] * 1024])
    before = peak_bytes(process)
    values, found = table.find_with_mask(np.arange(2048), b"x")
    assert peak_bytes(process) - before < 128 * MIB
    assert (values[:, -1].tolist(), found.sum()) == ([b"x"] * 2047 + [b"y"], 1)


@pytest.mark.parametrize("kind", ["rows", "map"])
def test_a_server_that_is_pushed_by_many_stays_near_its_limit(own, tmp_path, kind):
    process = own(ServerProcess(memory_limit=LIMIT, data_dir=tmp_path if kind == "rows" else None))
    client = own(tt.connect(process.address))
    before = process.resident_bytes()

    def push(number):
        if kind == "map":
            entries = client.create_map(f"m{number}")
            return MIB * fill(lambda key: entries.insert(key, np.ones(MIB, np.uint8)))
        table = tables[number]
        keys = fill_table(table, batch=1024)
        assert np.array_equal(table.find(keys), rows_for(keys))
        return 1024 * len(keys)

    tables = [wide_table(client, f"t{number}") for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert LIMIT // 2 < sum(threads.map(push, range(4))) < LIMIT
    assert peak_bytes(process) - before < LIMIT + 96 * MIB
