"""The server as an object: listening, stopping and starting again."""

import gc
import logging
import math
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server, service
from tests.support.processes import ServerProcess, run_function


@pytest.fixture
def socket_path():
    # pytest's own directories can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "tt.sock")


def names_at(address):
    with tt.connect(address, wait_for_ready=False) as client:
        return [info.name for info in client.list_resources()]


def create_map_at(address):
    with tt.connect(address) as client:
        client.create_map("m")


def test_a_stopped_server_is_unavailable_and_may_be_stopped_again():
    with Server() as server:
        server.stop()
        with pytest.raises(tt.UnavailableError):
            names_at(server.address)


def test_a_server_starts_again_empty_on_the_same_address():
    with Server() as server:
        address = server.address
        create_map_at(address)
        server.start()
        assert names_at(address) == ["m"]
        server.stop()
        server.start()
        assert (server.address, names_at(address)) == (address, [])


def test_two_servers_in_one_process_share_nothing():
    with Server() as first, Server() as second:
        create_map_at(first.address)
        assert names_at(second.address) == []


@pytest.mark.parametrize("form", ["127.0.0.1:0", "unix:{}", "unix://{}"])
def test_a_second_server_on_one_address_is_refused_and_the_first_goes_on(form, socket_path):
    with Server(form.format(socket_path)) as first:
        create_map_at(first.address)
        with pytest.raises(tt.UnavailableError, match="in use") as caught:
            Server(first.address)
        assert caught.value.reason == "CANNOT_LISTEN"
        assert first.address in str(caught.value)
        assert names_at(first.address) == ["m"]


def test_a_host_name_is_refused_when_any_of_its_addresses_is_in_use(server):
    with pytest.raises(tt.UnavailableError, match="in use"):
        Server(server.address.replace("127.0.0.1", "localhost"))


def test_a_server_starts_again_on_its_unix_socket(socket_path):
    with Server(f"unix:{socket_path}") as server:
        server.stop()
        server.start()
        assert names_at(server.address) == []


def test_the_socket_that_a_killed_server_left_is_taken_over(socket_path):
    ServerProcess(f"unix:{socket_path}").kill()
    assert socket_path.is_socket()
    with Server(f"unix:{socket_path}") as server:
        assert names_at(server.address) == []


def test_another_programs_socket_is_left_alone(socket_path):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(socket_path))
        other.listen()
        with pytest.raises(tt.UnavailableError, match="in use"):
            Server(f"unix:{socket_path}")


def test_a_file_in_the_sockets_place_is_left_alone(socket_path):
    socket_path.write_text("precious")
    with pytest.raises(tt.UnavailableError, match="cannot listen"):
        Server(f"unix:{socket_path}")
    assert socket_path.read_text() == "precious"


def test_a_failed_start_puts_no_freed_object_in_the_log(socket_path, caplog, monkeypatch):
    # The filter drops each record, as keeping such a one crashes the interpreter later.
    messages, log = [], logging.getLogger("grpc._cython.cygrpc")
    monkeypatch.setattr(log, "filters", [lambda record: messages.append(record.msg)])
    caplog.set_level("DEBUG", log.name)
    with pytest.raises(tt.UnavailableError, match="cannot listen"):
        Server(f"unix:{socket_path}/below-a-missing-folder")
    # The loop lets go of the failure once it has run something else.
    Server().stop()
    gc.collect()
    assert [message for message in messages if "__dealloc__" in message] == []


@pytest.mark.parametrize("address", ["", "7433", "127.0.0.1", "127.0.0.1:65536", "unix:", 7433])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(tt.InvalidArgumentError, match="host:port or unix:path"):
        Server(address)


@pytest.mark.parametrize("seconds", [0, -1, math.inf, math.nan])
def test_a_lease_must_last_a_finite_time(seconds):
    with pytest.raises(tt.InvalidArgumentError, match="lease_seconds"):
        Server(lease_seconds=seconds)


def stop_beside_an_idle_client():
    # Far beyond the test's patience, so it ends only if nothing is waited for.
    service._DRAIN_SECONDS = 3600
    server = Server()
    with tt.connect(server.address) as client, client.create_map():
        server.stop()
        print(server)


def test_stopping_does_not_wait_for_idle_clients():
    assert "stopped" in run_function(stop_beside_an_idle_client)[0]


def use_a_server(tidies_up):
    server = Server()
    client = tt.connect(server.address)
    private = client.create_embedding(None, np.ones((1024, 1024)))
    print(private.size())
    if tidies_up:
        client.close()
        server.stop()
    globals().update(kept_until_exit=private)


@pytest.mark.parametrize("tidies_up", [True, False])
def test_the_interpreter_exits_with_nothing_on_stderr(tidies_up):
    assert run_function(use_a_server, tidies_up) == ("1024\n", "")
