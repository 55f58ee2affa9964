"""Clients and handles survive fork. Each scenario runs in a process with no server in it."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import tensortable as tt
from tensortable._transport import forks
from tensortable_server import Server
from tests.support.processes import PATIENCE, run_function

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def in_child(action):
    """Forks. The child runs the action and leaves as a program does, through its exit handlers."""
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
        return
    signal.alarm(int(PATIENCE))
    action()
    sys.exit()


def both_sides_go_on(client, table):
    in_child(lambda: table.insert([3], table.find([1]) + 20))
    assert table.find(3) == 30


def each_fork_closes_the_last_connection(client, table):
    for _ in range(20):
        assert table.find(1) == 10
        in_child(lambda: os._exit(int(table.find(1) != 10)))


def a_child_forks_again(client, table):
    def child():
        table.insert([3], [30])
        in_child(lambda: table.insert([4], table.find([3]) + 10))

    in_child(child)
    assert table.find(4) == 40


def a_child_that_makes_no_call_exits(client, table):
    in_child(lambda: None)
    assert table.find(1) == 10


def write_ids_are_fresh_in_each_child(client, table):
    table.insert([3], [30])
    in_child(lambda: table.insert([4], [40]))
    in_child(lambda: table.insert([5], [50]))
    table.insert([6], [60])
    assert table.size() == 6


def a_child_only_borrows_pins(client, table):
    closed, kept = table.pin(), table.pin()

    def child():
        own = kept.pin()
        closed.close()
        assert own.info().refcount == 4
        client.close()

    in_child(child)
    assert closed.info().refcount == kept.info().refcount == 3


def other_threads_are_in_calls(client, table):
    stop = threading.Event()

    def read():
        while not stop.is_set():
            assert (table.find(np.ones(20_000, np.int64)) == 10).all()

    # Not a pool's threads, which the child would try to join as it exits.
    readers = [threading.Thread(target=read, daemon=True) for _ in range(2)]
    for reader in readers:
        reader.start()
    for key in range(3, 9):
        in_child(lambda key=key: table.insert([key], table.find([2])))
    assert all(reader.is_alive() for reader in readers)
    stop.set()
    for reader in readers:
        reader.join()
    assert table.size() == 8


def a_scan_is_open(client, table):
    keys = np.arange(500_000)
    table.assign(keys, keys)
    batches = table.scan(1000)
    next(batches)
    # Time for gRPC's thread to settle into waiting inside its core.
    time.sleep(0.3)

    def child():
        assert table.find(7) == 7
        with pytest.raises(tt.FailedPreconditionError, match="forked child"):
            list(batches)

    in_child(child)
    assert sum(len(batch) for batch, _ in batches) == len(keys) - 1000


def pool_workers_get_pickled_handles(client, table):
    with table.pin() as pinned, multiprocessing.get_context("fork").Pool(2) as pool:
        table.delete()
        assert pool.map_async(pinned.find, [1, 2] * 4).get(PATIENCE) == [10, 20] * 4


SCENARIOS = [
    both_sides_go_on,
    each_fork_closes_the_last_connection,
    a_child_forks_again,
    a_child_that_makes_no_call_exits,
    write_ids_are_fresh_in_each_child,
    a_child_only_borrows_pins,
    other_threads_are_in_calls,
    a_scan_is_open,
    pool_workers_get_pickled_handles,
]


def play(name, address, container):
    client = tt.connect(address, container=container)
    globals()[name](client, client.open_table("t"))
    print("done")


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_across_a_fork(server, container, table, name):
    output, errors = run_function(play, name, server.address, container)
    assert output == "done\n"
    assert "Traceback" not in errors
    # gRPC says this whenever it forks unprepared, though the child crashes only at times.
    assert "skipping fork() handlers" not in errors
    assert "RuntimeWarning" not in errors


def print_a_child_s_warning(client):
    if not (pid := os.fork()):
        # As an error, so that the child never makes the call that it is warned of.
        warnings.simplefilter("error", RuntimeWarning)
        try:
            client.list_containers()
        except RuntimeWarning as warning:
            print(warning, flush=True)
        os._exit(0)
    os.waitpid(pid, 0)


def fork_beside_a_server():
    with Server() as server, tt.connect(server.address) as client:
        print_a_child_s_warning(client)
        assert client.list_containers() == []


def test_a_child_is_warned_when_its_parent_hosts_a_server():
    output, _ = run_function(fork_beside_a_server)
    assert "has run a tensortable_server.Server" in output


def fork_during_a_stuck_call():
    forks._LONGEST_WAIT = 0.01
    # A thread that never leaves the gate stands for the call. With one that is really inside gRPC,
    # the child sometimes crashes before it can be warned.
    stuck = threading.Thread(target=forks.gate.__enter__)
    stuck.start()
    stuck.join()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        print_a_child_s_warning(tt.connect(f"127.0.0.1:{silent.getsockname()[1]}"))


def test_a_child_is_warned_when_the_fork_could_not_wait_for_a_call():
    output, _ = run_function(fork_during_a_stuck_call)
    assert "had been in a call" in output
