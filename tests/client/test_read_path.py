"""Every form of a find takes the one path that docs/architecture.md describes."""

import asyncio
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels.index import Index
from tensortable_server.work import shared_loop

ROOT = Path(__file__).parents[2]
DOCUMENTED = re.findall(r"^\d+\. `(\S+\.py)`", (ROOT / "docs/architecture.md").read_text(), re.M)
KEYS = np.arange(64)
FORMS = {
    "plain": lambda client, table: table.find(KEYS, 0),
    "a list": lambda client, table: table.find(KEYS.tolist(), 0),
    "a mask": lambda client, table: table.find_with_mask(KEYS, 0),
    "a row as default": lambda client, table: table.find(KEYS, np.ones(4, "float32")),
    "2-D int32": lambda client, table: table.find(KEYS.astype("int32").reshape(8, 8), 0),
    "another count": lambda client, table: table.find(KEYS[20:], 0),
    "a batch": lambda client, table: client.batch().find(table, KEYS, 0).run(),
}


def files_run_by(call):
    """Our files that this thread and the server's loop enter, in order."""
    files = {}

    def note(frame, event, argument):
        if event == "call":
            files[frame.f_code.co_filename] = None

    shared_loop().call_soon_threadsafe(sys.setprofile, note)
    call()
    # The server may still be on its way back to waiting for a call.
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), shared_loop()).result()
    files.clear()
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
        shared_loop().call_soon_threadsafe(sys.setprofile, None)
    ours = (re.search(r"(client|server|core)/tensortable.*", name) for name in list(files))
    return [match[0] for match in ours if match]


@pytest.mark.parametrize("form", FORMS)
def test_a_warm_find_runs_the_documented_files(client, form):
    if client.transports()[0].name != "direct":
        pytest.skip("the list is of the direct transport")
    table = client.create_table("t", key_dtype="int64", value_dtype="float32", value_shape=4)
    table.insert(KEYS[:32], np.ones((32, 4)))
    # The loop's own timers may run during a call, so the shortest of several counts.
    files = min((files_run_by(lambda: FORMS[form](client, table)) for _ in range(9)), key=len)
    expected = DOCUMENTED
    if form == "a batch":
        expected = ["client/tensortable/_client.py", "client/tensortable/_batch.py", *expected[2:]]
    assert files == expected
    assert len(files) <= 20


@pytest.fixture
def probes(monkeypatch):
    """Gains an entry each time that any table's index is probed."""
    made, find = [], Index.find
    monkeypatch.setattr(Index, "find", lambda *given: made.append(1) or find(*given))
    return made


def test_a_failing_read_runs_once(client, probes):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert(KEYS, KEYS)
    table.find(KEYS)
    probes.clear()
    with pytest.raises(tt.NotFoundError):
        table.find(KEYS + 1)
    assert len(probes) == 1


def test_a_table_with_an_initializer_is_probed_once(client, probes):
    table = client.create_table(
        "t", key_dtype="int64", value_dtype="float32", initializer=tt.Zeros()
    )
    table.insert([1], [1])
    table.find(KEYS)
    probes.clear()
    assert table.find(KEYS).sum() == 1
    assert len(probes) == 1
