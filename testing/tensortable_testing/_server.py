"""A server in a child process."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from typing import Any

from tensortable_testing._process import Process


class ServerProcess(Process):
    """A server that can be killed. It takes the arguments of `tensortable_server.Server`.

    The address defaults to a loopback port that stays free for a restart. Without a `data_dir`, it
    keeps its data in memory. Its warnings and errors go to this process's stderr.
    """

    _READY = " is serving\n"

    def __init__(self, address: str | None = None, **options: Any) -> None:
        super().__init__()
        self._settings = json.dumps(options, default=_as_json)
        self.address = address or f"127.0.0.1:{self._claim_port()}"
        self._launch_or_close()
        self.address = self._output.partition(self._READY)[0].splitlines()[-1]

    def _command(self) -> list[str]:
        # -P keeps the files of the user's project from hiding modules of the same names.
        program = [sys.executable, "-P", "-m", "tensortable_testing._serve"]
        return [*program, self.address, self._settings]

    def __repr__(self) -> str:
        return f"<ServerProcess at {self.address}>"


def _as_json(option: Any) -> Any:
    """A `Cluster` or a path, in a form that JSON has."""
    return vars(option) if dataclasses.is_dataclass(option) else os.fspath(option)
