"""The listener of the direct transport, which carries the tunnel's frames on a plain socket."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import secrets
import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tensortable_core.addresses import ABSTRACT, host_and_port, is_unix, socket_path
from tensortable_core.errors import TensorTableError
from tensortable_core.wire.frames import MAX_RECORD_BYTES, FrameSocket
from tensortable_server.access.callers import Caller
from tensortable_server.access.certificates import Certificates
from tensortable_server.access.tickets import SECRET_BYTES, Tickets
from tensortable_server.listeners import cannot_listen, is_taken, max_connections
from tensortable_server.transport.dispatcher import ClientGoneError
from tensortable_server.transport.streams import SocketStream
from tensortable_server.transport.tunnel import Tunnel

_HANDSHAKE_SECONDS = 5.0
_MAX_HANDSHAKES = 128
_BACKLOG = 1024
# After the system has refused to accept a connection, as it does when files run out.
_ACCEPT_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class DirectSettings:
    """Where to listen, and what to tell clients. With no address, it is a private unix socket."""

    listen: str | None
    advertise: str | None


class DirectListener:
    """Accepts connections, and hands to the tunnel those that have a ticket."""

    def __init__(
        self,
        settings: DirectSettings,
        tunnel: Tunnel,
        tickets: Tickets,
        certificates: Certificates | None,
    ) -> None:
        self._tunnel, self._tickets, self._certificates = tunnel, tickets, certificates
        self._socket, self.address = _listening_socket(settings.listen or _private_address())
        tickets.address = settings.advertise or self.address
        tickets.has_tls = certificates is not None
        # gRPC may take half of the process's descriptors, and files need some too.
        self._max_connections = max_connections() // 2
        self._connections: set[asyncio.Task[None]] = set()
        # Those of them that have yet to prove a ticket, the oldest first.
        self._handshakes: dict[asyncio.Task[None], None] = {}
        self._acceptor = asyncio.create_task(self._accept())

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(self._socket)
            except OSError:
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
                continue
            is_full = len(self._connections) >= self._max_connections
            if self._handshakes and (is_full or len(self._handshakes) >= _MAX_HANDSHAKES):
                # Silent strangers must not keep out a client that has a ticket.
                self._handshakes.pop(oldest := next(iter(self._handshakes)))
                oldest.cancel()
            elif is_full:
                connection.close()
                continue
            self._connections.add(task := asyncio.create_task(self._serve(connection)))
            task.add_done_callback(self._connections.discard)
            # The task must own its socket before anything can cancel it.
            await asyncio.sleep(0)

    async def _serve(self, connection: socket.socket) -> None:
        # A client whose handshake fails goes on with gRPC, where it learns of any fault.
        ended = contextlib.suppress(ClientGoneError, OSError, TensorTableError)
        with ended, contextlib.ExitStack() as stack:
            stack.enter_context(connection)
            if self._certificates:
                connection = self._certificates.ssl_context().wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
                stack.enter_context(connection)
            frames = FrameSocket(connection, max_bytes=SECRET_BYTES)
            stack.callback(frames.shut_down)
            if caller := await self._handshake(frames):
                frames.max_bytes = MAX_RECORD_BYTES
                # A task of its own, so that each call does not resume this coroutine too.
                await asyncio.create_task(self._tunnel.serve_direct(frames, caller))

    async def _handshake(self, frames: FrameSocket) -> Caller | None:
        """Exchanges a ticket's proofs, and returns its caller if the client's proof is right."""
        stream = SocketStream(frames, _HANDSHAKE_SECONDS)
        self._handshakes[stream.task] = None
        try:
            ticket = await stream.read(_HANDSHAKE_SECONDS)
            if not (redeemed := self._tickets.redeem(bytes(ticket or b""))):
                return None
            offer, caller = redeemed
            await stream.write([offer.server_proof], last=True)
            proof = await stream.read(_HANDSHAKE_SECONDS)
            return caller if hmac.compare_digest(proof or b"", offer.client_proof) else None
        finally:
            self._handshakes.pop(stream.task, None)
            stream.close()

    async def stop(self, grace_seconds: float) -> None:
        """Stops listening, and gives the calls in progress this long. Drain the tunnel first."""
        self._tickets.address = None
        self._acceptor.cancel()
        await asyncio.wait([self._acceptor])
        self._socket.close()
        if self.address.startswith("unix:"):
            Path(socket_path(self.address)).unlink(missing_ok=True)
        for task in self._handshakes:
            task.cancel()
        if self._connections:
            await asyncio.wait(self._connections, timeout=grace_seconds)
        for task in self._connections:
            task.cancel()
        if self._connections:
            await asyncio.wait(self._connections)


def _private_address() -> str:
    name = f"tensortable-{secrets.token_hex(8)}"
    # An abstract socket needs no writable folder, and leaves no file after a crash.
    return ABSTRACT + name if sys.platform == "linux" else f"unix:{tempfile.gettempdir()}/{name}"


def _listening_socket(address: str) -> tuple[socket.socket, str]:
    """Listens on an address, and returns the socket with the address that it got."""
    if address.startswith("unix:"):
        # Clients have working directories of their own.
        address = f"unix:{Path(socket_path(address)).absolute()}"
    # is_taken reads a path as gRPC does, with %-escapes.
    if is_taken(address.replace("%", "%25") if is_unix(address) else address):
        raise cannot_listen(address, "it is in use")
    try:
        if is_unix(address):
            if address.startswith("unix:") and (left := Path(socket_path(address))).is_socket():
                left.unlink()
            listener = socket.create_server(
                socket_path(address), family=socket.AF_UNIX, backlog=_BACKLOG
            )
        else:
            host, port = host_and_port(address)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server(
                (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
            )
            address = f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
    except (OSError, ValueError) as error:
        # create_server rewords the error of bind(), and loses the text of one with no number.
        original = error.__context__ or error
        raise cannot_listen(address, getattr(original, "strerror", None) or str(original)) from None
    listener.setblocking(False)
    return listener, address
