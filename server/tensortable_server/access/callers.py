"""The identity of the current call's caller."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar

from tensortable_core.errors import Reason, UnauthenticatedError
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.tokens import Token, digest_of


class Caller:
    """A client's address and token. It may outlast many calls, and the token's revocation."""

    __slots__ = ("_keyring", "address", "digest")

    def __init__(
        self, address: str, authorizations: Iterable[str], keyring: Keyring | None
    ) -> None:
        self.address = address
        self._keyring = keyring
        # The digest of the token that it sent, whether or not the server checks tokens.
        self.digest = _bearer_digest(authorizations)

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


def _bearer_digest(authorizations: Iterable[str]) -> bytes | None:
    for value in authorizations:
        scheme, _, secret = value.partition(" ")
        if scheme.lower() == "bearer" and secret.strip():
            return digest_of(secret.strip())
    return None
