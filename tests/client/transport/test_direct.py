"""Which transport a client takes, and what it says of that."""

import fcntl
import pickle
import socket
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable._transport import direct
from tensortable._transport.streams import SocketStream
from tensortable_core.wire.frames import FrameSocket
from tensortable_server import Server
from tests.support.processes import wait_until
from tests.support.proxy import dead_address
from tests.support.tokens import Guarded

TCP = "127.0.0.1:0"


def transport_of(server, transport="auto", **options):
    """The one transport of a new client, once a write and a read have gone over it."""
    with tt.connect(server.address, transport=transport, **options) as client:
        assert client.create_embedding(None, [[7]]).lookup(0) == [7]
        (found,) = client.transports()
    assert found.server == server.address
    return found


def test_a_server_offers_it_to_its_own_host_and_opens_no_port(server):
    found = transport_of(server)
    assert (found.name, found.address) == ("direct", server.direct_address)
    assert found.address.startswith("unix")


def test_rows_travel_on_it_and_not_on_grpc():
    with Server() as server, tt.connect(server.address, transport="auto") as client:
        table = client.create_table("t", key_dtype="int64", value_dtype="int64")
        wait_until(lambda: server._service._tunnel.open == {"grpc": 0, "direct": 1})
        keys = np.arange(1_000_000)
        table.insert(keys, -keys)
        assert np.array_equal(table.find(keys), -keys)
        assert server._service._tunnel.open == {"grpc": 0, "direct": 1}


def test_a_scan_takes_grpc_and_leaves_the_other_calls_direct(server, container, table):
    with tt.connect(server.address, container=container, transport="direct") as client:
        assert client.open_table("t").export()[0].tolist() == [1, 2]
        assert [each.name for each in client.transports()] == ["direct"]


def test_it_is_offered_over_tcp_on_the_same_port_after_a_restart():
    with Server(direct_listen=TCP) as server, tt.connect(server.address, transport="direct") as it:
        (before,) = it.transports()
        assert before.address == server.direct_address != TCP
        server.stop()
        server.start()
        assert it.transports() == [before]


