"""Runs `tensortable serve` in a process of its own, for the examples."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class ServerProcess:
    """A server on a free port. It keeps its data in memory, unless given a folder."""

    def __init__(self, data_dir: Path | None = None) -> None:
        self.address = "127.0.0.1:0"
        self._storage = ["--data-dir", str(data_dir)] if data_dir else ["--in-memory"]
        self.start()

    def start(self) -> None:
        """After `kill`, it serves on the same address again."""
        command = ["-m", "tensortable_cli", "serve", "--listen", self.address, *self._storage]
        self._process = subprocess.Popen(
            [sys.executable, *command], stderr=subprocess.PIPE, text=True
        )
        assert self._process.stderr is not None
        log = ""
        try:
            for line in self._process.stderr:
                if "listening on " in line:
                    self.address = line.split()[-1]
                    return
                log += line
            raise RuntimeError(f"the server did not start:\n{log}")
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        """With SIGKILL, which gives it no chance to tidy up."""
        with self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.terminate()
            _, log = self._process.communicate()
            if self._process.returncode:
                sys.stderr.write(log)


@contextmanager
def server_process() -> Iterator[str]:
    """The address of a new server, which stops when the block ends."""
    server = ServerProcess()
    try:
        yield server.address
    finally:
        server.close()
