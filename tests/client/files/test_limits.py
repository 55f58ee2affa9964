"""Input past a limit is refused, and a lack of room is named, in a process with little of it."""

import gzip
import io
import os
import re
import resource
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tests.support.processes import needs_proc, run_function

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytestmark = needs_proc


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def load_capped(address, path, limit, room):
    """Prints what comes of a load that has `room` more of one resource, and 5 seconds of CPU."""
    # Its default allocator reserves a gibibyte at once, which would hide the cap.
    pa.set_memory_pool(pa.system_memory_pool())
    with tt.connect(address) as client:
        client.load_table(None, pa.table({"id": [1], "x": [2]})).close()
        used = {"RLIMIT_DATA": status("VmData"), "RLIMIT_NOFILE": 0}[limit]
        seconds = int(sum(os.times()[:2])) + 6
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(getattr(resource, limit), (used + room, used + room))
        try:
            load = client.load_embedding if ".npy" in path else client.load_table
            print("loaded", load(None, path).size())
        except tt.TensorTableError as error:
            print(error.reason, error)
    sys.stdout.flush()
    os._exit(0)


@pytest.fixture
def outcome(server):
    def outcome(path, limit="RLIMIT_DATA", room=400 * MIB):
        return run_function(load_capped, server.address, str(path), limit, room)[0]

    return outcome


def repeated(start, piece, size, end=b""):
    """A gzip file of many members, so that a large one is quick to make."""
    middle = gzip.compress(piece * (MIB // len(piece)), 1) * (size // MIB)
    return gzip.compress(start) + middle + gzip.compress(end)


def npy_header(shape, *, is_fortran=False):
    header = {"descr": "<f4", "fortran_order": is_fortran, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return gzip.compress(file.getvalue() + bytes(100))


def wide(first):
    return ",".join(map(first.format, range(50_000))) + f"\n{'1.5,' * 49_999}1\n" * 2


TOO_MUCH = {
    "named.csv": (lambda: wide("c{}"), "49,999 columns.*at most 4,096"),
    "unnamed.csv": (lambda: wide("{}.5"), "50,000 columns.*at most 16,384"),
    "commas.csv": (lambda: "," * 6_000_000, "line 1.*more than 262,144 cells"),
    "late.csv": (lambda: "id,x\n" + "1,2\n" * 999 + "," * 6_000_000, "line 1001.*262,144 cells"),
    "lists.jsonl.gz": (
        lambda: repeated(b'{"id":1,"v":[', b"[],", 60 * MIB, b"[]]}"),
        "line 1.*lists",
    ),
    "objects.json.gz": (lambda: repeated(b"[", b"{},", 250 * MIB, b"{}]"), "lists and objects"),
    "header.npy.gz": (lambda: repeated(b"\x93NUMPY\2\0\0\0\0\x20", b" ", 512 * MIB), "longer than"),
    "shape.npy.gz": (lambda: npy_header((4, 2**28)), "cut short"),
    "fortran.npy.gz": (lambda: npy_header((4, 2**28), is_fortran=True), "cut short"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_input_past_a_limit_is_refused_in_little_memory_and_time(outcome, write, name):
    make, words = TOO_MUCH[name]
    assert re.match(f"BAD_FILE .*{words}", outcome(write(name, make())))


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_repeated_text_is_decoded_a_little_at_a_time(outcome, tmp_path, name):
    indices = pa.array(np.arange(30_000) >= 300, pa.bool_()).cast(pa.int32())
    text = pa.DictionaryArray.from_arrays(indices, ["short", "x" * 10_000])
    table, path = pa.table({"id": np.arange(30_000), "text": text}), tmp_path / name
    if name == "t.parquet":
        pq.write_table(table, path, store_schema=False)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    assert outcome(path, room=250 * MIB) == "loaded 30000\n"


def test_a_lack_of_memory_is_a_message(outcome, write):
    path = write("v.json.gz", repeated(b"[", b'"abcdefghij",', 100 * MIB, b'"a"]'))
    assert outcome(path, room=50 * MIB).startswith("OUT_OF_MEMORY cannot")


def test_a_lack_of_file_descriptors_is_not_blamed_on_the_file(outcome, write):
    assert outcome(write("v.txt", "a\n"), "RLIMIT_NOFILE", 3).startswith("OUT_OF_FILES")


def test_a_full_temporary_folder_is_not_blamed_on_the_file(client, write, monkeypatch):
    path = write("t.parquet.gz", repeated(b"PAR1\x15", b"x", 2 * MIB))
    monkeypatch.setattr("tempfile.TemporaryFile", partial(open, "/dev/full", "r+b"))
    with pytest.raises(tt.ResourceExhaustedError, match=r"temporary file.*TMPDIR") as refusal:
        client.load_table(None, path)
    assert refusal.value.reason == "DISK_FULL"
