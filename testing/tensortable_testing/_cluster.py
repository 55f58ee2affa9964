"""An etcd, and nodes on it, in child processes."""

from __future__ import annotations

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from tensortable_testing._process import Process
from tensortable_testing._server import ServerProcess


class EtcdProcess(Process):
    """The etcd on the PATH, as one member on loopback. `flags` are more of etcd's own."""

    _READY = "ready to serve client requests"

    def __init__(self, folder: str | os.PathLike[str], *flags: str, scheme: str = "http") -> None:
        super().__init__()
        self.folder, self._flags = Path(folder).absolute(), flags
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self._peer_port = self._claim_port(), self._claim_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self._launch_or_close()

    def _settings(self) -> dict[str, str]:
        peer = f"http://127.0.0.1:{self._peer_port}"
        return {
            "name": "default",
            "data-dir": str(self.folder / "data"),
            "initial-cluster": f"default={peer}",
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), self.url),
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer),
        }

    def _command(self) -> list[str]:
        return ["etcd", *(f"--{name}={it}" for name, it in self._settings().items()), *self._flags]

    def _options(self) -> dict[str, Any]:
        # etcd refuses to start if a variable sets what a flag does.
        variables = {name: it for name, it in os.environ.items() if not name.startswith("ETCD_")}
        return {"stderr": subprocess.STDOUT, "env": variables}

    def __repr__(self) -> str:
        return f"<EtcdProcess at {self.url}>"


class LocalCluster:
    """An etcd and durable nodes, which keep their data in `folder`. `options` are for each node."""

    def __init__(self, folder: str | os.PathLike[str], nodes: int = 3, **options: Any) -> None:
        if nodes < 1:
            raise ValueError(f"a cluster needs at least one node; got {nodes}")
        with ExitStack() as stack:
            self.etcd = stack.enter_context(EtcdProcess(Path(folder, "etcd")))

            def start_node(number: int) -> ServerProcess:
                data_dir, cluster = Path(folder, f"node-{number}"), {"etcd": self.etcd.url}
                node = ServerProcess(data_dir=data_dir, cluster=cluster, **options)
                return stack.enter_context(node)

            with ThreadPoolExecutor(nodes) as pool:
                self.nodes = list(pool.map(start_node, range(nodes)))
            self._processes = stack.pop_all()
        self.address = ",".join(node.address for node in self.nodes)

    def start(self) -> None:
        """Starts whatever has been killed or stopped."""
        for process in (self.etcd, *self.nodes):
            process.start()

    def close(self) -> None:
        """Kills the nodes and etcd."""
        self._processes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCluster at {self.address}>"
