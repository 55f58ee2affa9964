"""Whether an address is taken. gRPC does not always say."""

import contextlib
import errno
import socket
from urllib.parse import unquote

from tensortable_core.errors import Reason, UnavailableError


def cannot_listen(address: str, cause: str) -> UnavailableError:
    return UnavailableError(f"cannot listen on {address}: {cause}", Reason.CANNOT_LISTEN)


def is_taken(address: str) -> bool:
    # gRPC reports every other kind of fault itself.
    with contextlib.suppress(OSError, UnicodeError):
        if address.startswith("unix:"):
            return _has_listener(unquote(address.removeprefix("unix:")))
        host, _, port = address.rpartition(":")
        return _is_partly_bound(host.strip("[]"), int(port))
    return False


def _has_listener(path: str) -> bool:
    """gRPC would unlink a live server's socket, and take its clients."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) in (0, errno.EAGAIN)


def _is_partly_bound(host: str, port: int) -> bool:
    """gRPC settles for any one of a host's addresses, so two servers could split "localhost"."""
    for family, kind, _, _, where in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False
