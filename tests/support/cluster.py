"""A real etcd, and nodes on it."""

import itertools
import json
import os
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest

from tensortable_server import Cluster, Server
from tensortable_testing import EtcdProcess, ServerProcess, _serve
from tensortable_testing._ports import Port
from tests.support.processes import ROOT, command_to_call


def free_port():
    """Below those that the system hands out, so that nothing takes it before it is used again."""
    with closing(Port()) as port:
        return port.number


class Etcd(EtcdProcess):
    """It skips the test where etcd is not installed."""

    def __init__(self, folder, *flags, scheme="http", uses_config_file=False):
        if not shutil.which("etcd"):
            pytest.skip("needs etcd on the PATH")
        self._uses_config_file = uses_config_file
        super().__init__(folder, *flags, scheme=scheme)

    def _command(self):
        if not self._uses_config_file:
            return super()._command()
        (self.folder / "config").write_text(json.dumps(self._settings()))
        return ["etcd", "--config-file", self.folder / "config"]

    def new_cluster_url(self):
        """Of a prefix that no other cluster has."""
        return f"{self.url}/{uuid.uuid4().hex}"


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
    _serve.serve(address, cluster, **options)


class NodeProcess(ServerProcess):
    """`options` are Server's, and `cluster` is more of Cluster's. The child calls `serve`."""

    def __init__(self, url, data_dir, *, cluster=None, serve=serve_as_a_node, **options):
        self.data_dir, self.serve = data_dir, serve
        super().__init__(data_dir=data_dir, cluster={"etcd": url, **(cluster or {})}, **options)

    def _command(self):
        options = json.loads(self._settings)
        cluster = options.pop("cluster")
        return command_to_call(self.serve, self.address, options, cluster)

    def _options(self):
        return {"cwd": ROOT}

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        # Its other threads go on serving until one of them has taken the signal.
        os.waitpid(self.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class NodeProcesses(ExitStack):
    """As `Nodes`, but each of `servers` is a `NodeProcess`."""

    def __init__(self, url, count, folder, **options):
        super().__init__()
        self.url, self._folder, self._options = url, folder, options
        try:
            with ThreadPoolExecutor(count) as pool:
                self.servers = list(pool.map(self._start, range(count)))
        except BaseException:
            self.close()
            raise
        self.address = ",".join(server.address for server in self.servers)

    def _start(self, number):
        data_dir = self._folder / f"node-{number}"
        return self.enter_context(NodeProcess(self.url, data_dir, **self._options))

    def add(self):
        self.servers.append(self._start(len(self.servers)))
        return self.servers[-1]
