"""Ways to fill a server, to occupy it, and to see what it is holding."""

import queue
from contextlib import contextmanager

import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

import tensortable as tt
from tensortable_core.proto.tunnel_pb2 import Frame
from tests.support.plain import RPCS, Stubs, path_of, serialized
from tests.support.processes import PATIENCE, wait_until

# A row of this many float32 takes 1 KiB.
WIDTH = 256


def budget_of(server):
    return server._service._budget


def calls_in_flight(server):
    return server._service._dispatcher.in_flight


def wait_until_holding(server, kept=0):
    """Until no call is left, and exactly `kept` bytes are counted."""
    budget = budget_of(server)
    wait_until(
        lambda: (budget.kept, budget.in_transit, calls_in_flight(server)) == (kept, 0, 0),
        "the server to give its memory back",
    )


def rows_for(keys):
    return np.repeat(np.asarray(keys, np.float32)[:, None], WIDTH, axis=1)


def wide_table(client, name="t", **options):
    return client.create_table(
        name, key_dtype="int64", value_dtype="float32", value_shape=(WIDTH,), **options
    )


def fill(write, most=2000):
    """Calls write(0), write(1) and so on until memory runs out. Returns how many succeeded."""
    for step in range(most):
        try:
            write(step)
        except tt.ResourceExhaustedError as error:
            if error.reason != "MEMORY_LIMIT":
                raise
            return step
    pytest.fail("the memory limit was never reached")


def fill_table(table, batch=256):
    """Fills a wide table, and returns its keys."""

    def write(step):
        keys = np.arange(batch) + step * batch
        table.insert(keys, rows_for(keys))

    return np.arange(batch * fill(write))


@contextmanager
def open_call(address, rpc, *requests):
    """A streaming call that has sent these requests. Gives it, and a function that sends more."""
    outbox = queue.SimpleQueue()
    for request in requests:
        outbox.put(request)
    with Stubs(address) as stubs:
        # As a stream both ways, which is the same on the wire, so that starting it does not block.
        start = stubs.channel.stream_stream(
            path_of(RPCS[rpc]), serialized, GetMessageClass(RPCS[rpc].output_type).FromString
        )
        call = start(iter(outbox.get, None), timeout=PATIENCE)
        try:
            yield call, outbox.put
        finally:
            call.cancel()
            outbox.put(None)


def announcing(address, method, size):
    """A tunnel that has announced a request of this size, and sent one byte of it."""
    return open_call(address, "Exchange", Frame(method=method.path, size=size, payload=b"\0"))
