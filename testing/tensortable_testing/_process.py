"""A child process that can be killed and started again, and that never outlives its parent."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, Self

from tensortable_testing._ports import Port

_PATIENCE_SECONDS = 60
# The watchdog kills its process group when its input ends, which it does however the parent dies.
# A group that is orphaned with a stopped member gets SIGHUP, which must not end the watchdog first.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP; read line; kill -s KILL 0"]
# The parent's ends of the watchdogs' inputs.
_lifelines: set[IO[bytes]] = set()


class Process(ABC):
    """It is ready once constructed. In a forked child, nothing starts or ends it."""

    # What the program prints once it serves.
    _READY: str

    def __init__(self) -> None:
        self._parent = os.getpid()
        # A restart must find relative paths where the first start did.
        self._directory = Path.cwd()
        self._ports = ExitStack()
        self._running = ExitStack()

    @abstractmethod
    def _command(self) -> list[str]: ...

    def _options(self) -> dict[str, Any]:
        """More arguments for Popen."""
        return {}

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> None:
        """Serves again on the same address, and returns once it does. Fine while it is serving."""
        if os.getpid() == self._parent and self.process.poll() is not None:
            self.kill()
            self._launch()

    def kill(self) -> None:
        """Ends it with SIGKILL, as a crash would. Fine when it has ended."""
        if os.getpid() == self._parent:
            self._running.close()

    def stop(self) -> int:
        """Ends it with SIGTERM, and returns its exit status. Fine when it has ended."""
        if os.getpid() == self._parent:
            try:
                self.process.terminate()
                self.process.wait(_PATIENCE_SECONDS)
            finally:
                self.kill()
        return self.process.returncode

    def close(self) -> None:
        """Kills it, and gives up its port."""
        self.kill()
        self._ports.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _claim_port(self) -> int:
        return self._ports.enter_context(closing(Port())).number

    def _launch_or_close(self) -> None:
        try:
            self._launch()
        except BaseException:
            self.close()
            raise

    def _launch(self) -> None:
        with ExitStack() as stack:
            output = stack.enter_context(tempfile.TemporaryFile())
            # The new group also keeps Ctrl-C from the program, so that its users can finish first.
            watchdog = _run(stack, _WATCHDOG, stdin=subprocess.PIPE, bufsize=0, process_group=0)
            assert watchdog.stdin is not None
            _lifelines.add(watchdog.stdin)
            stack.callback(_lifelines.discard, watchdog.stdin)
            self.process = _run(
                stack,
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                process_group=watchdog.pid,
                **{"cwd": self._directory, **self._options()},
            )
            self._output = self._wait_until_ready(output.fileno())
            self._running = stack.pop_all()

    def _wait_until_ready(self, file: int) -> str:
        """Returns what the program has printed by then."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            status = self.process.poll()
            output = os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")
            if status is not None:
                raise RuntimeError(f"{self!r} exited with {status} as it started:\n{output}")
            if self._READY in output:
                return output
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self!r} did not start in {_PATIENCE_SECONDS} s:\n{output}")
            time.sleep(0.01)


def _run(stack: ExitStack, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a program, which the stack kills and waits for."""
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def _drop_lifelines() -> None:
    """A forked child that kept them would keep the programs alive after their parent."""
    while _lifelines:
        _lifelines.pop().close()


# pytest loads this module on Windows too.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)
