"""Clients are shared by threads, survive interrupts, and leave nothing running."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tests.support.processes import needs_proc, run_function, wait_until
from tests.support.proxy import dead_address


def test_threads_that_share_a_handle_each_get_their_own_answers(table):
    def work(rank):
        keys = np.arange(50) + 100 * (rank + 1)
        for step in range(20):
            with table.pin() as pinned:
                pinned.insert(keys, keys + step)
            assert np.array_equal(table.find(keys), keys + step)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (table.size(), table.info().refcount) == (2 + 8 * 50, 1)


def test_a_closed_client_refuses_calls(server):
    with tt.connect(server.address) as client:
        client.close()
    with pytest.raises(tt.FailedPreconditionError, match="closed") as caught:
        client.list_resources()
    assert caught.value.reason == "CLIENT_CLOSED"


def test_closing_ends_a_call_that_waits_for_its_answer(proxy, distant, table, background):
    handle = distant.open_table("t")
    proxy.replies.hold()
    finding = background(handle.find, 1, timeout=3600)
    wait_until(lambda: table.info().hits)
    distant.close()
    assert finding.exception(30).reason == "CLIENT_CLOSED"


def test_closing_ends_a_call_that_waits_for_a_server(background):
    with dead_address() as address, tt.connect(address, timeout=None) as client:
        listing = background(client.list_resources)
        with pytest.raises(tt.UnavailableError):
            client.list_resources(timeout=0.1)
    assert listing.exception(30).reason == "CLIENT_CLOSED"


def test_an_interrupted_call_leaves_the_client_usable(proxy, distant, table, background):
    def interrupt():
        wait_until(lambda: table.info().hits)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handle = distant.open_table("t")
    proxy.replies.hold()
    # A shell starts its background jobs with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        background(interrupt)
        with pytest.raises(KeyboardInterrupt):
            handle.find(1)
    finally:
        signal.signal(signal.SIGINT, previous)
    proxy.replies.open()
    assert handle.find(2) == 20


def open_sockets():
    count = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += os.fspath(descriptor.readlink()).startswith("socket:")
    return count


def use_clients(address, container, closes):
    def use():
        client = tt.connect(address, container=container)
        pinned = client.open_table("t").pin()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(pinned.find, [1] * 16))
        with pytest.raises(tt.NotFoundError):
            pinned.find(9)
        if closes:
            client.close()
            return client, pinned
        return None

    def threads():
        # One watchdog serves the whole process.
        return {thread.name for thread in threading.enumerate()} - {"tensortable-watchdog"}

    before = open_sockets()
    kept = [use() for _ in range(5)]
    wait_until(lambda: threads() == {"MainThread"}, "the threads to end")
    wait_until(lambda: open_sockets() == before, "the sockets to close")
    print(len(kept))


@needs_proc
@pytest.mark.parametrize("closes", [True, False], ids=["closed", "dropped"])
def test_a_client_leaves_no_threads_or_sockets(server, container, table, closes):
    assert run_function(use_clients, server.address, container, closes) == ("5\n", "")
