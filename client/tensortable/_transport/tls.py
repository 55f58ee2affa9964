"""The client's TLS settings."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, TypeAlias

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.pem import only_certificates, read_certificates, read_identity

Pem: TypeAlias = str | os.PathLike[str] | bytes

_PARTS = ("ca", "cert", "key")
# Not the server's TENSORTABLE_TLS_CERT and _KEY, as both may be set in one shell.
_VARIABLES = ("TENSORTABLE_TLS_CA", "TENSORTABLE_TLS_CLIENT_CERT", "TENSORTABLE_TLS_CLIENT_KEY")
_ON, _OFF = ("1", "true", "t", "yes", "y", "on"), ("", "0", "false", "f", "no", "n", "off")


@dataclass(frozen=True, repr=False)
class Tls:
    """TLS for `connect`. Each part is the path of a PEM file, or its contents.

    `ca` signed the server's certificate, and defaults to the public roots. `cert` and `key` are
    the client's own, for a server that asks for them. Files are read again for each connection.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = None

    def __post_init__(self) -> None:
        for part in _PARTS:
            object.__setattr__(self, part, _source(getattr(self, part), part))
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError(
                "a client certificate and its key must be given together", Reason.BAD_ARGUMENT
            )

    def __repr__(self) -> str:
        given = {part: value for part in _PARTS if (value := getattr(self, part)) is not None}
        # A certificate's contents may have its key in them too.
        shown = (
            f"{part}={repr(str(value)) if isinstance(value, Path) and part != 'key' else '...'}"
            for part, value in given.items()
        )
        return f"Tls({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be saved and shared, so it has paths and certificates, but never a key."""
        ca, cert = (
            only_certificates(part) if isinstance(part, bytes) else part
            for part in (self.ca, self.cert)
        )
        if isinstance(self.key, bytes):
            return _with_own_key, (ca,)
        return Tls, (ca, cert, self.key)

    def __copy__(self) -> Tls:
        return self

    def __deepcopy__(self, memo: object) -> Tls:
        return self


def _with_own_key(ca: Pem | None) -> Tls:
    """Unpickles a Tls. Pickles name this function, so it must keep its name and module."""
    return replace(tls_from_environment() or Tls(), ca=ca)


# What multiprocessing sends to its workers is never stored.
ForkingPickler.register(Tls, lambda it: (Tls, (it.ca, it.cert, it.key)))


def read_tls(tls: Tls) -> tuple[bytes | None, bytes | None, bytes | None]:
    """The CA, the key and the chain, as grpc.ssl_channel_credentials takes them."""
    ca, cert, key = (_source(getattr(tls, part), part) for part in _PARTS)
    key_pem, chain = (None, None) if cert is None or key is None else read_identity(cert, key)
    return None if ca is None else read_certificates(ca, "TLS CA"), key_pem, chain


def tls_from_environment() -> Tls | None:
    files = [os.environ.get(variable) or None for variable in _VARIABLES]
    return Tls(*files) if is_switched_on("TENSORTABLE_TLS") or any(files) else None


def is_switched_on(variable: str) -> bool:
    switch = os.environ.get(variable, "").strip().lower()
    if switch not in _ON + _OFF:
        raise InvalidArgumentError(
            f"{variable} must be 1 or 0; got {quoted(switch)}", Reason.BAD_ARGUMENT
        )
    return switch in _ON


def _source(given: object, part: str) -> Path | bytes | None:
    """One part of a Tls as an absolute path, or as its contents."""
    if given is None or isinstance(given, bytes):
        return given
    if isinstance(given, str | os.PathLike) and (text := os.fsdecode(given)):
        if isinstance(given, str) and "-----BEGIN " in text:
            return text.encode(errors="replace")
        # Absolute, as it is read again later and in other processes.
        return Path(text).expanduser().absolute()
    got = "an empty str" if given == "" else f"a {type(given).__name__}"
    raise InvalidArgumentError(
        f"Tls's {part} must be a path or PEM bytes; got {got}", Reason.BAD_ARGUMENT
    )
