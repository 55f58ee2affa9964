"""`tensortable serve`."""

import contextlib
import logging
import os
import resource
import signal
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import typer

import tensortable as tt
from tensortable_cli.options import setting, switch
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.errors import Reason
from tensortable_core.limits import format_bytes
from tensortable_server import Cluster, Server
from tensortable_server.admin import keep_pages_warm, keep_pauses_short, log_to_stderr

_log = logging.getLogger("tensortable")
_DEFAULT_DATA_DIR = Path("tensortable-data")
_SIGNAL_CHECK_SECONDS = 0.25


class _LogFormat(StrEnum):
    """The choices of --log-format."""

    TEXT = "text"
    JSON = "json"


_ACCESS = "Access"
_DIRECT = "Direct transport"
_access = partial(setting, rich_help_panel=_ACCESS)
_direct = partial(setting, rich_help_panel=_DIRECT)
_cluster = partial(setting, rich_help_panel="Cluster")


@dataclass(frozen=True)
class _AccessOptions:
    """The options that say who may call, named as Server's arguments are."""

    tls_cert: Path | None = _access(
        "TENSORTABLE_TLS_CERT", "FILE", "Use TLS, with this PEM certificate."
    )
    tls_key: Path | None = _access("TENSORTABLE_TLS_KEY", "FILE", "That certificate's private key.")
    tls_client_ca: Path | None = _access(
        "TENSORTABLE_TLS_CLIENT_CA", "FILE", "Demand client certificates signed by this CA."
    )
    tokens: Path | None = _access(
        "TENSORTABLE_TOKENS", "FILE", "Demand a token that `tensortable token` put here."
    )
    insecure: bool = switch(
        "TENSORTABLE_INSECURE",
        "Allow other machines in without TLS and either tokens or client certificates, "
        "and send them etcd's password and the peer token without TLS.",
        rich_help_panel=_ACCESS,
    )
    insecure_metrics: bool = switch(
        "TENSORTABLE_INSECURE_METRICS",
        "Allow other machines in to the metrics port only, which has no TLS or token.",
        rich_help_panel=_ACCESS,
    )
    drop_auth: bool = switch(
        "TENSORTABLE_DROP_AUTH",
        "Open a data directory without the tokens or client certificates that it was "
        "served with. It is needed once.",
        rich_help_panel=_ACCESS,
    )


@dataclass(frozen=True)
class _DirectOptions:
    """The options that say where the direct transport is offered."""

    direct_listen: str | None = _direct(
        "TENSORTABLE_DIRECT_LISTEN",
        "ADDRESS",
        "Offer it on this host:port or unix:path.",
        show_default="a unix socket, for this host only",
    )
    direct_advertise: str | None = _direct(
        "TENSORTABLE_DIRECT_ADVERTISE",
        "HOST:PORT",
        "Where clients reach it, if not --direct-listen. The host 0.0.0.0 means the one that "
        "they use for gRPC.",
    )
    no_direct: bool = switch("TENSORTABLE_NO_DIRECT", "Serve gRPC alone.", rich_help_panel=_DIRECT)


@dataclass(frozen=True)
class _ClusterOptions:
    """The options of a node, named as Cluster's arguments are."""

    etcd: str | None = _cluster(
        "TENSORTABLE_ETCD", "URL[,URL]", "Join the cluster whose catalog is in this etcd."
    )
    advertise: str | None = _cluster(
        "TENSORTABLE_ADVERTISE", "HOST:PORT", "Where others reach this node, if not --listen."
    )
    etcd_ca: Path | None = _cluster("TENSORTABLE_ETCD_CA", "FILE", "The CA of etcd's certificate.")
    etcd_cert: Path | None = _cluster(
        "TENSORTABLE_ETCD_CERT", "FILE", "A client certificate for etcd."
    )
    etcd_key: Path | None = _cluster("TENSORTABLE_ETCD_KEY", "FILE", "Its private key.")
    etcd_user: str | None = _cluster(
        "TENSORTABLE_ETCD_USER", "NAME", "Log in to etcd, with TENSORTABLE_ETCD_PASSWORD."
    )
    peer_ca: Path | None = _cluster(
        "TENSORTABLE_PEER_CA", "FILE", "The CA of the other nodes' certificates."
    )
    peer_token_file: Path | None = _cluster(
        "TENSORTABLE_PEER_TOKEN_FILE", "FILE", "Holds a token with *=admin, for the other nodes."
    )
    default_replicas: int = _cluster(
        "TENSORTABLE_DEFAULT_REPLICAS", "N", "The replicas of a resource that is given no count.", 1
    )

    def as_cluster(self) -> Cluster | None:
        if self.etcd:
            password = os.environ.get("TENSORTABLE_ETCD_PASSWORD") if self.etcd_user else None
            return Cluster(**asdict(self), etcd_password=password)
        if any(value not in (None, 1) for value in asdict(self).values()):
            raise typer.BadParameter("the other cluster options need it", param_hint="--etcd")
        return None


