"""Takes up a server's offer of a direct connection, or says why it cannot (see tunnel.proto)."""

from __future__ import annotations

import hmac
import select
import socket
import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack

from tensortable._transport.deadlines import Deadline
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.streams import SocketStream
from tensortable._transport.tls import read_tls
from tensortable_core.addresses import host_and_port, is_loopback, is_unix, socket_path
from tensortable_core.errors import TensorTableError, quoted
from tensortable_core.pem import ssl_context
from tensortable_core.proto.tunnel_pb2 import DirectOffer
from tensortable_core.wire.frames import FrameSocket

# A call waits this long for a connection, and a few times what the gRPC stream took to open.
_CONNECT_SECONDS = {"auto": 0.5, "direct": 2.0}
_GRPC_OPENINGS = 4
# Each step of a connection that no call waits for any more gets at least this long.
_STEP_SECONDS = 5.0
# How long an address that did not answer is passed over, so that a firewall costs one wait.
_AVOID_SECONDS = 600.0
# How soon the wait for a connection notices a cancellation.
_NAP_SECONDS = 0.05
_ANY_HOST = ("0.0.0.0", "[::]")


class NoDirectError(Exception):
    """There is no direct connection. The message says why."""

    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        # Whether the cause may be a server that is just stopping.
        self.may_pass = may_pass


class Connector:
    """Starts one client's direct connections, and remembers the addresses that never answered."""

    def __init__(self) -> None:
        self._avoided_until: dict[str, float] = {}

    def dial(self, endpoint: Endpoint, offered: bytes | None, grpc_seconds: float) -> Dial:
        """Starts to take up an offer, or raises NoDirectError."""
        if offered is None:
            raise NoDirectError("the server does not offer it")
        offer = DirectOffer.FromString(offered)
        address = address_to_dial(offer.address, endpoint.address)
        _check_usable(endpoint, offer, address)
        if endpoint.transport == "auto" and time.monotonic() < self._avoided_until.get(address, 0):
            raise NoDirectError(_silence_of(address))
        seconds = _CONNECT_SECONDS[endpoint.transport] + _GRPC_OPENINGS * grpc_seconds
        return Dial(self, endpoint, offer, address, seconds)

    def note_silence(self, address: str) -> None:
        # No firewall stands before a unix socket.
        if not is_unix(address):
            self._avoided_until[address] = time.monotonic() + _AVOID_SECONDS

    def note_answer(self, address: str) -> None:
        self._avoided_until.pop(address, None)


class Dial:
    """A direct connection that a thread is making. It goes on after a call has stopped waiting."""

    def __init__(
        self,
        connector: Connector,
        endpoint: Endpoint,
        offer: DirectOffer,
        address: str,
        seconds: float,
    ) -> None:
        self._connector, self.address, self._seconds = connector, address, seconds
        # The stream, or why there is none.
        self._outcome: Future[SocketStream | str] = Future()
        threading.Thread(
            target=self._run, args=(endpoint, offer), name="tensortable-dial", daemon=True
        ).start()

    @property
    def is_done(self) -> bool:
        return self._outcome.done()

    def wait(self, deadline: Deadline) -> None:
        """Waits until it is done, the deadline passes, or the address counts as silent."""
        limit = deadline.within(self._seconds)
        while not (self.is_done or limit.has_passed):
            wait([self._outcome], min(_NAP_SECONDS, limit.at - time.monotonic()))
        # A call's own short timeout says nothing of the address.
        if not (self.is_done or deadline.has_passed):
            self._connector.note_silence(self.address)

    def stream(self) -> SocketStream:
        """The stream, which is ready for calls. Raises NoDirectError if there is none so far."""
        outcome = self._outcome.result() if self.is_done else _silence_of(self.address)
        if isinstance(outcome, str):
            raise NoDirectError(outcome, may_pass=True)
        return outcome

    def abandon(self) -> None:
        """Closes the connection, now or once it is made."""
        self._outcome.add_done_callback(_close_outcome)

    def _run(self, endpoint: Endpoint, offer: DirectOffer) -> None:
        address = self.address
        outcome: SocketStream | str
        try:
            outcome = _connect(endpoint, offer, address, max(self._seconds, _STEP_SECONDS))
            self._connector.note_answer(address)
        except TimeoutError:
            outcome = _silence_of(address)
            self._connector.note_silence(address)
        except (OSError, ValueError, TensorTableError) as error:
            outcome = f"{quoted(address)}: {getattr(error, 'strerror', None) or error}"
            if is_unix(address) and isinstance(error, ConnectionRefusedError | FileNotFoundError):
                outcome = (
                    f"the server offers it only on its own host, at {quoted(address)}; "
                    "serve with --direct-listen HOST:PORT"
                )
        self._outcome.set_result(outcome)


