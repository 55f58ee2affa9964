"""Loopback ports that stay free while their server is down."""

import contextlib
import random
import socket

# Systems take the ports of outgoing connections, and of "port 0", from above this range.
_PORTS = range(20_000, 32_000)


class Port:
    """A free TCP port, which no other `Port` on this machine takes until this one is closed."""

    def __init__(self) -> None:
        # The claim is the UDP port of the same number, which leaves the TCP port to the server.
        self._claim = socket.socket(type=socket.SOCK_DGRAM)
        # Tests seed the global generator, so parallel workers would all try the same ports.
        for self.number in random.SystemRandom().choices(_PORTS, k=1000):
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", self.number)):
                self._claim.bind(("127.0.0.1", self.number))
                return
        self.close()
        raise OSError(f"found no free port on 127.0.0.1 from {_PORTS[0]} to {_PORTS[-1]}")

    def close(self) -> None:
        self._claim.close()
