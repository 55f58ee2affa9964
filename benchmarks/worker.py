"""An object in a process of its own, whose methods the coordinator calls."""

from __future__ import annotations

import pkgutil
import sys
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.processes import Process
from benchmarks.tasks import WrongAnswerError

_PATIENCE_SECONDS = 900


class Worker:
    def __init__(
        self, label: str, factory: str, log: Path, *, tuned: bool, python: str = sys.executable
    ) -> None:
        """`factory` is "module:Class", so that the coordinator need not import it."""
        self._label = label
        self._pipe, theirs = Pipe()
        with theirs:
            command = [python, "-m", __name__, factory, str(theirs.fileno())]
            self.process = Process(command, log, tuned=tuned, keep=[theirs.fileno()])

    def call(self, method: str, *arguments: object) -> Any:
        self.begin(method, *arguments)
        return self.result()

    def begin(self, method: str, *arguments: object) -> None:
        self._pipe.send((method, arguments))

    def is_done(self, wait_seconds: float) -> bool:
        return self._pipe.poll(wait_seconds)

    def result(self) -> Any:
        if not self.is_done(_PATIENCE_SECONDS):
            raise TimeoutError(f"{self._label} does not answer")
        try:
            error, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"{self._label} ended:\n{self.process.output()[-2000:]}") from None
        if error:
            raise error(f"{self._label}: {value}")
        return value

    def close(self) -> None:
        self.process.kill()
        self._pipe.close()


def _obey(target: object, pipe: Connection[Any, Any]) -> None:
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((None, getattr(target, method)(*arguments)))
        except WrongAnswerError as error:
            pipe.send((WrongAnswerError, str(error)))
        except Exception:
            pipe.send((RuntimeError, traceback.format_exc()))


if __name__ == "__main__":
    _obey(pkgutil.resolve_name(sys.argv[1])(), Connection(int(sys.argv[2])))
