"""The bars of loads, saves and mirrors."""

import io
import sys
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import _progress, files
from tests.support.processes import wait_until


class Terminal(io.StringIO):
    def isatty(self):
        return True


Cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.fixture
def screen(monkeypatch):
    """Makes standard error a stream of the given class."""
    monkeypatch.setenv("TERM", "xterm")

    def install(kind):
        monkeypatch.setattr(sys, "stderr", stream := kind())
        return stream

    return install


@pytest.fixture
def jobs(client, tmp_path):
    """Every call that takes `progress`, with the verb of its bar."""
    matrix = client.create_embedding("e", np.ones((20_000, 2)))
    trained, cache = matrix.copy(mutable=True), client.create_map("m")
    cache.insert(1, 1)
    (tmp_path / "v.txt").write_text("a\nb\n")
    trained.save(tmp_path / "c.safetensors", state=True)
    mirror = matrix.mirror(tmp_path / "first")
    client.create_embedding("e", np.zeros((5, 2)), replace=True)
    return [
        ("Saving e", lambda it: matrix.save(tmp_path / "e.npy", progress=it)),
        ("Saving m", lambda it: cache.save(tmp_path / "m.ttmap", progress=it)),
        ("Loading", lambda it: client.load_embedding(None, tmp_path / "e.npy", progress=it)),
        ("Loading v", lambda it: client.load_table("v", tmp_path / "v.txt", progress=it)),
        ("Loading", lambda it: client.load_map(None, tmp_path / "m.ttmap", progress=it)),
        ("Restoring", lambda it: trained.restore(tmp_path / "c.safetensors", progress=it)),
        ("Mirroring e", lambda it: matrix.mirror(tmp_path / "second", progress=it)),
        ("Mirroring e", lambda it: mirror.refresh(progress=it)),
    ]


def test_each_job_counts_towards_its_total(jobs):
    for title, job in jobs:
        job(counted := files.Progress())
        assert counted.done > counted.total / 2 > 0, title


def test_a_dataframe_counts_its_rows(client):
    frame = pytest.importorskip("pyarrow").table({"id": [1, 2, 3], "x": [1.0, 2.0, 3.0]})
    client.load_table(None, frame, progress=(counted := files.Progress()))
    assert counted == files.Progress(3, 3)


def test_a_bar_that_is_asked_for_gives_a_log_whole_lines(jobs, screen):
    for title, job in jobs:
        log = screen(io.StringIO)
        job(True)
        assert log.getvalue().splitlines()[-1].startswith(f"{title} [{'=' * 24}] 100%")
        assert "\r" not in log.getvalue()


@pytest.mark.parametrize(("kind", "ending"), [(Terminal, " \r"), (Cell, "\n")])
def test_long_work_gets_a_bar_where_someone_is_watching(screen, monkeypatch, kind, ending):
    monkeypatch.setattr(_progress, "LONG_SECONDS", 0.001)
    stream = screen(kind)
    with files.showing(None, "Loading", "\x1b") as counted:
        counted.done, counted.total = 1, 2
        wait_until(lambda: " 50%" in stream.getvalue())
    assert stream.getvalue().startswith("\rLoading '\\x1b'")
    assert stream.getvalue().endswith(ending)


@pytest.mark.parametrize(
    ("kind", "option", "long"), [(io.StringIO, None, 0), (Terminal, False, 0), (Terminal, None, 99)]
)
def test_a_pipe_a_refusal_and_short_work_get_none(jobs, screen, monkeypatch, kind, option, long):
    monkeypatch.setattr(_progress, "LONG_SECONDS", long)
    stream = screen(kind)
    for _, job in jobs:
        job(option)
    assert stream.getvalue() == ""


def test_a_failure_gives_the_line_back_and_leaves_no_thread(client, screen):
    terminal = screen(Terminal)
    for _ in range(2):
        with pytest.raises(tt.InvalidArgumentError, match="no such file"):
            client.load_table("t", "absent.txt", progress=True)
    assert (terminal.getvalue().count(" \r\rLoading t"), "100%" in terminal.getvalue()) == (
        1,
        False,
    )
    assert "tensortable-progress" not in {thread.name for thread in threading.enumerate()}


def test_another_value_is_refused(client):
    with pytest.raises(tt.InvalidArgumentError, match="progress must be True, False"):
        client.load_table("t", "absent.txt", progress="yes")
