"""A real etcd, and nodes on it."""

import shutil
import socket
import subprocess
import uuid

import pytest

from tensortable_server import Cluster, Server
from tests.support.processes import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Etcd:
    """One member on loopback. `flags` are more of etcd's own."""

    def __init__(self, folder, *flags, scheme="http"):
        if not shutil.which("etcd"):
            pytest.skip("needs etcd on the PATH")
        self.folder, self._flags = folder, flags
        self.port, self._peer_port = free_port(), free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        peer = f"http://127.0.0.1:{self._peer_port}"
        command = [
            *("etcd", "--data-dir", self.folder / "data", "--initial-cluster", f"default={peer}"),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *self._flags,
        ]
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._is_ready, "etcd to start")

    def _is_ready(self):
        log = (self.folder / "log").read_text()
        assert self.process.poll() is None, log
        return "ready to serve client requests" in log

    def new_cluster_url(self):
        """Of a prefix that no other cluster has."""
        return f"{self.url}/{uuid.uuid4().hex}"

    def kill(self):
        with self.process:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


class Nodes:
    """Nodes in this process, each with a data directory if there is a `folder`."""

    def __init__(self, url, count=3, folder=None, **options):
        self.url, self._folder, self._options = url, folder, options
        self.servers = []
        for _ in range(count):
            self.add()
        self.address = self.servers[0].address

    def add(self):
        data_dir = self._folder and self._folder / f"node-{len(self.servers)}"
        server = Server(data_dir=data_dir, cluster=Cluster(etcd=self.url), **self._options)
        self.servers.append(server)
        return server

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.stop()
