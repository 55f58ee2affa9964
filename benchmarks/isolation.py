"""Moves the benchmark into a network namespace that has only loopback.

TensorFlow's server listens on every interface, even when given 127.0.0.1, and runs any graph that
it is sent. So it is started only in such a namespace.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_UNSHARE = ("unshare", "--map-root-user", "--net")
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
# struct ifreq, with the interface's name and its flags.
_REQUEST = struct.Struct("16sH22x")


def is_isolated() -> bool:
    """Whether no interface but loopback is up."""
    return not any(_flags(name) & _IFF_UP for _, name in socket.if_nameindex() if name != "lo")


def isolate() -> None:
    """Starts this program again in a new namespace, if it needs one and the system allows it."""
    if not is_isolated():
        if shutil.which("unshare") and subprocess.call([*_UNSHARE, "true"]) == 0:
            os.execvp("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]])
    elif not _flags("lo") & _IFF_UP:
        _flags("lo", _SIOCSIFFLAGS, _flags("lo") | _IFF_UP)


def _flags(interface: str, operation: int = _SIOCGIFFLAGS, flags: int = 0) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, operation, _REQUEST.pack(interface.encode(), flags))
    return int(_REQUEST.unpack(answer)[1])
