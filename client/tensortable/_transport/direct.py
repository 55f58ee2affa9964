"""Takes up a server's offer of a direct connection, or says why it cannot (see tunnel.proto)."""

from __future__ import annotations

import hmac
import math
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

# A connection gets this long, and a few times what the gRPC stream took to open.
_CONNECT_SECONDS = {"auto": 0.5, "direct": 2.0}
_GRPC_OPENINGS = 4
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
    """Makes one client's direct connections, and remembers the addresses that never answered."""

    def __init__(self) -> None:
        self._avoided_until: dict[str, float] = {}

    def connect(
        self, endpoint: Endpoint, offered: bytes | None, deadline: Deadline, grpc_seconds: float
    ) -> tuple[SocketStream, str]:
        """Returns a stream that is ready for calls, and its address, or raises NoDirectError."""
        if offered is None:
            raise NoDirectError("the server does not offer it")
        offer = DirectOffer.FromString(offered)
        address = address_to_dial(offer.address, endpoint.address)
        _check_usable(endpoint, offer, address)
        silent = NoDirectError(f"{quoted(address)} did not answer in time", may_pass=True)
        if time.monotonic() < self._avoided_until.get(address, -math.inf):
            raise silent
        seconds = _CONNECT_SECONDS[endpoint.transport] + _GRPC_OPENINGS * grpc_seconds
        # Half of the time is left for the call itself, over gRPC.
        limit = deadline.within(min(seconds, (deadline.at - time.monotonic()) / 2))
        # On a thread, because nothing can cut short the lookup of a name.
        dialling: Future[SocketStream] = Future()
        arguments = dialling, endpoint, offer, address, seconds
        threading.Thread(target=_dial, args=arguments, name="tensortable-dial", daemon=True).start()
        try:
            while not (dialling.done() or limit.has_passed):
                wait([dialling], min(_NAP_SECONDS, limit.at - time.monotonic()))
        finally:
            is_abandoned = dialling.cancel()
        try:
            if is_abandoned:
                raise TimeoutError
            return dialling.result(), address
        except TimeoutError:
            if endpoint.transport == "auto" and not (is_unix(address) or deadline.is_cancelled):
                self._avoided_until[address] = time.monotonic() + _AVOID_SECONDS
            raise silent from None
        except (OSError, ValueError, TensorTableError) as error:
            cause = f"{quoted(address)}: {getattr(error, 'strerror', None) or error}"
            if is_unix(address) and isinstance(error, ConnectionRefusedError | FileNotFoundError):
                cause = "the server offers it only on its own host; serve with --direct-listen"
            raise NoDirectError(cause, may_pass=True) from None
        finally:
            # An error's frames lead back to these, and the cycle would keep the caller's arrays.
            del dialling, arguments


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


def _dial(
    result: Future[SocketStream],
    endpoint: Endpoint,
    offer: DirectOffer,
    address: str,
    seconds: float,
) -> None:
    """Connects and exchanges the proofs. If nobody wants the stream by then, it is closed."""
    with ExitStack() as opened:
        try:
            connection = _connected(endpoint, address, seconds, opened)
            _send(connection, offer.ticket)
            _expect(connection, offer.server_proof)
            _send(connection, offer.client_proof)
            _expect(connection, b"")
            stream = SocketStream(FrameSocket(connection))
        except Exception as error:
            if result.set_running_or_notify_cancel():
                result.set_exception(error.with_traceback(None))
        else:
            if result.set_running_or_notify_cancel():
                opened.pop_all()
                result.set_result(stream)


def _connected(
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
