"""A server that cannot be reached is Unavailable, and one that is slow is DeadlineExceeded."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable._transport.background import MAX_THREADS
from tensortable_core.limits import MIB
from tests.support.processes import PATIENCE, wait_until
from tests.support.proxy import dead_address


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_a_server_that_is_down_is_waited_for_and_then_named(listening):
    with dead_address(listening=listening) as address, tt.connect(address, timeout=0.3) as client:
        started = time.monotonic()
        with pytest.raises(tt.UnavailableError, match=address) as caught:
            client.create_map("m")
        assert time.monotonic() - started >= 0.3
    assert caught.value.reason == "UNREACHABLE"
    assert "may or may not" not in str(caught.value)


def test_without_wait_for_ready_it_is_not_waited_for():
    with (
        dead_address() as address,
        tt.connect(address, timeout=None, wait_for_ready=False) as client,
        pytest.raises(tt.UnavailableError, match=address),
    ):
        client.list_resources()


def test_another_kind_of_grpc_server_is_told_apart():
    other = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{other.add_insecure_port('127.0.0.1:0')}"
    other.start()
    try:
        with (
            tt.connect(address, wait_for_ready=False) as client,
            pytest.raises(tt.UnavailableError, match="not a TensorTable server"),
        ):
            client.list_resources()
    finally:
        other.stop(0).wait()


def test_a_late_answer_is_deadline_exceeded_and_never_reaches_the_next_call(proxy, distant, table):
    handle = distant.open_table("t")
    proxy.replies.hold()
    with pytest.raises(tt.DeadlineExceededError, match=proxy.address):
        handle.find(1, timeout=0.2)
    proxy.replies.open()
    assert handle.find(2) == 20


def test_a_write_that_timed_out_says_that_it_may_have_happened(proxy, distant, table):
    handle = distant.open_table("t")
    proxy.replies.hold()
    with pytest.raises(tt.DeadlineExceededError, match="may or may not have happened"):
        handle.insert([3], [30], timeout=0.5)


def test_a_short_timeout_fires_while_a_longer_one_is_pending(proxy, distant, table, background):
    handle = distant.open_table("t")
    proxy.replies.hold()
    patient = background(handle.find, 1, timeout=math.inf)
    wait_until(lambda: table.info().hits)
    with pytest.raises(tt.UnavailableError):
        handle.find(1, timeout=0.2)
    proxy.replies.open()
    assert patient.result() == 10


def test_an_upload_that_stalls_times_out_and_leaves_nothing(proxy, distant, client):
    distant.list_resources()
    proxy.requests.hold(after=2 * MIB)
    with pytest.raises(tt.DeadlineExceededError):
        distant.create_embedding("e", np.zeros((4096, 1024)), timeout=0.5)
    proxy.requests.open()
    assert client.list_resources() == []


def test_an_uploads_timeout_bounds_each_step_and_not_the_whole(proxy, distant, background):
    distant.list_resources()
    proxy.requests.hold()
    uploading = background(distant.create_embedding, "e", np.zeros((12288, 1024)), timeout=2)
    for _ in range(5):
        proxy.requests.wait_until_holding()
        time.sleep(0.5)
        proxy.requests.hold(after=12 * MIB)
    proxy.requests.open()
    assert uploading.result().size() == 12288


@pytest.mark.parametrize("timeout", [-1, math.nan, "1", True])
def test_a_timeout_must_be_a_number_of_seconds(table, timeout):
    with pytest.raises(tt.InvalidArgumentError, match="timeout"):
        table.size(timeout=timeout)


def test_a_submitted_batch_fails_in_the_queue_and_is_never_sent(proxy, distant, client):
    near = client.create_table("w", key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1))
    far = distant.open_table("w")
    proxy.replies.hold()
    stuck = [distant.batch().find(far, [1], 0).submit(timeout=math.inf) for _ in range(MAX_THREADS)]
    late = distant.batch().apply_gradients(far, [1], [1.0]).submit(timeout=0.1)
    with pytest.raises(tt.DeadlineExceededError, match="was not sent"):
        late.result(PATIENCE)
    proxy.replies.open()
    assert all(future.result() == [0] for future in stuck)
    assert far.size() == near.size() == 0
