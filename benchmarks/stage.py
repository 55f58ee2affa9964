"""A set of servers and clients, each started when first needed and all ended together."""

from __future__ import annotations

import itertools
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.datasets import Dataset
from benchmarks.processes import Process, free_port
from benchmarks.roster import BY_ROW_NUMBER, CONTENDERS, OURS, valkey_program
from benchmarks.worker import Worker

_PYTHON_SERVERS = {
    "tensorflow": "parameter_server:TensorFlowServer",
    "flight": "flight:FlightServer",
    "stream": "bare_stream:StreamServer",
    "socket": "bare_socket:SocketServer",
}
_START_SECONDS = 300
# As between two machines. Without it, clients on the same host would take a unix socket.
DIRECT_OVER_TCP = ["--direct-listen", "127.0.0.1:0"]


@dataclass(frozen=True)
class Server:
    address: str
    process: Process
    worker: Worker | None = None


class Stage(ExitStack):
    def __init__(self, scratch: Path, *, durable: bool = False) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch))).resolve()
        self.data_dir = self.folder / "data"
        self._durable = durable
        self._logs = (self.folder / f"{number}.log" for number in itertools.count())
        self._servers: dict[str, Server] = {}
        self._clients: dict[str, Worker] = {}
        self._loaded: set[tuple[str, Dataset]] = set()

    def server(self, name: str) -> Server:
        contender = CONTENDERS[name]
        kind = contender.server
        if kind not in self._servers:
            if kind in _PYTHON_SERVERS:
                worker = self.start_worker(f"the {kind} server", _PYTHON_SERVERS[kind], tuned=True)
                self._servers[kind] = Server(worker.call("listen"), worker.process, worker)
            elif kind == "valkey":
                self._servers[kind] = self._start_valkey()
            else:
                self._servers[kind] = self._start_ours(kind == "unix", tuned=contender.tuned)
        return self._servers[kind]

    def kill_server(self, name: str) -> None:
        """With SIGKILL. The next server() starts it again."""
        self._servers.pop(CONTENDERS[name].server).process.kill()

    def client(self, name: str) -> Worker:
        if name not in self._clients:
            [self._clients[name]] = self.new_clients(name, 1)
        return self._clients[name]

    def new_clients(self, name: str, count: int, factory: str | None = None) -> list[Worker]:
        contender = CONTENDERS[name]
        workers = [
            self.start_worker(contender.label, factory or contender.client, tuned=contender.tuned)
            for _ in range(count)
        ]
        for worker in workers:
            worker.call("connect", self.server(name).address, self.folder)
        return workers

    def new_writer(self) -> Worker:
        return self.new_clients(OURS, 1, "ours:Writer")[0]

    def load(self, name: str, dataset: Dataset) -> None:
        if (CONTENDERS[name].server, dataset) not in self._loaded:
            loader = self.server(name).worker if name in BY_ROW_NUMBER else self.client(name)
            assert loader is not None
            loader.call("load", dataset)
            self.note_loaded(name, dataset)

    def note_loaded(self, name: str, dataset: Dataset) -> None:
        self._loaded.add((CONTENDERS[name].server, dataset))

    def start_worker(
        self, label: str, factory: str, *, tuned: bool, python: str = sys.executable
    ) -> Worker:
        worker = Worker(
            label, f"benchmarks.contenders.{factory}", next(self._logs), tuned=tuned, python=python
        )
        self.callback(worker.close)
        return worker

    def _start_ours(self, is_unix: bool, *, tuned: bool) -> Server:
        command = [sys.executable, "-m", "tensortable_cli", "serve", "--listen", "127.0.0.1:0"]
        command += ["--data-dir", str(self.data_dir)] if self._durable else ["--in-memory"]
        command += [] if is_unix else DIRECT_OVER_TCP
        process, ready = self.start(command, r"listening on (\S+)\n", tuned=tuned)
        return Server(ready[1], process)

    def _start_valkey(self) -> Server:
        port = free_port()
        command = [str(valkey_program()), "--bind", "127.0.0.1", "--port", str(port)]
        command += ["--dir", str(self.folder), "--save", ""]
        if self._durable:
            command += ["--appendonly", "yes", "--appendfsync", "always"]
            # It is spared the rewriting of its log, although we take our snapshots.
            command += ["--auto-aof-rewrite-percentage", "0"]
        process, _ = self.start(command, "Ready to accept connections", tuned=True)
        return Server(f"127.0.0.1:{port}", process)

    def start(
        self, command: list[str], ready: str, *, tuned: bool
    ) -> tuple[Process, re.Match[str]]:
        process = Process(command, next(self._logs), tuned=tuned)
        self.callback(process.kill)
        deadline = time.monotonic() + _START_SECONDS
        while not (match := re.search(ready, process.output())):
            process.check_running()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{command} did not start")
            time.sleep(0.01)
        return process, match
