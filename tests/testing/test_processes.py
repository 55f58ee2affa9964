import contextlib
import os
import signal
import socket
import sys
import threading

import pytest

import tensortable as tt
from tensortable_testing import ServerProcess, _ports
from tests.support.processes import start_function, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_server_returns_with_its_data_from_any_thread_and_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "numpy.py").write_text("raise ImportError('a file of the project')")
    with ServerProcess(data_dir="data") as server, tt.connect(server.address) as client:
        words = client.create_embedding("words", [[1.5]])
        assert server.stop() == 0
        monkeypatch.chdir(tmp_path / "data")
        thread = threading.Thread(target=server.start)
        thread.start()
        thread.join()
        pid = server.pid
        server.start()
        assert (words.lookup([0]).tolist(), server.pid) == ([[1.5]], pid)
    assert server.process.returncode == -signal.SIGKILL


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(RuntimeError, match="unexpected keyword argument 'datadir'"):
        ServerProcess(datadir="data")


def test_a_port_is_not_given_out_twice_though_nothing_listens_on_it(monkeypatch):
    with contextlib.closing(_ports.Port()) as first:
        monkeypatch.setattr(_ports, "_PORTS", [first.number])
        with pytest.raises(OSError, match="no free port"):
            _ports.Port()
        socket.create_server(("127.0.0.1", first.number)).close()
    _ports.Port().close()


def start_and_fork():
    """One child leaves through the `with`, and the other lives until its input ends."""
    with ServerProcess() as server:
        if not os.fork():
            sys.exit()
        os.wait()
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        print(server.address.split(":")[1], flush=True)
        sys.stdin.read()


def test_a_server_outlives_a_forked_child_but_not_its_killed_parent():
    with start_function(start_and_fork) as parent:
        port = int(parent.stdout.readline())
        assert is_listening(port)
        parent.kill()
        wait_until(lambda: not is_listening(port), "the server to end")
