"""Runs `tensortable serve` in a process of its own, for the examples."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def server_process() -> Iterator[str]:
    """The address of a new server on a free port, which stops when the block ends."""
    command = ["-m", "tensortable_cli", "serve", "--in-memory", "--listen", "127.0.0.1:0"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            for line in server.stderr:
                if "listening on " in line:
                    yield line.split()[-1]
                    return
                sys.stderr.write(line)
            raise RuntimeError("the server did not start")
        finally:
            server.terminate()
            _, log = server.communicate()
            if server.returncode:
                sys.stderr.write(log)
