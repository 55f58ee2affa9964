"""A command that is stopped, or finds a disk full, leaves nothing and blames the right thing."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.processes import PATIENCE
from tests.support.proxy import Proxy

FULL = Path("/dev/full")
needs_full = pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")


@pytest.mark.parametrize("command", [("export", "e", "e.npy"), ("backup", ".")], ids=str)
def test_sigterm_removes_unfinished_files(server, container, client, spawn, tmp_path, command):
    client.create_embedding("e", np.zeros((4096, 256)))
    with Proxy(server.address) as proxy:
        proxy.replies.hold(after=1 << 21)
        where = ("--address", proxy.address, "--container", container)
        process = spawn(*command[:-1], tmp_path / command[-1], *where)
        proxy.replies.wait_until_holding()
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=PATIENCE) == ("", "")
    assert process.returncode == 143
    assert not list(tmp_path.iterdir())


@needs_full
def test_a_full_disk_is_named_as_the_clients(cli, client):
    client.create_embedding("e", [[1.0]])
    assert "the client's disk is full" in cli("export", "e", str(FULL), "--format", "npy").err
    with FULL.open("wb") as output:
        command = [sys.executable, "-m", "tensortable_cli", "export", "e", "-", "--format", "npy"]
        done = subprocess.run(
            command, stdout=output, stderr=subprocess.PIPE, text=True, check=False
        )
    assert (done.returncode, done.stderr.split()[-1]) == (1, "[DISK_FULL]")


@needs_full
def test_a_full_temporary_directory_is_not_blamed_on_the_file(cli, client, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    client.create_table("t", key_dtype="str", value_dtype="str").insert(["a"], ["b"])
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: FULL.open("r+b"))
    error = cli("export", "t", str(tmp_path / "t.csv")).err
    assert "TMPDIR" in error
    assert "[DISK_FULL]" in error
    assert not list(tmp_path.iterdir())
