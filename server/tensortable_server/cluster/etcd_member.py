"""The gRPC connection to one member of etcd, and the login on it."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import SplitResult

import grpc

from tensortable_core.proto.etcd_pb2 import AuthenticateRequest, AuthenticateResponse
from tensortable_server.cluster.options import EtcdOptions

_ANSWER_SECONDS = 3.0
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Despite its name, this is how long an attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 1000),
    # Without this, a new channel would inherit the backoff of one that has failed.
    ("grpc.use_local_subchannel_pool", 1),
)
# These are matched by their text, because etcd gives some of them no status code of their own.
_LOGIN_ERRORS = ("auth token", "user name is empty", "auth store", "revision in header is old")
_CONNECTION_FAILURES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


class Member:
    """Makes blocking calls to one member of etcd. A failure is an OSError with etcd's message."""

    def __init__(self, url: SplitResult, options: EtcdOptions) -> None:
        address = url.netloc if url.port else f"{url.netloc.removesuffix(':')}:2379"
        self._target = f"dns:///{address}"
        self._has_tls, self._options = url.scheme == "https", options
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._is_closed = False
        # None until the first login, and empty if etcd needs none.
        self._token: str | None = None if options.user else ""

    def call(self, method: str, request: bytes) -> bytes:
        """Makes one call, and logs in first if there is no token or etcd rejects it."""
        if self._token is None:
            self._log_in()
        try:
            return self._send(method, request, self._token)
        except OSError as error:
            if not (self._options.user and any(it in str(error) for it in _LOGIN_ERRORS)):
                raise
        self._log_in()
        return self._send(method, request, self._token)

    def stream(self, method: str, request: bytes) -> Generator[bytes, None, None]:
        """Yields a stream's responses, until it ends or another call finds the connection dead."""
        with self._connected() as channel:
            call: grpc.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(_path(method))
            responses = call(request, metadata=_metadata(self._token))
            try:
                yield from responses
            finally:
                responses.cancel()

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def _log_in(self) -> None:
        login = AuthenticateRequest(name=self._options.user, password=self._options.password)
        try:
            answer = self._send("Auth/Authenticate", login.SerializeToString(), None)
        except OSError as error:
            if "authentication is not enabled" not in str(error):
                raise
            answer = b""
        self._token = AuthenticateResponse.FromString(answer).token

    def _send(self, method: str, request: bytes, token: str | None) -> bytes:
        with self._connected() as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_path(method))
            return call(request, timeout=_ANSWER_SECONDS, metadata=_metadata(token))

    @contextmanager
    def _connected(self) -> Iterator[grpc.Channel]:
        """Lends the channel, turns gRPC's errors into OSError, and drops a failed channel."""
        with self._lock:
            if self._is_closed:
                raise OSError("the node is stopping")
            channel = self._channel = self._channel or self._connect()
        try:
            yield channel
        except grpc.RpcError as error:
            if error.code() in _CONNECTION_FAILURES:
                # The connection may have died silently, and the certificates may have rotated.
                self._disconnect(channel)
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise OSError("it does not answer as etcd's client port does") from None
            raise OSError((error.details() or error.code().name)[:400]) from None
        except ValueError as error:
            # Another thread has closed the channel.
            raise OSError(str(error)) from None

    def _connect(self) -> grpc.Channel:
        if not self._has_tls:
            return grpc.insecure_channel(self._target, _CHANNEL_OPTIONS)
        files = (self._options.ca, self._options.key, self._options.cert)
        pems = (Path(file).read_bytes() if file else None for file in files)
        credentials = grpc.ssl_channel_credentials(*pems)
        return grpc.secure_channel(self._target, credentials, _CHANNEL_OPTIONS)

    def _disconnect(self, channel: grpc.Channel | None = None) -> None:
        with self._lock:
            channel = channel or self._channel
            if channel is None or channel is not self._channel:
                return
            self._channel = None
        channel.close()


def _path(method: str) -> str:
    return f"/etcdserverpb.{method}"


def _metadata(token: str | None) -> tuple[tuple[str, str], ...]:
    # With this, a member that is cut off from the others fails instead of going quiet.
    needs_leader = ("hasleader", "true")
    return (needs_leader, ("token", token)) if token else (needs_leader,)
