"""`tensortable serve`."""

import contextlib
import logging
import os
import resource
import signal
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Annotated, Any

import typer

import tensortable as tt
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.errors import Reason
from tensortable_core.limits import format_bytes
from tensortable_server import Cluster, Server
from tensortable_server.admin import keep_pages_warm, log_to_stderr

_log = logging.getLogger("tensortable")
_DEFAULT_DATA_DIR = Path("tensortable-data")
_SIGNAL_CHECK_SECONDS = 0.25


class _LogFormat(StrEnum):
    """The choices of --log-format."""

    TEXT = "text"
    JSON = "json"


def _file_option(variable: str, help: str) -> Any:
    return typer.Option(envvar=variable, metavar="FILE", help=help, rich_help_panel="Access")


def _cluster_option(variable: str, metavar: str, help: str) -> Any:
    return typer.Option(envvar=variable, metavar=metavar, help=help, rich_help_panel="Cluster")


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
    metrics_listen: Annotated[
        str | None,
        typer.Option(
            envvar="TENSORTABLE_METRICS_LISTEN",
            metavar="HOST:PORT",
            help="Serve /metrics and /healthz here, over plain HTTP.",
        ),
    ] = None,
    log_format: Annotated[
        _LogFormat,
        typer.Option(envvar="TENSORTABLE_LOG_FORMAT", help="For people, or for programs."),
    ] = _LogFormat.TEXT,
    tls_cert: Annotated[
        Path | None, _file_option("TENSORTABLE_TLS_CERT", "Use TLS, with this PEM certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, _file_option("TENSORTABLE_TLS_KEY", "That certificate's private key.")
    ] = None,
    tls_client_ca: Annotated[
        Path | None,
        _file_option("TENSORTABLE_TLS_CLIENT_CA", "Demand client certificates signed by this CA."),
    ] = None,
    tokens: Annotated[
        Path | None,
        _file_option("TENSORTABLE_TOKENS", "Demand a token that `tensortable token` put here."),
    ] = None,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure",
            envvar="TENSORTABLE_INSECURE",
            help="Allow other machines in without TLS and either tokens or client certificates, "
            "and send them etcd's password and the peer token without TLS.",
            rich_help_panel="Access",
        ),
    ] = False,
    insecure_metrics: Annotated[
        bool,
        typer.Option(
            "--insecure-metrics",
            envvar="TENSORTABLE_INSECURE_METRICS",
            help="Allow other machines in to the metrics port only, which has no TLS or token.",
            rich_help_panel="Access",
        ),
    ] = False,
    drop_auth: Annotated[
        bool,
        typer.Option(
            "--drop-auth",
            envvar="TENSORTABLE_DROP_AUTH",
            help="Open a data directory without the tokens or client certificates that it was "
            "served with. It is needed once.",
            rich_help_panel="Access",
        ),
    ] = False,
    etcd: Annotated[
        str | None,
        _cluster_option(
            "TENSORTABLE_ETCD", "URL[,URL]", "Join the cluster whose catalog is in this etcd."
        ),
    ] = None,
    advertise: Annotated[
        str | None,
        _cluster_option(
            "TENSORTABLE_ADVERTISE", "HOST:PORT", "Where others reach this node, if not --listen."
        ),
    ] = None,
    etcd_ca: Annotated[
        Path | None, _cluster_option("TENSORTABLE_ETCD_CA", "FILE", "The CA of etcd's certificate.")
    ] = None,
    etcd_cert: Annotated[
        Path | None,
        _cluster_option("TENSORTABLE_ETCD_CERT", "FILE", "A client certificate for etcd."),
    ] = None,
    etcd_key: Annotated[
        Path | None, _cluster_option("TENSORTABLE_ETCD_KEY", "FILE", "Its private key.")
    ] = None,
    etcd_user: Annotated[
        str | None,
        _cluster_option(
            "TENSORTABLE_ETCD_USER", "NAME", "Log in to etcd, with TENSORTABLE_ETCD_PASSWORD."
        ),
    ] = None,
    peer_ca: Annotated[
        Path | None,
        _cluster_option("TENSORTABLE_PEER_CA", "FILE", "The CA of the other nodes' certificates."),
    ] = None,
    peer_token_file: Annotated[
        Path | None,
        _cluster_option(
            "TENSORTABLE_PEER_TOKEN_FILE", "FILE", "Holds a token with *=read, to fetch replicas."
        ),
    ] = None,
) -> None:
    """Run a server until SIGTERM or Ctrl-C.

    Examples:
      tensortable serve
      tensortable serve --data-dir /var/lib/tensortable --memory-limit 8GiB
      tensortable serve --in-memory --listen unix:/tmp/tensortable.sock
      tensortable serve --listen 0.0.0.0:7433 --tls-cert tls.crt --tls-key tls.key --tokens tokens
      tensortable serve --etcd http://127.0.0.1:2379 --listen 127.0.0.1:7434 --data-dir node-2
    """
    if (tls_cert or tls_key or tls_client_ca) and not (tls_cert and tls_key):
        raise typer.BadParameter("TLS needs both", param_hint="--tls-cert and --tls-key")
    if in_memory and data_dir is not None:
        raise typer.BadParameter(
            "it cannot go with --data-dir or TENSORTABLE_DATA_DIR", param_hint="--in-memory"
        )
    cluster = None
    if etcd:
        cluster = Cluster(
            etcd=etcd,
            advertise=advertise,
            etcd_ca=etcd_ca,
            etcd_cert=etcd_cert,
            etcd_key=etcd_key,
            etcd_user=etcd_user,
            etcd_password=os.environ.get("TENSORTABLE_ETCD_PASSWORD") if etcd_user else None,
            peer_ca=peer_ca,
            peer_token_file=peer_token_file,
        )
    elif advertise or etcd_ca or etcd_cert or etcd_key or etcd_user or peer_ca or peer_token_file:
        raise typer.BadParameter("the other cluster options need it", param_hint="--etcd")
    directory = None if in_memory else data_dir or _DEFAULT_DATA_DIR
    log_to_stderr(as_json=log_format is _LogFormat.JSON)
    if log_format is _LogFormat.JSON:
        # gRPC's core writes lines of its own form straight to stderr.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    keep_pages_warm()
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
            lease_seconds=lease_seconds,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_client_ca=tls_client_ca,
            tokens=tokens,
            metrics_listen=metrics_listen,
            cluster=cluster,
            insecure=insecure,
            insecure_metrics=insecure_metrics,
            drop_auth=drop_auth,
        ) as server,
    ):
        demands = {"TLS": tls_cert, "a client certificate": tls_client_ca, "a token": tokens}
        if needed := [what for what, file in demands.items() if file]:
            _log.info("clients need: %s", ", ".join(needed))
        if server.metrics_address:
            _log.info("metrics are at http://%s/metrics", server.metrics_address)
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
    """Python runs handlers on this thread, but a signal that lands on another does not wake it."""
    while True:
        with contextlib.suppress(Empty):
            return signal.Signals(signals.get(timeout=_SIGNAL_CHECK_SECONDS))


@contextlib.contextmanager
def _logging_failure(log_format: _LogFormat) -> Iterator[None]:
    """Why it did not start is the line that a reader of JSON can least afford to drop."""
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
    """Each connection and each mapped file takes one, and the usual 1,024 is soon gone."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
