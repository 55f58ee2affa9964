"""`tensortable serve`."""

import ipaddress
import logging
import signal
from queue import SimpleQueue
from typing import Annotated

import typer

import tensortable as tt
from tensortable_core.addresses import DEFAULT_ADDRESS, checked_address
from tensortable_server import Server
from tensortable_server.allocator import keep_pages_warm

_log = logging.getLogger("tensortable")


def serve(
    listen: Annotated[
        str,
        typer.Option(
            envvar="TENSORTABLE_LISTEN",
            metavar="ADDRESS",
            help="host:port or unix:path. Port 0 picks a free one, which the log shows.",
        ),
    ] = DEFAULT_ADDRESS,
    in_memory: Annotated[
        bool,
        typer.Option("--in-memory", envvar="TENSORTABLE_IN_MEMORY", help="Store nothing on disk."),
    ] = False,
    lease_seconds: Annotated[
        float,
        typer.Option(
            envvar="TENSORTABLE_LEASE_SECONDS",
            metavar="SECONDS",
            help="How long a silent client keeps its pins.",
        ),
    ] = 30,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure",
            envvar="TENSORTABLE_INSECURE",
            help="Allow an address that other machines can reach.",
        ),
    ] = False,
) -> None:
    """Run a server until SIGTERM or Ctrl-C.

    Examples:
      tensortable serve --in-memory
      tensortable serve --in-memory --listen unix:/tmp/tensortable.sock
    """
    if not (_is_local(checked_address(listen)) or insecure):
        raise typer.BadParameter(
            f"{listen} is not a loopback address, and anyone who reaches it could read, change "
            "and delete everything. Pass --insecure to allow that.",
            param_hint="--listen",
        )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    keep_pages_warm()
    # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    with Server(listen, lease_seconds=lease_seconds) as server:
        _log.info("TensorTable %s, in memory, listening on %s", tt.__version__, server.address)
        _log.info("%s: finishing the calls in progress", signal.Signals(signals.get()).name)
    _log.info("stopped")


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    if address.startswith("unix:") or host.lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        # Any other name could resolve to anything by the time that gRPC looks it up.
        return False
