"""`tensortable serve`."""

import contextlib
import ipaddress
import logging
import resource
import signal
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer

import tensortable as tt
from tensortable_core.addresses import DEFAULT_ADDRESS, checked_address
from tensortable_core.limits import format_bytes
from tensortable_server import Server
from tensortable_server.allocator import keep_pages_warm

_log = logging.getLogger("tensortable")
_DEFAULT_DATA_DIR = Path("tensortable-data")


def serve(
    listen: Annotated[
        str,
        typer.Option(
            envvar="TENSORTABLE_LISTEN",
            metavar="ADDRESS",
            help="host:port or unix:path. Port 0 picks a free one, which the log shows.",
        ),
    ] = DEFAULT_ADDRESS,
    data_dir: Annotated[
        Path | None,
        typer.Option(
            envvar="TENSORTABLE_DATA_DIR",
            metavar="DIR",
            help="Where resources are stored.",
            show_default=f"./{_DEFAULT_DATA_DIR}",
        ),
    ] = None,
    in_memory: Annotated[
        bool,
        typer.Option("--in-memory", envvar="TENSORTABLE_IN_MEMORY", help="Store nothing on disk."),
    ] = False,
    memory_limit: Annotated[
        str | None,
        typer.Option(
            envvar="TENSORTABLE_MEMORY_LIMIT",
            metavar="SIZE",
            help="Such as 8GiB. Past it, writes are refused.",
            show_default="a share of the container's or the machine's memory",
        ),
    ] = None,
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
      tensortable serve
      tensortable serve --data-dir /var/lib/tensortable --memory-limit 8GiB
      tensortable serve --in-memory --listen unix:/tmp/tensortable.sock
    """
    if not (_is_local(checked_address(listen)) or insecure):
        raise typer.BadParameter(
            f"{listen} is not a loopback address, and anyone who reaches it could read, change "
            "and delete everything. Pass --insecure to allow that.",
            param_hint="--listen",
        )
    if in_memory and data_dir is not None:
        raise typer.BadParameter(
            "it cannot go with --data-dir or TENSORTABLE_DATA_DIR", param_hint="--in-memory"
        )
    directory = None if in_memory else data_dir or _DEFAULT_DATA_DIR
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    keep_pages_warm()
    _allow_many_open_files()
    # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    with Server(
        listen, data_dir=directory, memory_limit=memory_limit, lease_seconds=lease_seconds
    ) as server:
        _log.info(
            "TensorTable %s, %s, with a memory limit of %s, listening on %s",
            tt.__version__,
            f"storing in {str(directory.absolute())!r}" if directory else "in memory",
            format_bytes(server.memory_limit),
            server.address,
        )
        _log.info("%s: finishing the calls in progress", signal.Signals(signals.get()).name)
    _log.info("stopped")


def _allow_many_open_files() -> None:
    """Each connection and each mapped file takes one, and the usual 1,024 is soon gone."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    if address.startswith("unix:") or host.lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        # Any other name could resolve to anything by the time that gRPC looks it up.
        return False
