"""The image's health check: exits with 0 while the server is serving.

It asks on the metrics address, where it needs no token or certificate and need not import gRPC.
"""

import os
import socket
import sys

_LOOPBACK_OF = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def status_line(address: str) -> str:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    with socket.create_connection((_LOOPBACK_OF.get(host, host), int(port)), timeout=4) as link:
        link.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        return link.makefile("rb").read().decode("latin-1").partition("\r\n")[0]


if __name__ == "__main__":
    address = os.environ.get("TENSORTABLE_METRICS_LISTEN", "")
    try:
        answer = status_line(address)
    except (OSError, ValueError) as error:
        sys.exit(f"no answer at TENSORTABLE_METRICS_LISTEN={address}: {error}")
    if answer.split()[1:2] != ["200"]:
        sys.exit(f"not serving: {answer}")
