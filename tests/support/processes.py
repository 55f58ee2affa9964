"""Child processes for tests: a server that can be killed, and a fresh interpreter."""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tensortable_testing

PATIENCE = 30.0

needs_proc = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")

ROOT = Path(__file__).parents[2]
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


class ServerProcess(tensortable_testing.ServerProcess):
    def resident_bytes(self):
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


def command_to_call(function, *arguments):
    """The command that calls a test module's top-level function in a fresh interpreter."""
    where = (inspect.getfile(function), function.__name__)
    return [sys.executable, "-c", _CALL, *where, json.dumps(arguments)]


def start_function(function, *arguments, **popen_options):
    """Runs `command_to_call`, with piped text streams."""
    command, pipe = command_to_call(function, *arguments), subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, **popen_options)


def run_function(function, *arguments, timeout=2 * PATIENCE):
    """`start_function`, waited for. It must succeed. Returns its stdout and its stderr."""
    with start_function(function, *arguments, stderr=subprocess.PIPE) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{errors}"
    return output, errors
