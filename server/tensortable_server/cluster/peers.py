"""The calls that a node makes to the others."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from tensortable_core.addresses import is_loopback
from tensortable_core.errors import Reason, UnavailableError
from tensortable_core.proto.cluster_pb2 import Names, NamesRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.methods import Method, Request, Response
from tensortable_core.wire.options import CLIENT_OPTIONS
from tensortable_server.access.certificates import TlsFiles

_STALL_SECONDS = 10.0
_DENIED = grpc.StatusCode.PERMISSION_DENIED


@dataclass(frozen=True)
class Peers:
    """Calls other nodes, with TLS if this node has TLS."""

    tls: TlsFiles | None
    ca: str | None
    token_file: str | None
    # Whether the token may go to another machine without TLS.
    insecure: bool
    # By address: the channels whose last calls were answered, and which no call is using.
    _idle: dict[str, list[grpc.aio.Channel]] = field(default_factory=dict)

    async def scan(self, address: str, ref: Ref) -> AsyncGenerator[Packet[ScanResponse], None]:
        """Yields the rows of a shard from another node, with a checksum for each part."""
        request = ScanRequest(
            resource=ref, with_checksum=True, accepts_packed=True, accepts_quantized=True
        ).SerializeToString()
        with _as_unreachable(address):
            async with self._channel(address) as channel:
                scan: Any = channel.unary_stream(methods.SCAN.path)
                call = scan(request, metadata=self._metadata())
                while True:
                    async with asyncio.timeout(_STALL_SECONDS):
                        data = await call.read()
                    if not isinstance(data, bytes):
                        return
                    yield decode(ScanResponse, data)

    async def names(self, address: str, request: NamesRequest, timeout: float) -> Names:
        return await self.call(address, methods.GET_NAMES, Packet(request), timeout)

    async def call(
        self,
        address: str,
        method: Method[Request, Response],
        request: Packet[Request],
        timeout: float,
    ) -> Response:
        async with self._borrowed(address) as channel:
            call: Any = channel.unary_unary(method.path)
            message = b"".join(encode(request))
            data = await call(message, metadata=self._metadata(), timeout=timeout)
        return decode(method.response, data).head

    async def upload(
        self,
        address: str,
        method: Method[Request, Response],
        requests: AsyncGenerator[Packet[Request], None],
        timeout: float,
    ) -> Response:
        """Makes a call with many requests. `timeout` is for the reply, once the last has gone."""
        async with self._borrowed(address) as channel, aclosing(requests):
            start: Any = channel.stream_unary(method.path)
            call = start(metadata=self._metadata())
            # A node may reply before it has taken them all, and the reply then says why.
            with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                async for request in requests:
                    async with asyncio.timeout(_STALL_SECONDS):
                        await call.write(b"".join(encode(request)))
            async with asyncio.timeout(timeout):
                await call.done_writing()
                return decode(method.response, await call).head

    @asynccontextmanager
    async def _borrowed(self, address: str) -> AsyncIterator[grpc.aio.Channel]:
        """A channel for one call, which is kept for another if this one is answered."""
        with _as_unreachable(address):
            idle = self._idle.setdefault(address, [])
            channel = idle.pop() if idle else self._channel(address)
            try:
                yield channel
            except BaseException:
                # A channel that has failed would back off for minutes, and keep old certificates.
                await channel.close()
                raise
            idle.append(channel)

    async def close(self) -> None:
        while self._idle:
            for channel in self._idle.popitem()[1]:
                await channel.close()

    def _channel(self, address: str) -> grpc.aio.Channel:
        if self.tls is None:
            if self.token_file and not (self.insecure or is_loopback(address)):
                raise OSError(
                    "the peer token would cross the network in the clear; give this node TLS, or "
                    "pass --insecure (insecure=True) to allow that"
                )
            return grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
        # The files are read each time, so that rotated certificates take effect.
        ca = self.ca or self.tls.client_ca
        credentials = grpc.ssl_channel_credentials(
            Path(ca).read_bytes() if ca else None,
            self.tls.key.read_bytes(),
            self.tls.cert.read_bytes(),
        )
        return grpc.aio.secure_channel(address, credentials, CLIENT_OPTIONS)

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        token = Path(self.token_file).read_bytes().strip() if self.token_file else b""
        if not re.fullmatch(rb"[!-~]*", token):
            raise OSError(f"{self.token_file} must hold one token and nothing else")
        return (("authorization", f"Bearer {token.decode()}"),) if token else ()


@contextmanager
def _as_unreachable(address: str) -> Iterator[None]:
    try:
        yield
    except (grpc.aio.AioRpcError, OSError) as error:
        cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else repr(error)
        if isinstance(error, grpc.aio.AioRpcError) and error.code() is _DENIED:
            cause = f"{cause}; the token in --peer-token-file needs *=admin"
        raise UnavailableError(f"the node at {address}: {cause}", Reason.UNREACHABLE) from None
