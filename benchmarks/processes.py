"""Child processes, none of which outlives the benchmark."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

# Page faults can slow a large batch fivefold, by the luck of the allocator's state.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}

_ROOT = Path(__file__).resolve().parent.parent
_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1


class Process:
    def __init__(
        self, command: Sequence[str], log: Path, *, tuned: bool, keep: Sequence[int] = ()
    ) -> None:
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                cwd=_ROOT,
                env=_environment(tuned),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=keep,
                # Ctrl-C then reaches only the coordinator, which ends the rest in order.
                start_new_session=True,
                # Safe, as the coordinator runs no threads of its own and no gRPC.
                preexec_fn=_die_with_parent,  # noqa: PLW1509
            )

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def check_running(self) -> None:
        if not self.is_running:
            raise RuntimeError(f"{self._child.args!r} ended:\n{self.output()[-2000:]}")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self._child.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _environment(tuned: bool) -> dict[str, str]:
    # A proxy would capture even loopback calls.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MALLOC_", "TENSORTABLE_")) and not name.lower().endswith("_proxy")
    }
    # Users have bytecode. Without it, every start would be timed compiling its imports.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return inherited | (ALLOCATOR if tuned else {})


def _die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