@pytest.mark.parametrize("name", ["direct", "a%20b"])
def test_it_is_offered_on_a_socket_file_which_goes_with_the_server(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("s") / name
    with Server(direct_listen=f"unix:{path}") as server:
        assert transport_of(server).address == f"unix:{path}"
        with pytest.raises(tt.UnavailableError, match="it is in use"):
            Server(direct_listen=f"unix:{path}")
    assert not path.exists()


def test_a_relative_socket_file_is_found_from_any_directory(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("s"))
    with Server(direct_listen="unix:direct") as server:
        monkeypatch.chdir(folder.parent)
        assert transport_of(server).address == f"unix:{folder}/direct"
    assert not (folder / "direct").exists()


def test_an_unspecified_host_means_the_one_that_was_dialled():
    with dead_address() as free:
        port = free.rpartition(":")[2]
    with Server(direct_listen=free, direct_advertise=f"0.0.0.0:{port}") as server:
        assert transport_of(server).address == free


def test_grpc_can_be_asked_for_in_the_call_the_environment_and_a_pickle(server, monkeypatch):
    assert transport_of(server, "grpc").reason == "it was asked for"
    with tt.connect(server.address, transport="grpc") as client:
        assert pickle.loads(pickle.dumps(client)).transports()[0].name == "grpc"
    monkeypatch.setenv("TENSORTABLE_TRANSPORT", "gRPC")
    assert transport_of(server, None).name == "grpc"
    monkeypatch.setenv("TENSORTABLE_TRANSPORT", "tcp")
    with pytest.raises(tt.InvalidArgumentError, match="TENSORTABLE_TRANSPORT"):
        tt.connect(server.address)


def assert_falls_back(server, cause, error=tt.UnavailableError, **options):
    found = transport_of(server, **options)
    assert (found.name, found.address) == ("grpc", server.address)
    assert cause in found.reason
    # With no timeout, a failure that was retried for good would hang the test.
    with pytest.raises(error, match=cause):
        transport_of(server, "direct", timeout=None, **options)


def test_a_server_may_turn_it_off():
    with Server(direct=False) as server:
        assert server.direct_address is None
        assert_falls_back(server, "does not offer it", tt.FailedPreconditionError)


def test_a_client_on_another_host_is_told_of_direct_listen(server, monkeypatch):
    monkeypatch.setattr(direct, "socket_path", lambda address: f"\0not-{address[-16:]}")
    assert_falls_back(server, "--direct-listen")


def test_a_closed_port():
    with dead_address() as closed, Server(direct_listen=TCP, direct_advertise=closed) as server:
        assert_falls_back(server, "Connection refused")


def test_another_server_on_the_port_gets_no_call():
    with (
        Server(direct_listen=TCP) as other,
        Server(direct_listen=TCP, direct_advertise=other.direct_address) as server,
    ):
        assert_falls_back(server, "another program or server")


def test_rows_never_leave_the_host_in_the_clear_unasked(monkeypatch):
    monkeypatch.setattr(direct, "_connect", lambda *_: pytest.fail("it dialled"))
    with Server(direct_listen=TCP, direct_advertise="elsewhere.invalid:1") as server:
        assert_falls_back(server, "in the clear", tt.FailedPreconditionError)


def test_a_silent_port_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(direct, "_CONNECT_SECONDS", {"auto": 0.05, "direct": 0.05})
    dialled, dial = [], direct._connect
    monkeypatch.setattr(direct, "_connect", lambda *given: dialled.append(1) or dial(*given))
    with (
        dead_address(listening=True) as silent,
        Server(direct_listen=TCP, direct_advertise=silent) as server,
        tt.connect(server.address, transport="auto") as client,
    ):
        for _ in range(2):
            assert client.transports()[0].name == "grpc"
            server.stop()
            server.start()
        assert len(dialled) == 1
        assert_falls_back(server, "did not answer in time")


@pytest.fixture
def may_connect(monkeypatch):
    """An event that each direct connection waits for."""
    event, connect = threading.Event(), direct._connect
    monkeypatch.setattr(direct, "_connect", lambda *given: event.wait() and connect(*given))
    yield event
    event.set()


@pytest.mark.parametrize(("patience", "timeout"), [(600, 1), (0, None)])
def test_a_connection_that_comes_late_takes_the_later_calls(
    monkeypatch, may_connect, patience, timeout
):
    monkeypatch.setitem(direct._CONNECT_SECONDS, "auto", patience)
    with Server(direct_listen=TCP) as server, tt.connect(server.address, transport="auto") as it:
        assert it.transports(timeout=timeout)[0].name == "grpc"
        table = it.create_table("t", key_dtype="int64", value_dtype="int64")
        table.insert(1, 2)
        may_connect.set()
        wait_until(lambda: it.transports()[0].name == "direct")
        assert table.find(1) == 2
        wait_until(lambda: server._service._tunnel.open == {"grpc": 0, "direct": 1})
        # Nor is the address passed over.
        server.stop()
        server.start()
        wait_until(lambda: it.transports()[0].name == "direct")


def test_a_connection_that_came_late_is_closed_with_its_client(monkeypatch, may_connect):
    monkeypatch.setitem(direct._CONNECT_SECONDS, "auto", 0)
    with Server() as server:
        tunnels = server._service._tunnel.open
        with tt.connect(server.address, transport="auto") as client:
            assert client.transports()[0].name == "grpc"
            may_connect.set()
            wait_until(lambda: tunnels["direct"] == 1)
        wait_until(lambda: tunnels.total() == 0)


def test_a_stream_closed_between_send_and_receive_does_not_wait_on_its_old_descriptor(background):
    (ours, theirs), (silent, other) = socket.socketpair(), socket.socketpair()
    with theirs, silent, other:
        stream, descriptor = SocketStream(FrameSocket(ours)), ours.fileno()
        stream.cancel()
        stream.finish()
        with socket.socket(fileno=fcntl.fcntl(silent, fcntl.F_DUPFD, descriptor)):
            assert background(stream.receive).result(30) is None


@pytest.mark.usefixtures("either_stream")
def test_a_refused_stream_is_not_taken_for_one_without_an_offer_or_a_cluster(tmp_path):
    """Its greeting is empty, and may or may not come before its status."""
    with Guarded(tmp_path) as site:
        one = site.server.address
        for address, transport in [(one, "direct"), (f"{one},{one}", "auto")] * 10:
            client = tt.connect(address, token="wrong", transport=transport)
            with client, pytest.raises(tt.UnauthenticatedError):
                client.list_containers()


def test_a_stranger_on_the_port_learns_only_a_ticket(tmp_path):
    heard = bytearray()

    def listen(stranger):
        with stranger.accept()[0] as connection:
            connection.sendall((16).to_bytes(4) + bytes(16))
            while data := connection.recv(4096):
                heard.extend(data)

    with socket.create_server(("127.0.0.1", 0)) as stranger:
        listening = threading.Thread(target=listen, args=[stranger])
        listening.start()
        address = f"127.0.0.1:{stranger.getsockname()[1]}"
        with Guarded(tmp_path, direct_listen=TCP, direct_advertise=address) as site:
            found = transport_of(site.server, token=site.token({"*": "write"}))
        listening.join()
    assert "another program" in found.reason
    assert len(heard) == 4 + 16


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"direct_listen": "0.0.0.0:0"}, tt.FailedPreconditionError, "not a loopback address"),
        ({"direct_listen": "8433"}, tt.InvalidArgumentError, "host:port"),
        ({"direct_listen": TCP, "direct": False}, tt.InvalidArgumentError, "turned off"),
        ({"direct_advertise": "a:1"}, tt.InvalidArgumentError, "needs direct_listen"),
        ({"direct_listen": TCP, "direct_advertise": TCP}, tt.InvalidArgumentError, "not 0"),
        ({"direct_listen": "unix:" + "x" * 200}, tt.UnavailableError, "path too long"),
        ({"direct": "0"}, tt.InvalidArgumentError, "True or False"),
    ],
)
def test_bad_settings_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        Server(**options)


def test_the_grpc_address_is_refused_in_any_spelling(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("s"))
    with dead_address() as free:
        port = free.rpartition(":")[2]
    for address, listen in [("unix:s", "unix:./s"), (free, free), (f"localhost:{port}", free)]:
        with pytest.raises(tt.UnavailableError, match="an address of its own"):
            Server(address, direct_listen=listen)


def test_a_port_in_use_is_named():
    with dead_address(listening=True) as taken, pytest.raises(tt.UnavailableError, match=taken):
        Server(direct_listen=taken)
