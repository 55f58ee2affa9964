"""The HTTP port for /metrics and /healthz. Its own threads write the text, off the event loop."""

from __future__ import annotations

import asyncio
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from typing import Any, TypeVar

from prometheus_client import Metric, generate_latest

from tensortable_server import work
from tensortable_server.listeners import cannot_listen

_log = logging.getLogger(__name__)
T = TypeVar("T")
_TIMEOUT_SECONDS = 10
# Each connection takes a thread.
_MAX_CONNECTIONS = 32
_POLL_SECONDS = 0.1


class MetricsListener(socketserver.ThreadingTCPServer):
    """An HTTP server that answers with what two functions return on the event loop."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self, address: str, read_metrics: Callable[[], list[Metric]], is_serving: Callable[[], bool]
    ) -> None:
        """Serves from now on. Call it on the event loop."""
        self.read_metrics, self.is_serving = read_metrics, is_serving
        self._loop = asyncio.get_running_loop()
        self._connections: set[object] = set()
        host, _, port = address.rpartition(":")
        try:
            found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
            self.address_family, _, _, _, where = found[0]
            super().__init__(where, _Handler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            raise cannot_listen(address, getattr(error, "strerror", None) or str(error)) from None
        self.address = f"{host}:{self.server_address[1]}"
        threading.Thread(
            target=self.serve_forever, args=[_POLL_SECONDS], name="tensortable-metrics", daemon=True
        ).start()

    def call_on_loop(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(_TIMEOUT_SECONDS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= _MAX_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            _log.exception("a scrape failed")

    async def stop(self) -> None:
        await work.in_thread(self.shutdown)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Answers one HTTP request."""

    server: MetricsListener
    timeout = _TIMEOUT_SECONDS

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            metrics = self.server.call_on_loop(self.server.read_metrics)
            scrape: Any = SimpleNamespace(collect=lambda: metrics)
            self._answer(HTTPStatus.OK, generate_latest(scrape), "text/plain; version=0.0.4")
        elif path != "/healthz":
            self._answer(HTTPStatus.NOT_FOUND, b"try /metrics or /healthz\n")
        # It asks the loop, so that a server whose loop is stuck does not count as healthy.
        elif self.server.call_on_loop(self.server.is_serving):
            self._answer(HTTPStatus.OK, b"SERVING\n")
        else:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"NOT_SERVING\n")

    def _answer(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Logs nothing, because health probes would fill the log."""
