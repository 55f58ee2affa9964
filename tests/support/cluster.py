"""A real etcd, and nodes on it."""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tensortable_server import Cluster, Server
from tests.support.processes import PATIENCE, start_function, wait_until


def free_port():
    """Below those that the system hands out, so that nothing takes it before it is used again."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Etcd:
    """One member on loopback. `flags` are more of etcd's own."""

    def __init__(self, folder, *flags, scheme="http", uses_config_file=False):
        if not shutil.which("etcd"):
            pytest.skip("needs etcd on the PATH")
        self.folder, self._flags, self._uses_config_file = folder, flags, uses_config_file
        self.port, self._peer_port = free_port(), free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        peer = f"http://127.0.0.1:{self._peer_port}"
        settings = {
            "name": "default",
            "data-dir": str(self.folder / "data"),
            "initial-cluster": f"default={peer}",
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), self.url),
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer),
        }
        command = ["etcd", *(f"--{name}={it}" for name, it in settings.items()), *self._flags]
        self.folder.mkdir(exist_ok=True)
        if self._uses_config_file:
            (self.folder / "config").write_text(json.dumps(settings))
            command = ["etcd", "--config-file", self.folder / "config"]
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

    def __init__(self, url, count=3, folder=None, *, cluster=None, **options):
        self.url, self._folder, self._options = url, folder, options
        self._cluster = cluster or {}
        self.servers = []
        for _ in range(count):
            self.add()
        self.address = self.servers[0].address

    def add(self):
        data_dir = self._folder and self._folder / f"node-{len(self.servers)}"
        address, cluster = f"127.0.0.1:{free_port()}", Cluster(etcd=self.url, **self._cluster)
        server = Server(address, data_dir=data_dir, cluster=cluster, **self._options)
        self.servers.append(server)
        return server

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.stop()


class Balancer(grpc.GenericRpcHandler):
    """A gRPC proxy that sends each call to the next node. It knows nothing of TensorTable."""

    def __init__(self, servers):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self._channels = [grpc.insecure_channel(each.address, options) for each in servers]
        self._turns, self._threads = itertools.cycle(self._channels), ThreadPoolExecutor(16)
        self._server = grpc.server(self._threads, [self], options=options)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        def relay(requests, context):
            call = next(self._turns).stream_stream(details.method)(
                requests, metadata=details.invocation_metadata
            )
            context.add_callback(call.cancel)
            try:
                yield from call
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata() or ())
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()
        self._threads.shutdown()
        for channel in self._channels:
            channel.close()


def serve_as_a_node(address, options, cluster):
    """Until a line, or the end, of its input, so it never outlives the tests."""
    with Server(address, cluster=Cluster(**cluster), **options) as server:
        print(server.address, flush=True)
        sys.stdin.readline()


class NodeProcess:
    """A node in a child process. `options` are Server's, and `cluster` is more of Cluster's."""

    def __init__(self, url, data_dir, *, cluster=None, serve=serve_as_a_node, **options):
        self.address, self.data_dir, self.serve = f"127.0.0.1:{free_port()}", data_dir, serve
        settings = [{"data_dir": data_dir, **options}, {"etcd": url, **(cluster or {})}]
        self._settings = json.loads(json.dumps(settings, default=os.fspath))
        self.launch()

    def launch(self):
        self.process = start_function(self.serve, self.address, *self._settings)

    def wait_until_ready(self):
        address = self.process.stdout.readline().strip()
        assert address, "the node did not start; its error is on stderr"
        self.address = address
        return self

    def start(self):
        """After `kill` or `stop`, serves again on the same address."""
        self.launch()
        self.wait_until_ready()

    def kill(self):
        """SIGKILL. Fine when it has already ended."""
        with self.process:
            self.process.kill()

    def stop(self):
        try:
            self.process.communicate("\n", timeout=PATIENCE)
        finally:
            self.kill()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        # Its other threads go on serving until one of them has taken the signal.
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


class NodeProcesses:
    """As `Nodes`, but each of `servers` is a `NodeProcess`."""

    def __init__(self, url, count, folder, **options):
        self.url, self._folder, self._options = url, folder, options
        self.servers = []
        try:
            for server in [self._launch() for _ in range(count)]:
                server.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        self.address = ",".join(server.address for server in self.servers)

    def _launch(self):
        data_dir = self._folder / f"node-{len(self.servers)}"
        self.servers.append(NodeProcess(self.url, data_dir, **self._options))
        return self.servers[-1]

    def add(self):
        return self._launch().wait_until_ready()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.kill()
