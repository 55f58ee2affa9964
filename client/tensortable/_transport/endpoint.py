"""Where a server is, and how the client proves who it is there."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

import grpc

from tensortable._transport.tls import Tls, read_tls, tls_from_environment
from tensortable_core.addresses import DEFAULT_ADDRESS, checked_address, split_addresses
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.wire.options import CLIENT_OPTIONS

__all__ = ["Endpoint", "Tls"]

# What gRPC can carry. It would refuse anything else with an error that repeats the token.
_TOKEN = re.compile(r"[!-~]{0,4096}")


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
            token = os.environ.get("TENSORTABLE_TOKEN", "")
        if not isinstance(token, str):
            raise _bad(f"token must be a str; got a {type(token).__name__}")
        # One that was read from a file ends in a newline.
        if not _TOKEN.fullmatch(token := token.strip()):
            raise _bad("token must be at most 4,096 printable ASCII characters, with no spaces")
        if not isinstance(tls, Tls | None):
            raise _bad(f"tls must be a tt.Tls or None; got a {type(tls).__name__}")
        if tls := tls or tls_from_environment():
            read_tls(tls)
        addresses = split_addresses(address) if isinstance(address, str) else [address]
        return Endpoint(",".join(map(checked_address, addresses)), token or None, tls)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open_channel(self) -> grpc.Channel:
        if self.tls is None:
            return grpc.insecure_channel(self.address, CLIENT_OPTIONS)
        credentials = grpc.ssl_channel_credentials(*read_tls(self.tls))
        # Or gRPC would want a certificate for the socket's path.
        host = [("grpc.default_authority", "localhost")] if self.address.startswith("unix:") else []
        return grpc.secure_channel(self.address, credentials, [*CLIENT_OPTIONS, *host])


def _bad(message: str) -> InvalidArgumentError:
    """Never with the value, which may be a secret."""
    return InvalidArgumentError(message, Reason.BAD_ARGUMENT)
