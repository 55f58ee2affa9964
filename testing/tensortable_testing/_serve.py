"""The program that a ServerProcess runs."""

import contextlib
import json
import signal
import sys
import time
from typing import Any

from tensortable_server import Cluster, Server


def serve(address: str, cluster: dict[str, Any] | None = None, **options: Any) -> None:
    """Serves until SIGTERM. The parent reads stdout for the address, or for why there is none."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server = Server(address, cluster=Cluster(**cluster) if cluster else None, **options)
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
        sys.exit(1)
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"{server.address} is serving", flush=True)
        while True:
            # A signal that lands on another thread would not end a long sleep.
            time.sleep(0.25)


if __name__ == "__main__":
    serve(sys.argv[1], **json.loads(sys.argv[2]))
