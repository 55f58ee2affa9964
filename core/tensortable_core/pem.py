"""Reads and checks PEM files. Given a bad one, gRPC would only fail each handshake."""

from __future__ import annotations

import base64
import functools
import os
import re
import ssl
import stat
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, NoReturn

from tensortable_core import x509
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MIB, format_bytes
from tensortable_core.shortages import as_shortage, translate_shortages

_MAX_BYTES = 16 * MIB
_BEGIN = b"-----BEGIN "
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_PRIVATE_KEY = re.compile(rb"-----BEGIN (?:RSA )?PRIVATE KEY-----[^-]*-----END ")


def read_credentials(source: Path | bytes, what: str) -> bytes:
    """Reads a certificate or key file, or passes its bytes through. `what` names it in errors."""
    if isinstance(source, bytes):
        return source
    try:
        status = source.stat()
        # A pipe would block, and could not be read again.
        is_regular = stat.S_ISREG(status.st_mode)
        if is_regular and status.st_size <= _MAX_BYTES:
            return source.read_bytes()
    except (OSError, ValueError) as error:
        if shortage := as_shortage(error, f"read the {what}"):
            raise shortage from None
        cause = getattr(error, "strerror", None) or "its path is not valid"
        raise _bad(source, what, f"cannot be read: {cause}") from None
    if not is_regular:
        raise _bad(source, what, "is not a regular file")
    raise _bad(source, what, f"is over the limit of {format_bytes(_MAX_BYTES)}")


def read_certificates(source: Path | bytes, what: str) -> bytes:
    """Reads PEM certificates, and raises unless gRPC can use at least one."""
    data = read_credentials(source, what)
    if problem := _problem_with_certificates(data):
        raise _bad(source, what, problem)
    return data


def only_certificates(data: bytes) -> bytes:
    """Drops everything but the certificates from PEM text, such as a private key."""
    return b"\n".join(_CERTIFICATE.findall(data))


def read_identity(cert: Path | bytes, key: Path | bytes) -> tuple[bytes, bytes]:
    """Reads a private key and its certificate chain, and raises unless gRPC can use them."""
    chain = read_certificates(cert, "TLS certificate")
    secret = read_credentials(key, "TLS key")
    with translate_shortages("check the TLS key"):
        if problem := _problem_with_key(secret, chain):
            raise _bad(key, "TLS key", problem)
    return secret, chain


def check_dates(source: Path, chain: bytes) -> None:
    """Raises unless the first certificate of a chain from read_identity() is valid now."""
    start, end = _parsed(chain)[0].validity
    if not start <= datetime.now(UTC) <= end:
        raise _bad(source, "TLS certificate", f"is valid only from {start} to {end}")


@functools.lru_cache(maxsize=8)
def ssl_context(
    ca: bytes | None, key: bytes | None, chain: bytes | None, *, is_server: bool
) -> ssl.SSLContext:
    """Makes a context that checks its peer as gRPC does with the same files."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if is_server:
        # A ticket would make an idle connection readable, which a client takes for its end.
        context.num_tickets = 0
    if ca:
        context.load_verify_locations(cadata=only_certificates(ca).decode("ascii"))
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    elif not is_server:
        context.load_default_certs()
    if key and chain:
        load_identity(context, key, only_certificates(chain))
    return context


def load_identity(context: ssl.SSLContext, key: bytes, chain: bytes) -> None:
    """Loads a key and its chain into a context, through the file that `ssl` insists on."""
    file, path = _scratch_file()
    with file:
        file.write(chain + b"\n" + key)
        file.flush()
        context.load_cert_chain(path, password=_no_password)


def _scratch_file() -> tuple[IO[bytes], str]:
    """Opens a temporary file, and returns it with a path to it."""
    # Keep it in memory if possible, as it holds a key and a container's disk may be read-only.
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        descriptor = os.memfd_create("pem")
        return os.fdopen(descriptor, "wb"), f"/proc/self/fd/{descriptor}"
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    return file, file.name


class _EncryptedError(Exception):
    """A private key needs a password."""


def _no_password() -> NoReturn:
    # Without this callback, OpenSSL would ask for the password at the terminal.
    raise _EncryptedError


@functools.lru_cache(maxsize=8)
def _problem_with_certificates(data: bytes) -> str | None:
    certificates = _CERTIFICATE.findall(data)
    if data.count(_BEGIN) != data.count(b"-----END "):
        return "is cut short"
    if not certificates:
        return "holds no PEM certificate"
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=b"\n".join(certificates).decode("ascii"))
        kinds = [each.key_kind for each in _parsed(data)]
    except (ssl.SSLError, ValueError, IndexError):
        return "holds a damaged certificate"
    # A bundle of authorities may have others too, which gRPC passes over.
    return None if set(kinds) & set(x509.ISSUER_KEYS) else _unusable_key(kinds[0])


@functools.lru_cache(maxsize=8)
def _problem_with_key(key: bytes, chain: bytes) -> str | None:
    try:
        # Drop any key in the chain's file, or OpenSSL would check that key instead.
        certificates = b"\n".join(_CERTIFICATE.findall(chain))
        load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), key, certificates)
    except _EncryptedError:
        return "is encrypted, and gRPC cannot take a password"
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            return "does not belong to the certificate"
        if error.reason and "TOO_" in error.reason:
            return f"or its certificate is too weak ({error.reason})"
        return "holds no usable PEM private key"
    return _problem_for_grpc(key, chain)


def _problem_for_grpc(key: bytes, chain: bytes) -> str | None:
    """Says why gRPC cannot use a key and chain that Python's `ssl` has accepted."""
    own, *issuers = _parsed(chain)
    if own.key_kind not in x509.HANDSHAKE_KEYS:
        return _unusable_key(own.key_kind)
    block = _PRIVATE_KEY.search(key)
    if own.key_kind == "RSA" and block and x509.has_extra_primes(_der(block[0])):
        return _unusable_key("RSA with more than two primes")
    if issuers and issuers[0].key_kind not in x509.ISSUER_KEYS:
        return f"has a certificate whose issuer {_unusable_key(issuers[0].key_kind)}"
    if not (own.is_self_signed or own.has_usable_signature):
        return (
            "has a certificate whose signature gRPC cannot verify; have it signed with SHA-256, "
            "and RSA (PKCS #1 v1.5) or ECDSA"
        )
    return None


def _unusable_key(kind: str) -> str:
    return f"uses {kind}, which gRPC cannot use; it needs RSA, P-256 or P-384"


def _parsed(chain: bytes) -> list[x509.Certificate]:
    return [x509.Certificate(_der(block)) for block in _CERTIFICATE.findall(chain)]


def _der(block: bytes) -> bytes:
    return base64.b64decode(block.split(b"-----")[2])


def _bad(source: Path | bytes, what: str, problem: str) -> InvalidArgumentError:
    # A key that was given in place of a path must not be repeated.
    is_shown = isinstance(source, Path) and "-----BEGIN " not in str(source)
    where = f" {quoted(str(source), 400)}" if is_shown else ""
    return InvalidArgumentError(f"the {what}{where} {problem}", Reason.BAD_FILE)
