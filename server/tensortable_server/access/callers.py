"""Who is at the other end of the current call."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import grpc

from tensortable_core.errors import Reason, UnauthenticatedError
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.tokens import Token, digest_of


class Caller:
    """It lasts as long as its gRPC stream, while its token may be revoked at any time."""

    __slots__ = ("_keyring", "_peer", "digest")

    def __init__(
        self, context: grpc.aio.ServicerContext[Any, Any], keyring: Keyring | None
    ) -> None:
        self._peer = context.peer()
        self._keyring = keyring
        # Of the token that it sent, whether or not the server checks it.
        self.digest = _digest_in(context.invocation_metadata())

    @property
    def address(self) -> str:
        return unquote(self._peer).removeprefix("ipv4:").removeprefix("ipv6:")

    @property
    def identity(self) -> bytes:
        """The same for all callers with one token, and empty on a server without tokens."""
        return b"" if self._keyring is None else self.digest or b""

    def token(self) -> Token:
        """Its token as of now. Only for a server that has tokens."""
        if self.digest is None or self._keyring is None:
            raise UnauthenticatedError(
                "a token is needed, and none came; pass token= or set TENSORTABLE_TOKEN, or over "
                "plain gRPC send the metadata 'authorization: Bearer TOKEN'",
                Reason.NO_TOKEN,
            )
        token = self._keyring.find(self.digest)
        if token is None:
            raise UnauthenticatedError("the token is unknown, or was revoked", Reason.BAD_TOKEN)
        return token


# Set for each tunnel, and for each plain call whose route needs it.
current_caller: ContextVar[Caller] = ContextVar("current_caller")


def _digest_in(metadata: Any) -> bytes | None:
    for key, value in metadata or ():
        if key == "authorization":
            scheme, _, secret = value.partition(" ")
            if scheme.lower() == "bearer" and secret.strip():
                return digest_of(secret.strip())
    return None
