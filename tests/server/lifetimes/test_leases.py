"""Pins last as long as their client is heard from, and memory returns when they end."""

import os
import pickle
import signal
import sys
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tensortable_server import Server
from tests.support.processes import ServerProcess, needs_proc, start_function, wait_until
from tests.support.proxy import Proxy

LEASE_SECONDS = 2
SIZE = 128 * MIB


def matrix():
    return np.ones((SIZE // 1024, 1024), np.uint8)


def hold_pins(address):
    client = tt.connect(address)
    with client.create_embedding(None, matrix()), client.open_map("m").pin():
        print("holding", flush=True)
        sys.stdin.readline()


@needs_proc
def test_a_killed_client_loses_its_pins_and_the_memory_returns():
    with ServerProcess(lease_seconds=LEASE_SECONDS) as server, tt.connect(server.address) as client:
        shared = client.create_map("m")
        with start_function(hold_pins, server.address) as holder:
            assert holder.stdout.readline() == "holding\n"
            # A private resource cannot be pinned again, so only renewals keep it this long.
            time.sleep(1.5 * LEASE_SECONDS)
            assert shared.info().refcount == 2
            full = server.resident_bytes()
            holder.kill()
        wait_until(lambda: shared.info().refcount == 1, "the lease to run out")
        wait_until(lambda: server.resident_bytes() < full - 0.9 * SIZE, "the memory to return")


def test_a_pause_of_the_server_ends_no_lease():
    with ServerProcess(lease_seconds=LEASE_SECONDS) as server, tt.connect(server.address) as client:
        private = client.create_map()
        os.kill(server.pid, signal.SIGSTOP)
        time.sleep(1.5 * LEASE_SECONDS)
        os.kill(server.pid, signal.SIGCONT)
        time.sleep(LEASE_SECONDS / 2)
        assert private.size() == 0


def nothing(embedding):
    pass


def fail_a_call(embedding):
    with pytest.raises(tt.InvalidArgumentError):
        embedding.lookup([-1])


def time_out_a_call(embedding):
    with pytest.raises(tt.DeadlineExceededError):
        embedding.lookup(np.zeros(1 << 20, np.int32), timeout=0.05)


@needs_proc
def test_deleting_returns_the_memory_however_the_last_call_ended():
    with ServerProcess() as server, tt.connect(server.address) as client:
        for last_call in (nothing, fail_a_call, time_out_a_call):
            embedding = client.create_embedding("e", matrix())
            target = server.resident_bytes() - 0.75 * SIZE
            last_call(embedding)
            embedding.delete()
            wait_until(lambda target=target: server.resident_bytes() < target, last_call.__name__)


def test_a_client_that_was_cut_off_pins_again_what_is_left_and_is_told_of_the_rest():
    with (
        Server(lease_seconds=LEASE_SECONDS) as server,
        Proxy(server.address) as proxy,
        tt.connect(server.address) as direct,
        tt.connect(proxy.address) as client,
    ):
        named = direct.create_map("m")
        pinned, private = client.open_map("m").pin(), client.create_map()
        borrowed = pickle.loads(pickle.dumps(private))
        proxy.requests.drop()
        wait_until(lambda: named.info().refcount == 1, "the lease to run out")
        proxy.cut()
        wait_until(lambda: named.info().refcount == 2, "a new pin, with no call of the user's")
        named.delete()
        assert pinned.size() == 0
        for lost in (private, borrowed):
            with pytest.raises(tt.NotFoundError, match="lease was lost") as caught:
                lost.size()
            assert caught.value.reason == "LEASE_LOST"
