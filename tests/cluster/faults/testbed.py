"""Three nodes and three members of etcd as processes, with a proxy on each link of each node."""

import itertools
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

import tensortable as tt
from tensortable import admin
from tensortable_cli.cluster_report import Report
from tensortable_testing import EtcdProcess
from tensortable_testing._ports import Port
from tensortable_testing._process import Process
from tests.cluster.faults import node as program
from tests.support.processes import ROOT, command_to_call, wait_until
from tests.support.proxy import Proxy

COUNT = 3
CLIENTS, ETCD = "clients", "etcd"


class _Process(Process):
    """It has its address at once, and runs from the first `start`."""

    process = None

    def __init__(self, folder):
        super().__init__()
        self.folder, self.address = folder, f"127.0.0.1:{self._claim_port()}"

    def start(self):
        if self.process is None:
            self._launch()
        super().start()

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)
        yield
        self.process.send_signal(signal.SIGCONT)

    def __repr__(self):
        return self.folder.name


class Member(_Process):
    _READY = "ready to serve client requests"

    def __init__(self, folder, peer_urls):
        super().__init__(folder)
        self._peer_urls = peer_urls

    def _command(self):
        name, url = self.folder.name, f"http://{self.address}"
        settings = {
            "name": name,
            "data-dir": self.folder,
            "initial-cluster": ",".join(map("=".join, self._peer_urls.items())),
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), url),
            **dict.fromkeys(
                ("listen-peer-urls", "initial-advertise-peer-urls"), self._peer_urls[name]
            ),
        }
        return ["etcd", *(f"--{flag}={value}" for flag, value in settings.items())]

    _options = EtcdProcess._options


class Node(_Process):
    _READY = " is serving"

    def configure(self, cluster, routes, plants, log):
        self._arguments, self._log = (str(self.folder), cluster, routes, plants), log

    def _command(self):
        return command_to_call(program.serve, self.address, *self._arguments)

    def _options(self):
        return {"cwd": ROOT, "stderr": self._log}


class Testbed(ExitStack):
    """The nodes have default settings. `plants` are functions of node.py that each runs first."""

    __test__ = False

    def __init__(self, folder, plants=()):
        super().__init__()
        if not shutil.which("etcd"):
            pytest.skip("needs etcd on the PATH")
        try:
            self._build(folder, [plant.__name__ for plant in plants])
        except BaseException:
            self.close()
            raise

    def _build(self, folder, plants):
        enter = self.enter_context
        ports = {f"etcd-{number}": enter(closing(Port())).number for number in range(COUNT)}
        urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        self.members = [enter(Member(folder / name, urls)) for name in urls]
        self.nodes = [enter(Node(folder / f"node-{number}")) for number in range(COUNT)]
        # By who dials, and whom.
        self._links = {
            (source, target): enter(Proxy(target.address))
            for source, target in itertools.product([CLIENTS, *self.nodes], self.nodes)
            if source is not target
        }
        for node in self.nodes:
            link = self._links[node, ETCD] = enter(Proxy(self.members[0].address))
            etcd = ",".join(f"http://{link.forward(each.address)}" for each in self.members)
            cluster = {"etcd": etcd, "advertise": self.advertised(node)}
            routes = {self.advertised(it): self._links[node, it].address for it in self.peers(node)}
            node.configure(cluster, routes, plants, enter((folder / f"{node}.log").open("ab")))
        self.address = ",".join(map(self.advertised, self.nodes))
        self.start_all()
        self.client = enter(tt.connect(self.address))

    def start_all(self):
        """Starts whatever is not running. A member of etcd is ready only once another is."""
        with ThreadPoolExecutor(COUNT) as pool:
            for processes in (self.members, self.nodes):
                list(pool.map(_Process.start, processes))

    def advertised(self, node):
        return self._links[CLIENTS, node].address

    def peers(self, node):
        return [each for each in self.nodes if each is not node]

    @contextmanager
    def blocked(self, directions, *, loses):
        """Lets nothing go from the first of each pair to the second, whichever of them dialled.

        If not `loses`, what was sent meanwhile arrives afterwards.
        """
        links, valves = [], []
        for (dialler, dialled), link in self._links.items():
            ways = {link.requests: (dialler, dialled), link.replies: (dialled, dialler)}
            if shut := [valve for valve, way in ways.items() if way in directions]:
                links.append(link)
                valves += shut
        for valve in valves:
            valve.drop() if loses else valve.hold()
        yield
        for link in links if loses else ():
            link.cut()
        for valve in valves:
            valve.open()

    def report(self):
        return Report(admin.cluster_status(self.client))

    def primaries(self):
        """The node that leads each shard."""
        report, nodes = self.report(), {self.advertised(each): each for each in self.nodes}
        addresses = {each.id: each.address for each in report.nodes}
        return [nodes[addresses[shard.primary]] for shard in report.shards]

    def wait_until_whole(self):
        def is_whole():
            # Each look asks every node, so it is not repeated at once.
            time.sleep(0.2)
            reports.append(report := self.report())
            is_usable = not any(report.checkup_of(each).problem for each in report.nodes)
            return is_usable and all(it.state == "ok" and not it.moving_to for it in report.shards)

        reports = []
        try:
            wait_until(is_whole, "every replica to be in sync", timeout=90)
        except AssertionError as error:
            error.add_note(str(reports[-1].as_json()))
            raise
