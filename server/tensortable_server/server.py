"""The server as an ordinary object."""

from __future__ import annotations

import asyncio
import atexit
import importlib.util
import logging
import math
import os
import threading
from collections.abc import Coroutine
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from tensortable_core.addresses import checked_address
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MIB, parse_bytes
from tensortable_core.shortages import translate_shortages
from tensortable_server import work
from tensortable_server.access.certificates import TlsFiles
from tensortable_server.access.exposure import check_exposure, risk_of
from tensortable_server.cluster.options import Cluster
from tensortable_server.listeners import check_descriptors_to_start
from tensortable_server.memory import checked_limit, default_limit
from tensortable_server.service import Service, Settings
from tensortable_server.transport.direct import DirectSettings

_log = logging.getLogger(__name__)
T = TypeVar("T")
_Path: TypeAlias = str | os.PathLike[str]


class Server:
    """The real server, on a background thread of this process. It is serving once constructed.

    Port 0 picks a free port, which `address` then shows. Without a `data_dir`, everything is lost
    when it stops. `memory_limit` is in bytes or such as "8GiB", and defaults to a share of the
    control group's or the machine's memory. A client that is silent for `lease_seconds` loses its
    pins. Calls that take `slow_call_seconds` or more are logged.

    For readers of `changes`, each stored resource keeps `feed_disk` of old journals, and the others
    share `feed_memory`. Both are sizes, as `memory_limit` is.

    `tls_cert` and `tls_key` turn TLS on, `tls_client_ca` demands client certificates, and `tokens`
    demands a token from that file. All are paths, and are read again as they change.
    `metrics_listen` is the host:port for Prometheus. With `cluster`, it is a node of one.

    The direct transport is offered on a private unix socket, so to this host only. `direct_listen`
    offers it on that address instead, and `direct_advertise` is what clients are told to dial, if
    that differs. `direct=False` turns it off.

    An address other than a loopback one needs TLS with tokens or client certificates, or else
    `insecure`. `insecure_metrics` allows only the metrics there. A `data_dir` that was served with
    tokens or client certificates opens without them only with `drop_auth`.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:0",
        *,
        data_dir: _Path | None = None,
        memory_limit: int | str | None = None,
        lease_seconds: float = 30,
        feed_memory: int | str | None = None,
        feed_disk: int | str | None = None,
        slow_call_seconds: float = 0.1,
        tls_cert: _Path | None = None,
        tls_key: _Path | None = None,
        tls_client_ca: _Path | None = None,
        tokens: _Path | None = None,
        metrics_listen: str | None = None,
        direct: bool = True,
        direct_listen: str | None = None,
        direct_advertise: str | None = None,
        cluster: Cluster | None = None,
        insecure: bool = False,
        insecure_metrics: bool = False,
        drop_auth: bool = False,
    ) -> None:
        if not 0 < lease_seconds < math.inf:
            raise InvalidArgumentError(
                f"lease_seconds must be above 0 and finite; got {lease_seconds}", Reason.BAD_VALUE
            )
        if not slow_call_seconds >= 0:
            raise InvalidArgumentError(
                f"slow_call_seconds must be 0 or more; got {slow_call_seconds}", Reason.BAD_VALUE
            )
        # The text "0", as from a variable, would count as true.
        switches = direct, insecure, insecure_metrics, drop_auth
        if not all(isinstance(each, bool) for each in switches):
            raise InvalidArgumentError(
                "direct, insecure, insecure_metrics and drop_auth must be True or False",
                Reason.BAD_ARGUMENT,
            )
        self._address = checked_address(address)
        limit = default_limit() if memory_limit is None else checked_limit(memory_limit)
        feed_memory = min(limit // 16, 256 * MIB) if feed_memory is None else feed_memory
        self._settings = Settings(
            _checked_path(data_dir, "data_dir"),
            limit,
            lease_seconds,
            slow_call_seconds,
            _checked_tls(tls_cert, tls_key, tls_client_ca),
            _checked_path(tokens, "tokens"),
            None if metrics_listen is None else _checked_metrics_address(metrics_listen),
            cluster,
            insecure,
            drop_auth,
            _checked_direct(direct, direct_listen, direct_advertise),
            _checked_size(feed_memory, "feed_memory"),
            None if feed_disk is None else _checked_size(feed_disk, "feed_disk"),
        )
        protection = {"has_tls": bool(tls_cert), "has_auth": bool(tokens or tls_client_ca)}
        risk = risk_of(address, **protection) or risk_of(direct_listen or address, **protection)
        if not insecure:
            check_exposure(risk, metrics_listen, insecure_metrics=insecure_metrics)
        if cluster is not None:
            cluster.check_suits(self._address, has_tokens=tokens is not None, insecure=insecure)
        self._service: Service | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self.start()
        if risk:
            _log.warning("%s", risk)

    @property
    def address(self) -> str:
        """What to pass to `tensortable.connect`."""
        return self._address

    @property
    def metrics_address(self) -> str | None:
        """The host:port that serves /metrics and /healthz, if any."""
        return self._settings.metrics_address

    @property
    def direct_address(self) -> str | None:
        """Where the direct transport listens, if it is on and the server is serving."""
        service = self._service
        return service.direct.address if service and service.direct else None

    @property
    def memory_limit(self) -> int:
        """The memory limit, in bytes."""
        return self._settings.memory_limit

    def start(self) -> None:
        """Serves again on the same address, as after a restart. Does nothing while serving."""
        with self._lock:
            if self._service is None:
                with translate_shortages("start the server"):
                    check_descriptors_to_start()
                    self._service = _wait_for(Service.start(self._address, self._settings))
                self._address = self._service.address
                if metrics := self._service.metrics:
                    self._settings = replace(self._settings, metrics_address=metrics.address)
                if (direct := self._settings.direct) and direct.listen:
                    direct = replace(direct, listen=self.direct_address)
                    self._settings = replace(self._settings, direct=direct)
                atexit.register(self.stop)

    def stop(self) -> None:
        """Gives the calls in progress a few seconds to finish, and stops. Fine when stopped."""
        # A forked child has this object, but the server's threads are its parent's.
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._service is not None:
                service, self._service = self._service, None
                atexit.unregister(self.stop)
                _wait_for(service.stop())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Server at {self._address}, {'serving' if self._service else 'stopped'}>"


def _checked_path(path: _Path | None, what: str) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgumentError(
            f"{what} must be a path; got a {type(path).__name__}", Reason.BAD_ARGUMENT
        )
    if path == "":
        raise InvalidArgumentError(f"{what} must not be empty", Reason.BAD_VALUE)
    return Path(path).expanduser().absolute()


def _checked_size(given: object, what: str) -> int:
    size = parse_bytes(given) if isinstance(given, str) else given
    if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 0:
        raise InvalidArgumentError(
            f'{what} must be a size, as bytes or like "1GiB"; got {quoted(given)}', Reason.BAD_VALUE
        )
    return int(size)


def _checked_tls(cert: _Path | None, key: _Path | None, client_ca: _Path | None) -> TlsFiles | None:
    cert, key = _checked_path(cert, "tls_cert"), _checked_path(key, "tls_key")
    client_ca = _checked_path(client_ca, "tls_client_ca")
    if cert and key:
        return TlsFiles(cert, key, client_ca)
    if cert or key or client_ca:
        raise InvalidArgumentError("TLS needs both tls_cert and tls_key", Reason.BAD_ARGUMENT)
    return None


def _checked_direct(
    is_on: bool, listen: str | None, advertise: str | None
) -> DirectSettings | None:
    if listen is not None and not is_on:
        problem = "direct_listen is given, but the direct transport is turned off"
    elif advertise is not None and listen is None:
        problem = "direct_advertise needs direct_listen"
    elif advertise is not None and checked_address(advertise).endswith(":0"):
        problem = "direct_advertise needs the port that clients are to dial, not 0"
    else:
        listen = None if listen is None else checked_address(listen)
        return DirectSettings(listen, advertise) if is_on else None
    raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)


def _checked_metrics_address(address: str) -> str:
    if checked_address(address).startswith("unix:"):
        raise InvalidArgumentError("metrics are served on a host:port", Reason.BAD_ARGUMENT)
    if importlib.util.find_spec("prometheus_client") is None:
        raise FailedPreconditionError(
            "metrics need prometheus-client: pip install 'tensortable[server]'", Reason.BAD_ARGUMENT
        )
    return address


def _wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, work.shared_loop()).result()
