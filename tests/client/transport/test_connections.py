"""A client holds only the connections that it needs, and says when it can open none."""

import contextlib
import os
import random
import resource
import signal
import threading
from pathlib import Path

import pytest

import tensortable as tt
from tensortable._transport import pool
from tests.support.processes import needs_proc, run_function, wait_until

pytestmark = needs_proc


def sockets():
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(str(descriptor.readlink()))
    return sum(link.startswith("socket:") for link in links)


def interrupt_calls(address, container):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng, before = random.Random(0), sockets()
    with tt.connect(address, container=container) as client:
        table = client.open_table("t")
        for _ in range(40):
            with contextlib.suppress(KeyboardInterrupt):
                threading.Timer(rng.uniform(0, 0.01), os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    assert table.find([1]) == table.find_with_mask([1], 0)[0] == 10
        wait_until(lambda: sockets() <= before + 1, "the connections to close", 10)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_leaks_no_connection(server, container, table):
    assert run_function(interrupt_calls, server.address, container) == ("", "")


def go_idle(address, container):
    pool.IDLE_SECONDS, before = 0.5, sockets()
    with tt.connect(address, container=container) as client:
        table = client.open_table("t")
        for _ in range(2):
            for future in [client.batch().find(table, 1).submit() for _ in range(8)]:
                assert future.result() == [10]
            wait_until(lambda: sockets() == before, "the connections to close", 10)


def test_idle_connections_close(server, container, table):
    assert run_function(go_idle, server.address, container) == ("", "")


def run_out_of_files(address):
    with tt.connect(address) as first, tt.connect(address) as second:
        first.list_containers()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        with pytest.raises(tt.UnavailableError, match=r"this client.*EMFILE") as caught:
            second.list_containers(timeout=1)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        second.list_containers()
        print(caught.value.reason)


def test_a_client_without_descriptors_does_not_blame_the_server(server):
    assert run_function(run_out_of_files, server.address)[0] == "OUT_OF_FILES\n"
