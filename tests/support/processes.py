"""Child processes for tests: a server that can be killed, and a fresh interpreter."""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

PATIENCE = 30.0

needs_proc = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")

_ROOT = Path(__file__).parents[2]
# It serves until a line, or the end, of its input, so it never outlives the tests.
_SERVE = """
import json, sys
from tensortable_server import Server
with Server(sys.argv[1], **json.loads(sys.argv[2])) as server:
    print(server.address, flush=True)
    sys.stdin.readline()
"""
_CALL = (
    "import json, runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*json.loads(sys.argv[3]))"
)


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls until `condition()` is true, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what}"
        time.sleep(0.01)
    return value


class ServerProcess:
    """A server in a child process. `options` are Server's keyword arguments, as JSON or paths."""

    def __init__(self, address="127.0.0.1:0", **options):
        self.address = address
        self._options = json.dumps(options, default=os.fspath)
        self.start()

    def start(self):
        """After `kill` or `stop`, serves again on the same address."""
        self._process = _python("-c", _SERVE, self.address, self._options)
        self.pid = self._process.pid
        address = self._process.stdout.readline().strip()
        if not address:
            self.kill()
            raise RuntimeError("the server did not start; its error is on stderr")
        self.address = address

    def resident_bytes(self):
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def kill(self):
        """SIGKILL. Fine when it has already ended."""
        with self._process:
            self._process.kill()

    def stop(self):
        """Stops it cleanly, and returns its exit status. Fine when it has already ended."""
        try:
            if self._process.poll() is None:
                self._process.communicate("\n", timeout=PATIENCE)
        finally:
            self.kill()
        return self._process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def start_function(function, *arguments, **popen_options):
    """Calls a test module's top-level function in a fresh interpreter, with piped text streams."""
    where = (inspect.getfile(function), function.__name__)
    return _python("-c", _CALL, *where, json.dumps(arguments), **popen_options)


def run_function(function, *arguments, timeout=2 * PATIENCE):
    """`start_function`, waited for. It must succeed. Returns its stdout and its stderr."""
    with start_function(function, *arguments, stderr=subprocess.PIPE) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{errors}"
    return output, errors


def _python(*arguments, **options):
    pipe = subprocess.PIPE
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=_ROOT, **options)