def serve(
    listen: str = setting(
        "TENSORTABLE_LISTEN",
        "ADDRESS",
        "host:port or unix:path. Port 0 picks a free one, which the log shows.",
        DEFAULT_ADDRESS,
    ),
    data_dir: Path | None = setting(
        "TENSORTABLE_DATA_DIR",
        "DIR",
        "Where resources are stored.",
        show_default=f"./{_DEFAULT_DATA_DIR}",
    ),
    in_memory: bool = switch("TENSORTABLE_IN_MEMORY", "Store nothing on disk."),
    memory_limit: str | None = setting(
        "TENSORTABLE_MEMORY_LIMIT",
        "SIZE",
        "Such as 8GiB. Past it, writes are refused.",
        show_default="a share of the container's or the machine's memory",
    ),
    feed_disk: str | None = setting(
        "TENSORTABLE_FEED_DISK",
        "SIZE",
        "The old journals that each resource keeps, once its changes have had a reader.",
        show_default="its own size, and at least 256MiB",
    ),
    feed_memory: str | None = setting(
        "TENSORTABLE_FEED_MEMORY",
        "SIZE",
        "The changes that are kept in all for resources that are not stored.",
        show_default="a 16th of the memory limit, and at most 256MiB",
    ),
    lease_seconds: float = setting(
        "TENSORTABLE_LEASE_SECONDS", "SECONDS", "How long a silent client keeps its pins.", 30
    ),
    metrics_listen: str | None = setting(
        "TENSORTABLE_METRICS_LISTEN",
        "HOST:PORT",
        "Serve /metrics and /healthz here, over plain HTTP.",
    ),
    slow_call_seconds: float = setting(
        "TENSORTABLE_SLOW_CALL_SECONDS", "SECONDS", "Log calls this slow. inf logs none.", 0.1
    ),
    log_format: _LogFormat = typer.Option(
        _LogFormat.TEXT, envvar="TENSORTABLE_LOG_FORMAT", help="For people, or for programs."
    ),
    *,
    access: _AccessOptions,
    direct: _DirectOptions,
    node: _ClusterOptions,
) -> None:
    """Run a server until SIGTERM or Ctrl-C.

    Examples:
      tensortable serve
      tensortable serve --data-dir /var/lib/tensortable --memory-limit 8GiB
      tensortable serve --in-memory --listen unix:/tmp/tensortable.sock
      tensortable serve --listen 0.0.0.0:7433 --tls-cert tls.crt --tls-key tls.key --tokens tokens
      tensortable serve --etcd http://127.0.0.1:2379 --listen 127.0.0.1:7434 --data-dir node-2
    """
    cert, key, client_ca = access.tls_cert, access.tls_key, access.tls_client_ca
    if (cert or key or client_ca) and not (cert and key):
        raise typer.BadParameter("TLS needs both", param_hint="--tls-cert and --tls-key")
    if in_memory and data_dir is not None:
        raise typer.BadParameter(
            "it cannot go with --data-dir or TENSORTABLE_DATA_DIR", param_hint="--in-memory"
        )
    if direct.direct_advertise and not direct.direct_listen:
        raise typer.BadParameter("--direct-advertise needs it", param_hint="--direct-listen")
    cluster = node.as_cluster()
    directory = None if in_memory else data_dir or _DEFAULT_DATA_DIR
    log_to_stderr(as_json=log_format is _LogFormat.JSON)
    if log_format is _LogFormat.JSON:
        # gRPC's core writes lines of its own form straight to stderr.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    keep_pages_warm()
    keep_pauses_short()
    _allow_many_open_files()
    # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    with (
        _logging_failure(log_format),
        Server(
            listen,
            data_dir=directory,
            memory_limit=memory_limit,
            feed_disk=feed_disk,
            feed_memory=feed_memory,
            lease_seconds=lease_seconds,
            slow_call_seconds=slow_call_seconds,
            metrics_listen=metrics_listen,
            direct=not direct.no_direct,
            # It wins over the addresses, which an image or a manifest may have set.
            direct_listen=None if direct.no_direct else direct.direct_listen,
            direct_advertise=None if direct.no_direct else direct.direct_advertise,
            cluster=cluster,
            **asdict(access),
        ) as server,
    ):
        demands = {"TLS": cert, "a client certificate": client_ca, "a token": access.tokens}
        if needed := [what for what, file in demands.items() if file]:
            _log.info("clients need: %s", ", ".join(needed))
        if server.metrics_address:
            _log.info("metrics are at http://%s/metrics", server.metrics_address)
        if server.direct_address and direct.direct_listen:
            _log.info("the direct transport is at %s", server.direct_address)
        _log.info(
            "TensorTable %s, %s, with a memory limit of %s, listening on %s",
            tt.__version__,
            f"storing in {str(directory.absolute())!r}" if directory else "in memory",
            format_bytes(server.memory_limit),
            server.address,
        )
        _log.info("%s: finishing the calls in progress", _next_signal(signals).name)
    _log.info("stopped")


def _next_signal(signals: SimpleQueue[int]) -> signal.Signals:
    """Waits for a signal. It polls, as one that lands on another thread does not wake this one."""
    while True:
        with contextlib.suppress(Empty):
            return signal.Signals(signals.get(timeout=_SIGNAL_CHECK_SECONDS))


@contextlib.contextmanager
def _logging_failure(log_format: _LogFormat) -> Iterator[None]:
    """Reports a failure to start as bad usage or, when the log is JSON, as a line of the log."""
    try:
        yield
    except tt.TensorTableError as error:
        if error.reason == Reason.INSECURE:
            raise typer.BadParameter(str(error)) from None
        if log_format is _LogFormat.TEXT:
            raise
        _log.error("%s [%s]", error, error.reason)
        raise typer.Exit(1) from None


def _allow_many_open_files() -> None:
    """Raises the limit of open files, as each connection and each mapped file takes one."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
