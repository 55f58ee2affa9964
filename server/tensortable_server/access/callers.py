"""The identity of the current call's caller, to which its write ids are tied."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any

from tensortable_core.errors import Reason, UnauthenticatedError
from tensortable_core.limits import MAX_WRITER_BYTES
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.tokens import Token, digest_of


class Caller:
    """A client's address and token. It may outlast many calls, and the token's revocation."""

    __slots__ = ("_keyring", "address", "digest", "gives_up_at", "secret")

    def __init__(
        self,
        address: str,
        authorizations: Iterable[str],
        keyring: Keyring | None,
        seconds_left: float | None = None,
    ) -> None:
        self.address = address
        # The deadline of its gRPC call by the monotonic clock, if it set one.
        self.gives_up_at = None if seconds_left is None else time.monotonic() + seconds_left
        self._keyring = keyring
        # The token that it sent, which a node passes on with the calls that it forwards.
        self.secret = _bearer_token(authorizations)
        # The token's digest, whether or not the server checks tokens.
        self.digest = None if self.secret is None else digest_of(self.secret)

    @property
    def identity(self) -> bytes:
        """The same for all callers with one token, and empty on a server without tokens."""
        return b"" if self._keyring is None else self.digest or b""

    def token(self) -> Token:
        """Returns its token as of now, or raises. Only a server that has tokens calls this."""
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


# A transport sets it in the task that serves a stream.
current_caller: ContextVar[Caller] = ContextVar("current_caller")


def _bearer_token(authorizations: Iterable[str]) -> str | None:
    for value in authorizations:
        scheme, _, secret = value.partition(" ")
        if scheme.lower() == "bearer" and secret.strip():
            return secret.strip()
    return None


async def bind_write_ids(
    method: Method[Any, Any], first: Packet[Any], request: Packet[Any]
) -> None:
    """The interceptor that hashes a request's write ids with the digest of its caller's token.

    Otherwise one token could be given another's remembered reply, or supersede its write. A server
    without tokens does this too, so that it knows a retry after tokens are turned on or off.
    """
    if (digest := current_caller.get().digest) is None:
        return
    for field in _write_id_fields(method):
        write_id = getattr(request.head, field)
        if 0 < len(write_id.writer) <= MAX_WRITER_BYTES:
            write_id.writer = hashlib.blake2b(write_id.writer, key=digest, digest_size=16).digest()


@cache
def _write_id_fields(method: Method[Any, Any]) -> list[str]:
    fields = method.request.DESCRIPTOR.fields
    return [field.name for field in fields if field.message_type is WriteId.DESCRIPTOR]
