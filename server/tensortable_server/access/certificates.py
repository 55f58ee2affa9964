"""The server's TLS files, which are read again for each new connection."""

from __future__ import annotations

import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import grpc

from tensortable_core.errors import InvalidArgumentError, ResourceExhaustedError
from tensortable_core.pem import check_dates, read_certificates, read_identity, ssl_context

_log = logging.getLogger(__name__)
# The key and its chain, and the clients' CA.
_Contents: TypeAlias = tuple[tuple[bytes, bytes], bytes | None]


@dataclass(frozen=True)
class TlsFiles:
    """The paths of a server's certificate, its key, and the CA of its clients."""

    cert: Path
    key: Path
    client_ca: Path | None


class Certificates:
    """Gives gRPC and the direct listener the latest usable contents of the TLS files."""

    def __init__(self, files: TlsFiles) -> None:
        self._files = files
        # The latest usable contents, and those that gRPC has.
        self._latest = self._in_use = self._read()
        self._logged_fault = ""

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(
            self._configuration(),
            self._if_changed,  # type: ignore[arg-type]
            require_client_authentication=self._files.client_ca is not None,
        )

    def ssl_context(self) -> ssl.SSLContext:
        self._read_if_usable()
        (key, chain), client_ca = self._latest
        return ssl_context(client_ca, key, chain, is_server=True)

    def _read(self) -> _Contents:
        files = self._files
        ca = read_certificates(files.client_ca, "TLS client CA") if files.client_ca else None
        return read_identity(files.cert, files.key), ca

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        identity, client_ca = self._in_use
        return grpc.ssl_server_certificate_configuration([identity], client_ca)

    def are_usable(self) -> bool:
        """Checks the files now, because the next handshake may be a long time away."""
        self._read_if_usable()
        return not self._logged_fault

    def _read_if_usable(self) -> None:
        """Reads the files, or logs their fault once."""
        try:
            found = self._read()
            check_dates(self._files.cert, chain=found[0][1])
        except ResourceExhaustedError:
            # The files are not at fault, and the next handshake reads them again.
            return
        except InvalidArgumentError as error:
            # Two files cannot be replaced at one instant, so this is a normal step of a rotation.
            if self._logged_fault != str(error):
                _log.error("keeping the earlier TLS files: %s", error)
            self._logged_fault = str(error)
            return
        self._logged_fault, self._latest = "", found

    def _if_changed(self) -> grpc.ServerCertificateConfiguration | None:
        """Returns any new configuration. gRPC calls it in its own thread before each handshake."""
        self._read_if_usable()
        if self._latest == self._in_use:
            return None
        self._in_use = self._latest
        _log.info("the TLS files changed, and new connections use them")
        return self._configuration()
