"""Calls ride through lost connections and restarts, and writes take effect once."""

import time

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tensortable_server import Server
from tests.support.processes import ServerProcess, wait_until

pytestmark = pytest.mark.usefixtures("either_stream")


@pytest.fixture
def lose_reply(proxy, distant, background):
    """Runs a call, and loses its reply: once it has had its effect, and `meanwhile` has run."""

    def run(call, has_happened, meanwhile=lambda: None):
        distant.list_resources()
        proxy.replies.drop()
        calling = background(call)
        wait_until(has_happened, "the write to reach the server")
        meanwhile()
        proxy.cut()
        return calling.result()

    return run


def test_a_call_waits_for_a_server_that_is_starting(background):
    with Server() as server, tt.connect(server.address) as client:
        server.stop()
        calling = background(client.list_containers)
        time.sleep(0.2)
        assert not calling.done()
        server.start()
        assert calling.result() == []


def test_even_a_client_that_does_not_wait_rides_through_a_kill_and_restart():
    with (
        ServerProcess() as server,
        tt.connect(server.address, wait_for_ready=False) as client,
    ):
        named, private = client.create_map("m"), client.create_map()
        server.kill()
        server.start()
        with pytest.raises(tt.NotFoundError, match="restart") as caught:
            private.size()
        assert caught.value.reason == "SERVER_RESTARTED"
        client.publish({"m": client.create_map()})
        assert named.insert(1, 2)


def test_closing_needs_no_server():
    with Server() as server, tt.connect(server.address, timeout=None) as client:
        private = client.create_map()
        server.stop()
        private.close()
    assert "closed" in repr(private)


def test_a_read_cut_off_midway_starts_again(proxy, distant, client, background):
    matrix = np.random.default_rng(0).random((1024, 1024))
    client.create_embedding("e", matrix)
    handle = distant.open_embedding("e")
    for read in (handle.export, lambda: handle.lookup(np.arange(1024))):
        proxy.replies.hold(after=3 * MIB)
        reading = background(read)
        proxy.replies.wait_until_holding()
        proxy.cut()
        assert np.array_equal(reading.result(), matrix)


def test_an_upload_cut_off_midway_starts_again(proxy, distant, background):
    matrix = np.random.default_rng(0).random((1024, 1024))
    proxy.requests.hold(after=3 * MIB)
    uploading = background(distant.create_embedding, "e", matrix)
    proxy.requests.wait_until_holding()
    proxy.cut()
    assert np.array_equal(uploading.result().export(), matrix)


@pytest.mark.parametrize("write", ["insert", "assign"])
def test_a_retried_write_does_not_undo_a_later_one(lose_reply, distant, table, write):
    handle = distant.open_table("t")
    lose_reply(
        lambda: getattr(handle, write)([1], [11]),
        lambda: table.find(1) == 11,
        meanwhile=lambda: table.insert([1], [12]),
    )
    assert table.find(1) == 12


def test_a_retried_write_returns_its_first_result(lose_reply, distant, client):
    near, far = client.create_map("m"), distant.open_map("m")
    assert lose_reply(lambda: far.insert(1, 2, overwrite=False), near.size) is True


def test_a_retried_delete_spares_the_successor(lose_reply, distant, client, table):
    lose_reply(
        distant.open_table("t").delete,
        lambda: not client.list_resources(),
        meanwhile=lambda: client.create_map("t"),
    )
    assert client.open_map("t").size() == 0


def test_a_retried_swap_does_not_swap_back(lose_reply, distant, client):
    a, b = distant.create_map("a"), distant.create_map("b")
    uid = b.info().uid
    lose_reply(
        lambda: distant.publish({"a": b, "b": a}), lambda: client.open_map("a").info().uid == uid
    )
    assert a.info().uid == uid


def test_a_retried_pin_pins_once(lose_reply, distant, table):
    handle = distant.open_table("t")
    handle.pin().close()
    with lose_reply(handle.pin, lambda: table.info().refcount == 2):
        assert table.info().refcount == 2
    assert table.info().refcount == 1


def test_a_write_in_doubt_never_reaches_the_names_next_resource(
    proxy, distant, client, table, background
):
    handle = distant.open_table("t")
    proxy.requests.hold(after=4096)
    writing = background(handle.insert, np.arange(4096), np.arange(4096))
    proxy.requests.wait_until_holding()
    client.publish({"t": client.create_table(key_dtype="int64", value_dtype="int64")})
    proxy.cut()
    with pytest.raises(tt.UnavailableError, match="may or may not") as caught:
        writing.result()
    assert caught.value.reason == "OUTCOME_UNKNOWN"
    assert table.size() == 0