def _close_outcome(done: Future[SocketStream | str]) -> None:
    if isinstance(stream := done.result(), SocketStream):
        stream.cancel()
        stream.finish()


def _silence_of(address: str) -> str:
    return f"{quoted(address)} did not answer in time"


def address_to_dial(offered: str, dialled: str) -> str:
    """The offered address, with the host that gRPC dialled in place of an unspecified one."""
    host, _, port = offered.rpartition(":")
    if host not in _ANY_HOST:
        return offered
    return f"{'localhost' if is_unix(dialled) else dialled.rpartition(':')[0]}:{port}"


def _check_usable(endpoint: Endpoint, offer: DirectOffer, address: str) -> None:
    """Refuses an offer that would be less private than the gRPC connection that it came on."""
    if not hasattr(select, "poll"):
        raise NoDirectError("this operating system does not support it")
    if offer.tls != bool(endpoint.tls):
        ends = ("server", "client") if offer.tls else ("client", "server")
        raise NoDirectError("the {} uses TLS and the {} does not, as behind a proxy".format(*ends))
    leaves_the_host = is_loopback(endpoint.address) and not is_loopback(address)
    if leaves_the_host and not (offer.tls or endpoint.insecure):
        raise NoDirectError(
            f"rows would cross the network to {quoted(address)} in the clear, while gRPC goes to "
            "a loopback address; allow that with insecure=True"
        )


def _connect(endpoint: Endpoint, offer: DirectOffer, address: str, seconds: float) -> SocketStream:
    """Connects and exchanges the proofs. Each step may take `seconds`."""
    with ExitStack() as opened:
        connection = _open_socket(endpoint, address, seconds, opened)
        _send(connection, offer.ticket)
        _expect(connection, offer.server_proof)
        _send(connection, offer.client_proof)
        _expect(connection, b"")
        stream = SocketStream(FrameSocket(connection))
        opened.pop_all()
    return stream


def _open_socket(
    endpoint: Endpoint, address: str, seconds: float, opened: ExitStack
) -> socket.socket:
    if is_unix(address):
        connection = opened.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(seconds)
        connection.connect(socket_path(address))
    else:
        connection = opened.enter_context(socket.create_connection(host_and_port(address), seconds))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if endpoint.tls is None:
        return connection
    # The certificate is checked against the name that the user gave, as gRPC checked it.
    host = "localhost" if is_unix(endpoint.address) else host_and_port(endpoint.address)[0]
    context = ssl_context(*read_tls(endpoint.tls), is_server=False)
    return opened.enter_context(context.wrap_socket(connection, server_hostname=host))


def _record(payload: bytes) -> bytes:
    return len(payload).to_bytes(4) + payload


def _send(connection: socket.socket, payload: bytes) -> None:
    connection.sendall(_record(payload))


def _expect(connection: socket.socket, payload: bytes) -> None:
    expected, received = _record(payload), b""
    while len(received) < len(expected) and (
        more := connection.recv(len(expected) - len(received))
    ):
        received += more
    if not hmac.compare_digest(received, expected):
        raise ConnectionError("what listens there is another program or server, or it is full")
