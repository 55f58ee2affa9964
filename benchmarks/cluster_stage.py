"""A stage whose server is several nodes on an etcd, or a lone server to compare them with."""

from __future__ import annotations

import ctypes
import http.client
import re
import shutil
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks import stored_files
from benchmarks.processes import Process, free_port
from benchmarks.stage import DIRECT_OVER_TCP, Server, Stage

_LIBC = ctypes.CDLL(None)


def lacking() -> list[str]:
    libraries = [] if find_spec("prometheus_client") else ["prometheus_client"]
    return libraries if shutil.which("etcd") else ["etcd", *libraries]


class ClusterStage(Stage):
    def __init__(
        self, scratch: Path, nodes: int | None, *, durable: bool = False, replicas: int = 1
    ) -> None:
        """With None for `nodes`, it has a lone server."""
        super().__init__(scratch, durable=durable)
        self.shards = nodes or 1
        self._is_alone, self._replicas = nodes is None, replicas
        self._nodes: list[Server] = []
        self._metrics_ports: list[int] = []
        self._data_dirs = [self.folder / f"node-{number}" for number in range(self.shards)]

    def server(self, name: str) -> Server:
        """The first node, through which a client finds the others."""
        if not self._nodes:
            joining = [] if self._is_alone else ["--etcd", self._start_etcd()]
            joining += ["--default-replicas", str(self._replicas)]
            self._nodes = [self._start_node(data_dir, joining) for data_dir in self._data_dirs]
        return self._nodes[0]

    def settle(self) -> None:
        """Waits for the snapshots that the writes so far have brought about."""
        for data_dir in self._data_dirs:
            if stored_files.is_taking_snapshot(data_dir):
                stored_files.wait_for_snapshots(data_dir)

    def cpu_seconds(self) -> float:
        """Of all the nodes, since they started."""
        return sum(_cpu_seconds(node.process) for node in self._nodes)

    def rows_of_each_node(self) -> list[int]:
        return [_rows(port) for port in self._metrics_ports]

    def _start_etcd(self) -> str:
        url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = ["etcd", "--data-dir", str(self.folder / "etcd")]
        command += ["--listen-client-urls", url, "--advertise-client-urls", url]
        command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        command += ["--initial-cluster", f"default={peer}"]
        self.start(command, "ready to serve client requests", tuned=False)
        return url

    def _start_node(self, data_dir: Path, joining: list[str]) -> Server:
        command = [sys.executable, "-m", "tensortable_cli", "serve", *joining, *DIRECT_OVER_TCP]
        command += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        command += ["--data-dir", str(data_dir)] if self._durable else ["--in-memory"]
        ready = r"(?s):(\d+)/metrics.*listening on (\S+)\n"
        process, match = self.start(command, ready, tuned=True)
        self._metrics_ports.append(int(match[1]))
        return Server(match[2], process)


def _cpu_seconds(process: Process) -> float:
    """/proc counts in hundredths of a second, which is too coarse for a round."""
    clock = ctypes.c_int()
    if error := _LIBC.clock_getcpuclockid(process._child.pid, ctypes.byref(clock)):
        raise OSError(error, "cannot read a node's CPU time")
    return time.clock_gettime(clock.value)


def _rows(metrics_port: int) -> int:
    with closing(http.client.HTTPConnection("127.0.0.1", metrics_port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        metrics = connection.getresponse().read().decode()
    counts = re.findall(r"(?m)^tensortable_resource_rows\{.*\} (\S+)$", metrics)
    return sum(int(float(count)) for count in counts)
