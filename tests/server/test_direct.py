"""The direct listener, driven with a bare socket as tunnel.proto describes it."""

import contextlib
import queue
import socket

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable_core.addresses import host_and_port
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest, EmbeddingLookupResponse
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tunnel_pb2 import DirectOffer, Frame
from tensortable_server import Server, service
from tensortable_server.access import tickets
from tensortable_server.transport import direct
from tests.support.plain import RPCS, path_of, tensor
from tests.support.processes import PATIENCE, wait_until


def record(payload):
    return len(payload).to_bytes(4) + payload


def lookup(ids):
    request = EmbeddingLookupRequest(embedding=Ref(container="default", name="e"), ids=tensor(ids))
    path = path_of(RPCS["StreamEmbeddingLookup"])
    frame = Frame(method=path, last=True, payload=request.SerializeToString())
    return record(frame.SerializeToString())


class Peer:
    def __init__(self, connection):
        self.send, self._reader = connection.sendall, connection.makefile("rb")

    def receive(self):
        """The next record, or None once the server has closed the connection."""
        with contextlib.suppress(ConnectionResetError):
            if length := self._reader.read(4):
                return self._reader.read(int.from_bytes(length))
        return None

    def next_row(self):
        response = EmbeddingLookupResponse.FromString(Frame.FromString(self.receive()).payload)
        return np.frombuffer(response.rows.data, "int64")[0]


class Site(contextlib.ExitStack):
    """A server with the embedding "e", whose row i is full of i."""

    def __init__(self, **options):
        super().__init__()
        self.server = self.enter_context(Server(direct_listen="127.0.0.1:0", **options))
        with tt.connect(self.server.address) as client:
            client.create_embedding("e", np.arange(10).repeat(1024).reshape(10, -1))
        self.wait_until_empty()

    def wait_until_empty(self):
        parts = self.server._service
        wait_until(lambda: not (parts.direct._connections or parts._dispatcher.in_flight))

    def offer(self):
        """An offer, and the gRPC stream that keeps it good."""
        channel, frames = grpc.insecure_channel(self.server.address), queue.SimpleQueue()
        self.enter_context(channel)
        self.callback(frames.put, None)
        exchange = channel.stream_stream(path_of(RPCS["Exchange"]))
        stream = exchange(iter(frames.get, None), metadata=[("tensortable-direct", "1")])
        self.callback(stream.cancel)
        greeting = dict(stream.initial_metadata())
        return DirectOffer.FromString(greeting["tensortable-direct-bin"]), stream

    def stranger(self):
        address = host_and_port(self.server.direct_address)
        peer = Peer(self.enter_context(socket.create_connection(address, PATIENCE)))
        self.enter_context(peer._reader)
        return peer

    def peer(self, offer=None):
        offer, peer = offer or self.offer()[0], self.stranger()
        peer.send(record(offer.ticket))
        assert peer.receive() == offer.server_proof
        peer.send(record(offer.client_proof))
        assert peer.receive() == b""
        return peer


@pytest.fixture
def site():
    with Site() as made:
        yield made


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(service, "_LEAST_STALL_SECONDS", 0.2)
    with Site(lease_seconds=0.2) as made:
        yield made


def test_calls_may_come_a_byte_at_a_time_or_many_at_once(site):
    peer = site.peer()
    for byte in lookup([3]):
        peer.send(bytes([byte]))
    assert peer.next_row() == 3
    peer.send(b"".join(lookup([row % 10]) for row in range(200)))
    assert [peer.next_row() for _ in range(200)] == [row % 10 for row in range(200)]


@pytest.mark.parametrize(
    "opening", [record(bytes(16)), record(b""), lookup([1]), b"GET / HTTP/1.1\r\n\r\n"]
)
def test_a_peer_without_a_ticket_gets_nothing(site, opening):
    peer = site.stranger()
    peer.send(opening)
    assert peer.receive() is None


def test_a_ticket_without_its_proof_gets_no_call(site):
    (offer, _), peer = site.offer(), site.stranger()
    peer.send(record(offer.ticket) + record(offer.server_proof) + lookup([1]))
    assert list(iter(peer.receive, None)) in ([], [offer.server_proof])


@pytest.mark.parametrize("end", ["use", "time", "stream"])
def test_a_ticket_ends_with_its_use_its_time_or_its_stream(site, monkeypatch, end):
    if end == "time":
        monkeypatch.setattr(tickets, "_TICKET_SECONDS", 0)
    offer, stream = site.offer()
    if end == "use":
        site.peer(offer)
    if end == "stream":
        stream.cancel()
        wait_until(lambda: not site.server._service._tunnel.open["grpc"])
    peer = site.stranger()
    peer.send(record(offer.ticket))
    assert peer.receive() is None


def test_a_silent_stranger_is_dropped(site, monkeypatch):
    monkeypatch.setattr(direct, "_HANDSHAKE_SECONDS", 0.05)
    assert site.stranger().receive() is None


def test_silent_strangers_do_not_keep_a_client_out(site, monkeypatch):
    monkeypatch.setattr(direct, "_HANDSHAKE_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr(direct, "_MAX_HANDSHAKES", 4)
    first, *_ = (site.stranger() for _ in range(12))
    assert first.receive() is None
    site.peer()
    wait_until(lambda: len(site.server._service.direct._connections) == 4)


def test_past_its_limit_of_connections_clients_take_grpc(site):
    site.server._service.direct._max_connections = 1
    site.peer()
    with tt.connect(site.server.address, transport="auto") as client:
        assert client.transports()[0].name == "grpc"


def test_a_frame_over_the_limit_ends_the_connection(site):
    peer = site.peer()
    peer.send(((4 << 20) + 1).to_bytes(4))
    assert peer.receive() is None


def test_a_peer_that_stops_in_the_middle_of_a_call_is_dropped(impatient):
    peer = impatient.peer()
    frame = Frame(method=path_of(RPCS["Find"]), size=100, payload=b"a")
    peer.send(record(frame.SerializeToString()) + b"\0\0")
    assert peer.receive() is None
    impatient.wait_until_empty()


def test_a_peer_that_does_not_read_its_answer_is_dropped_and_holds_up_nobody(impatient):
    slow, other = impatient.peer(), impatient.peer()
    slow.send(lookup([1] * 20_000))
    assert slow.receive()
    other.send(lookup([2]))
    assert other.next_row() == 2
    parts = impatient.server._service
    wait_until(lambda: len(parts.direct._connections) == 1)
    assert (parts._dispatcher.in_flight, parts._budget.in_transit) == (0, 0)


def test_a_stopping_server_finishes_its_calls_and_closes_the_rest(site, background):
    busy, idle, stranger = site.peer(), site.peer(), site.stranger()
    busy.send(lookup([1] * 4000))
    frames = [busy.receive()]
    stopping = background(site.server.stop)
    assert idle.receive() is stranger.receive() is None
    frames += iter(busy.receive, None)
    assert Frame.FromString(frames[-1]).last
    assert not Frame.FromString(frames[-1]).HasField("failure")
    stopping.result()
