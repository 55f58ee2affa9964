"""A scan stays open between batches, so it can be interrupted or abandoned."""

import time

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tests.support.processes import ServerProcess, needs_proc, wait_until

pytestmark = pytest.mark.usefixtures("either_stream")

ROWS = 1024


def filled(client, rows=ROWS):
    table = client.create_table("t", key_dtype="int64", value_dtype="uint8", value_shape=16384)
    table.assign(np.arange(rows), np.ones((rows, 16384), np.uint8))
    return table


def count(batches):
    return sum(len(keys) for keys, _ in batches)


@pytest.fixture
def stalled(proxy, distant, client):
    """Starts a scan of which only the first part gets through."""
    filled(client)

    def start(**options):
        handle = distant.open_table("t")
        proxy.replies.hold(after=4 * MIB)
        batches = handle.scan(16, **options)
        next(batches)
        return batches

    return start


def test_a_scan_that_loses_its_connection_raises(proxy, stalled):
    batches = stalled()
    proxy.cut()
    with pytest.raises(tt.UnavailableError, match="cut short"):
        count(batches)


def test_a_scan_that_stalls_times_out(stalled):
    batches = stalled(timeout=1)
    with pytest.raises(tt.DeadlineExceededError, match="cut short"):
        count(batches)


def test_a_scan_whose_client_is_closed_raises(distant, stalled):
    batches = stalled()
    distant.close()
    with pytest.raises(tt.FailedPreconditionError, match="closed"):
        count(batches)


def test_the_time_between_batches_does_not_count(client):
    batches = filled(client).scan(16, timeout=1)
    next(batches)
    time.sleep(1.2)
    assert count(batches) == ROWS - 16


def test_a_paused_scan_blocks_no_write_and_outlives_a_delete(client):
    table = filled(client)
    batches = table.scan(16)
    next(batches)
    table.insert([0], np.zeros((1, 16384), np.uint8))
    table.delete()
    assert count(batches) == ROWS - 16


@needs_proc
def test_an_abandoned_scan_lets_go_of_its_resource():
    with ServerProcess() as server, tt.connect(server.address) as client:
        table = filled(client, 8 * ROWS)
        begun, untouched = table.scan(16), table.scan(16)
        next(begun)
        full = server.resident_bytes()
        table.delete()
        del begun, untouched
        wait_until(lambda: server.resident_bytes() < full - 96 * MIB, "the memory to return")
