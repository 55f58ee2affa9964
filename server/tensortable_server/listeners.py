"""Whether a server can listen on an address, and how many connections it may accept."""

import contextlib
import errno
import os
import resource
import socket
from urllib.parse import unquote

from tensortable_core.addresses import host_and_port, is_unix, socket_path
from tensortable_core.errors import Reason, UnavailableError

_LARGEST_OPTION = 1 << 30
# This is enough for the event loop, gRPC, the listeners and the catalog.
_DESCRIPTORS_TO_START = 16


def cannot_listen(address: str, cause: str) -> UnavailableError:
    return UnavailableError(f"cannot listen on {address}: {cause}", Reason.CANNOT_LISTEN)


def check_descriptors_to_start() -> None:
    """Raises OSError if there are too few, as gRPC would then abort the whole process."""
    with contextlib.ExitStack() as opened:
        for _ in range(_DESCRIPTORS_TO_START):
            opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def max_connections() -> int:
    """Returns half of the process's file descriptors, which leaves the rest for its files."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit // 2 if 0 < limit < 2 * _LARGEST_OPTION else _LARGEST_OPTION


def is_taken(address: str) -> bool:
    # gRPC reports every other kind of fault itself.
    with contextlib.suppress(OSError, UnicodeError):
        if is_unix(address):
            return _has_listener(unquote(socket_path(address)))
        return _is_partly_bound(*host_and_port(address))
    return False


def _has_listener(path: str) -> bool:
    """Whether a live server has the socket. gRPC would unlink it, and take its clients."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) in (0, errno.EAGAIN)


def _is_partly_bound(host: str, port: int) -> bool:
    """Whether any of the host's addresses is in use. gRPC would listen on just the others."""
    for family, kind, _, _, where in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False
