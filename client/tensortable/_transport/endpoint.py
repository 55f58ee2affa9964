"""Where a server is, and how the client proves who it is there."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from multiprocessing.reduction import ForkingPickler
from typing import Any

import grpc

from tensortable._arguments import checked_choice
from tensortable._transport.tls import Tls, is_switched_on, read_tls, tls_from_environment
from tensortable_core.addresses import (
    DEFAULT_ADDRESS,
    checked_address,
    is_loopback,
    split_addresses,
)
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.wire.options import CLIENT_OPTIONS

# What gRPC can carry. It would refuse anything else with an error that repeats the token.
_TOKEN = re.compile(r"[!-~]{0,4096}")
TRANSPORTS = ("auto", "grpc", "direct")


@dataclass(frozen=True)
class Endpoint:
    """A server's address, with the token and TLS settings for it."""

    address: str
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    insecure: bool = False
    # One of TRANSPORTS.
    transport: str = "auto"

    @staticmethod
    def of(
        address: str | None,
        token: str | None,
        tls: Tls | None,
        insecure: bool | None,
        transport: str | None,
    ) -> Endpoint:
        """From the arguments of `connect`, and for those left out, the environment."""
        if address is None:
            address = os.environ.get("TENSORTABLE_ADDRESS") or DEFAULT_ADDRESS
        if not isinstance(tls, Tls | None):
            raise _bad(f"tls must be a tt.Tls or None; got a {type(tls).__name__}")
        if tls := tls or tls_from_environment():
            read_tls(tls)
        if insecure is None:
            insecure = is_switched_on("TENSORTABLE_INSECURE")
        if transport is None:
            chosen = os.environ.get("TENSORTABLE_TRANSPORT", "").strip().lower() or "auto"
            transport = checked_choice(chosen, "TENSORTABLE_TRANSPORT", TRANSPORTS)
        transport = checked_choice(transport, "transport", TRANSPORTS)
        given = split_addresses(address) if isinstance(address, str) else [address]
        addresses = [checked_address(each) for each in given]
        endpoint = Endpoint(",".join(addresses), _checked_token(token), tls, insecure, transport)
        for each in addresses:
            endpoint._check_private(each)
        return endpoint

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be saved and shared, so it has no token, and no key or certificate."""
        return _with_own_credentials, (self.address, self.tls and Tls(self.tls.ca), self.transport)

    def _check_private(self, address: str) -> None:
        if self.token and not (self.tls or self.insecure or is_loopback(address)):
            raise FailedPreconditionError(
                f"{address} is not a loopback address, and without TLS the token would cross the "
                "network in the clear; use TLS (tls=tt.Tls(), --tls), or allow this with "
                "insecure=True, --insecure or TENSORTABLE_INSECURE=1",
                Reason.INSECURE,
            )

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open_channel(self) -> grpc.Channel:
        # Again, for a node that a cluster named, and for an endpoint that was unpickled.
        self._check_private(self.address)
        # Instrumentation wraps this, and would show a tunnel as one long call that failed.
        connect: Callable[..., grpc.Channel] = inspect.unwrap(
            grpc.secure_channel if self.tls else grpc.insecure_channel
        )
        if self.tls is None:
            return connect(self.address, CLIENT_OPTIONS)
        credentials = grpc.ssl_channel_credentials(*read_tls(self.tls))
        # Or gRPC would want a certificate for the socket's path.
        host = [("grpc.default_authority", "localhost")] if self.address.startswith("unix:") else []
        return connect(self.address, credentials, [*CLIENT_OPTIONS, *host])


def _with_own_credentials(address: str, pickled: Tls | None, transport: str = "auto") -> Endpoint:
    """An unpickled endpoint. Pickles name this function, so it must keep its name and module."""
    tls = tls_from_environment() or pickled
    if tls and pickled and tls.ca is None:
        tls = replace(tls, ca=pickled.ca)
    insecure = is_switched_on("TENSORTABLE_INSECURE")
    return Endpoint(address, _checked_token(None), tls, insecure, transport)


# What multiprocessing sends to its workers is never stored.
ForkingPickler.register(
    Endpoint, lambda it: (Endpoint, (it.address, it.token, it.tls, it.insecure, it.transport))
)


def _checked_token(token: object) -> str | None:
    if token is None:
        token = os.environ.get("TENSORTABLE_TOKEN", "")
    if not isinstance(token, str):
        raise _bad(f"token must be a str; got a {type(token).__name__}")
    # One that was read from a file ends in a newline.
    if not _TOKEN.fullmatch(token := token.strip()):
        raise _bad("token must be at most 4,096 printable ASCII characters, with no spaces")
    return token or None


def _bad(message: str) -> InvalidArgumentError:
    """The error for a bad argument. It never shows the value, which may be a secret."""
    return InvalidArgumentError(message, Reason.BAD_ARGUMENT)
