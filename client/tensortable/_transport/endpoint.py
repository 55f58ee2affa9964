"""Where a server is, and how the client proves who it is there."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import grpc

from tensortable._arguments import bad_argument
from tensortable_core.addresses import DEFAULT_ADDRESS, checked_address
from tensortable_core.wire.options import CLIENT_OPTIONS

Pem: TypeAlias = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Tls:
    """TLS for `connect`. Each part is the path of a PEM file, or its bytes.

    `ca` signed the server's certificate, and defaults to the public roots. `cert` and `key` are
    the client's own, for a server that asks for them.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None

    @staticmethod
    def of(address: str | None, token: str | None, tls: Tls | None) -> Endpoint:
        """From the arguments of `connect`, and for those left out, the environment."""
        if address is None:
            address = os.environ.get("TENSORTABLE_ADDRESS") or DEFAULT_ADDRESS
        if token is None:
            token = os.environ.get("TENSORTABLE_TOKEN")
        if not isinstance(tls, Tls | None):
            raise bad_argument("tls", "a tt.Tls or None", tls)
        return Endpoint(checked_address(address), token or None, tls)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open_channel(self) -> grpc.Channel:
        if self.tls is None:
            return grpc.insecure_channel(self.address, CLIENT_OPTIONS)
        ca, key, cert = map(_read, (self.tls.ca, self.tls.key, self.tls.cert))
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        return grpc.secure_channel(self.address, credentials, CLIENT_OPTIONS)


def _read(pem: Pem | None) -> bytes | None:
    return pem if pem is None or isinstance(pem, bytes) else Path(pem).read_bytes()
