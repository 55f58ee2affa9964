"""Why a connection failed, where the cause lies in TLS and waiting will not mend it."""

from __future__ import annotations

import re
import socket
import ssl
import time
from contextlib import suppress
from urllib.parse import unquote

from tensortable._transport.endpoint import Endpoint
from tensortable._transport.tls import read_tls
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.pem import load_identity

_LONGEST_PROBE_SECONDS = 1.0
_HUNG_UP = re.compile(r"Socket closed|Connection reset|Broken pipe|end of TCP stream", re.I)
_ALERT = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)")
# With empty settings, which any HTTP/2 server answers.
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def tls_fault(endpoint: Endpoint, details: str, seconds: float) -> str | None:
    """The fault in TLS behind gRPC's `details`, if any. Finding it may take up to `seconds`."""
    if "WRONG_VERSION_NUMBER" in details:
        return "it does not use TLS; connect without tls=, --tls and TENSORTABLE_TLS_CA"
    if "CERTIFICATE_VERIFY_FAILED" in details:
        cause = details.partition("CERTIFICATE_VERIFY_FAILED")[2].removesuffix(": OK").strip(": ")
        return f"its certificate is not trusted ({cause[:200] or 'check the CA and the dates'})"
    if re.search(r"Hostname Verification|is not in peer certificate", details):
        is_unix = endpoint.address.startswith("unix:")
        host = "localhost" if is_unix else endpoint.address.rpartition(":")[0]
        return f"its certificate is not for the host name {host}"
    if _ALERT.search(details):
        return _refused_certificate(endpoint)
    # A gRPC server hangs up without a word, both on plain text and on a certificate it refuses.
    if _HUNG_UP.search(details):
        with suppress(OSError, InvalidArgumentError):
            return _probe(endpoint, time.monotonic() + min(seconds, _LONGEST_PROBE_SECONDS))
    return None


def _refused_certificate(endpoint: Endpoint) -> str:
    if endpoint.tls and endpoint.tls.cert:
        return "it refused this client's certificate; check who signed it, and its dates"
    return "it needs a client certificate; pass tt.Tls(cert=, key=) or --tls-client-cert"


def _probe(endpoint: Endpoint, until: float) -> str | None:
    """Shakes hands with the same server. No token is sent and nothing is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if endpoint.tls:
        _, key, chain = read_tls(endpoint.tls)
        if key and chain:
            load_identity(context, key, chain)
    with _connect(endpoint.address, until) as plain, context.wrap_socket(plain) as secured:
        if endpoint.tls is None:
            return "it uses TLS; pass tls=tt.Tls(ca=...), --tls-ca or TENSORTABLE_TLS_CA"
        secured.settimeout(_left(until))
        with suppress(ConnectionError, ssl.SSLError):
            secured.sendall(_HTTP2_PREFACE)
            if secured.recv(1):
                return None
    # A proxy whose server is away also hangs up after a handshake. TLS 1.2 tells the two apart,
    # as there a refused certificate ends the handshake itself.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with _connect(endpoint.address, until) as plain:
        try:
            context.wrap_socket(plain).close()
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionError):
            return _refused_certificate(endpoint)
    return None


def _left(until: float) -> float:
    return max(until - time.monotonic(), 0.001)


def _connect(address: str, until: float) -> socket.socket:
    seconds = _left(until)
    if not address.startswith("unix:"):
        host, _, port = address.rpartition(":")
        return socket.create_connection((host.strip("[]"), int(port)), seconds)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(seconds)
        connection.connect(unquote(address.removeprefix("unix:")))
    except OSError:
        connection.close()
        raise
    return connection
